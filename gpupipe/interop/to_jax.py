"""Handing arrays to JAX."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any

import jax
import numpy as np

from gpupipe.core.arrays import Array, array_module, device_of, is_device_array
from gpupipe.core.errors import SpecError
from gpupipe.devices.registry import get_device
from gpupipe.interop.converter import COMMON_DTYPES, Converter, as_bits

_GROUP = 16
_FEW_BYTES = 1 << 16
_GPU_ALIGNMENT = 256


class JaxConverter(Converter):
    operation = "as_jax"

    def __init__(self) -> None:
        self._copies: deque[_Copy] = deque()

    def rows(self, array: Array) -> Sequence[Any]:
        array = _narrowed(array)
        if is_device_array(array):
            return self._rows_on_gpu(array)
        rows = array if array.ndim > 1 else [array[row, ...] for row in range(len(array))]
        return _quickest_on_host()(rows, array.shape[1:], array.dtype)

    def _rows_on_gpu(self, array: Array) -> Sequence[Any]:
        """JAX may let go of imported memory while its kernels still read it, so it gets a copy of its own."""
        while self._copies and self._copies[0].witness.is_ready():
            self._copies.popleft()
        rows: list[Any] = []
        for group in _groups(array):
            if group.data.ptr % _GPU_ALIGNMENT or not group.flags.c_contiguous:
                group = group.copy()
            imported = jax.dlpack.from_dlpack(group if group.dtype.char in COMMON_DTYPES else as_bits(group))
            copied, witness = _copy_rows(imported, group.dtype)
            self._copies.append(_Copy(group, witness))
            rows += copied
        return rows


class _Copy:
    """Holds `source` until `witness`, a result of the same call that the user never sees, is ready."""

    def __init__(self, source: Array, witness: Any) -> None:
        self.source, self.witness = source, witness

    def __del__(self) -> None:
        self.witness.block_until_ready()


@partial(jax.jit, static_argnums=1)
def _copy_rows(group: Any, dtype: np.dtype) -> tuple[Any, Any]:
    return jax.numpy.unstack(group.view(dtype)), group.ravel()[:1].sum()


def _groups(array: Array) -> Iterator[Array]:
    """Whole groups, then the rest in powers of two, so that there are few functions to compile."""
    start = 0
    while left := len(array) - start:
        size = min(_GROUP, 1 << left.bit_length() - 1)
        yield array[start : start + size]
        start += size


def _on_host(rows: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> list[Any]:
    """Left uncommitted, so that a model on an accelerator can take them. JAX takes aligned memory without a copy."""
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return jax.device_put(list(rows))


@cache
def _quickest_on_host() -> Callable[..., list[Any]]:
    """`device_put` spends 20 microseconds of Python on each array, and 3 in the function that it ends in.

    That one is not public, so it is used only where it is seen to give the same.
    """
    hosts = jax.local_devices(backend="cpu")[:1]
    sharding, kind_of = jax.sharding.SingleDeviceSharding(hosts[0]), lru_cache(1024)(jax.core.ShapedArray)

    def directly(rows: Iterable[np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> list[Any]:
        kind = kind_of(shape, dtype)
        return [put(kind, sharding, [row], hosts, False) for row in rows]

    def outcome(way: Callable[..., list[Any]]) -> tuple[Any, ...]:
        (array,) = way([np.arange(3, dtype=np.int32)], (3,), np.dtype(np.int32))
        return array.aval, array.sharding, array.committed, array.tolist()

    with suppress(Exception):
        from jaxlib.xla_client import batched_device_put as put

        if outcome(directly) == outcome(_on_host):
            return directly
    return _on_host


def _narrowed(array: Array) -> Array:
    """`array` in the dtype that JAX would give it, if its values survive that. Floats may be rounded."""
    kind = array.dtype.kind
    if kind in "mM" or array.dtype.char in "gG" or array.dtype.names:
        raise SpecError(f"is {array.dtype}, which JAX does not have; cast it in map")
    dtype = jax.dtypes.canonicalize_dtype(array.dtype)
    if dtype == array.dtype:
        return array
    # The usual case, such as labels, in the fewest calls.
    if kind in "iu" and array.nbytes <= _FEW_BYTES and type(array) is np.ndarray:
        narrow = array.astype(dtype)
        if narrow.astype(array.dtype).tobytes() == array.tobytes():
            return narrow
    xp, device = array_module(array), get_device(device_of(array))
    with device.active(), np.errstate(over="ignore"):
        narrow = device.empty(array.shape, dtype)
        xp.copyto(narrow, array, casting="unsafe")
        lost = narrow != array if kind in "iu" else xp.isinf(narrow)
        if lost.any() and (lost := lost & xp.isfinite(array)).any():
            raise SpecError(
                f"holds {array[lost][0]}, which does not fit {dtype}, JAX's stand-in for {array.dtype}; "
                "turn on jax_enable_x64, or bring the values into range in map"
            )
    return narrow
