"""One GPU through CuPy: making it current, allocating and launching."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from gpupipe import kernels
from gpupipe.core.arrays import Array
from gpupipe.core.errors import DeviceError
from gpupipe.core.spec import as_dtype
from gpupipe.devices.cuda import probe

BLOCK_THREADS = 256
_ALREADY_ACTIVE = nullcontext()


class Gpu:
    """Work goes to the calling thread's current stream, as CuPy's own does."""

    def __init__(self, cupy: Any, index: int) -> None:
        self.xp = cupy
        self.cuda = cupy.cuda
        self.index = index
        self.name = f"cuda:{index}"
        self._kernels: dict[tuple[str, str], Any] = {}

    def active(self) -> AbstractContextManager[Any]:
        if probe.forked:
            raise DeviceError(probe.FORKED)
        if self.cuda.runtime.getDevice() == self.index:
            return _ALREADY_ACTIVE
        return self.cuda.Device(self.index)

    def current_stream(self) -> Any:
        return self.cuda.get_current_stream(self.index)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        dtype = as_dtype(dtype)
        with self.active():
            try:
                return self.xp.empty(shape, dtype)
            except MemoryError as error:
                raise DeviceError(
                    f"{self.name} has no room for {math.prod(shape) * dtype.itemsize:,} more bytes; use smaller "
                    "batches or buffers, keep fewer batches, or keep sources off it with to_device(resident=False)"
                ) from error

    def unpooled(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        """Not from CuPy's pool, which would hold on to the memory afterwards, out of PyTorch's reach."""
        with self.active():
            memory = self.cuda.Memory(math.prod(shape) * dtype.itemsize)
            return self.xp.ndarray(shape, dtype, self.cuda.MemoryPointer(memory, 0))

    def kernel(self, source: str, name: str) -> Any:
        """The kernel `name` in `source`, compiled on first use. CuPy keeps compiled sources on disk."""
        kernel = self._kernels.get((source, name))
        if kernel is None:
            kernel = self.xp.RawKernel(kernels.standalone(source), name, options=kernels.OPTIONS)
            with self.active():
                kernel.compile()
            self._kernels[source, name] = kernel
        return kernel

    def launch(self, source: str, name: str, threads: int, *args: Any) -> None:
        """Queue at least `threads` threads of an `extern "C"` kernel that has no barriers.

        An argument is a contiguous device array, None for a null pointer, or a NumPy scalar of the parameter's type.
        """
        for argument in args:
            if isinstance(argument, self.xp.ndarray) and not argument.flags.c_contiguous:
                raise ValueError(f"kernel {name} would ignore the strides of an array; make it contiguous")
        if threads > 0:
            with self.active():
                self.kernel(source, name)((-(-int(threads) // BLOCK_THREADS),), (BLOCK_THREADS,), args)
