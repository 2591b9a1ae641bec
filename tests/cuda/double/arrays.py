"""`cupy.ndarray`. NumPy does the arithmetic, but only when the stream gets to it."""

import functools
import warnings

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.cuda.double import memory
from tests.cuda.double.machine import Access, machine
from tests.cuda.double.streams import Device, current_queue, get_current_stream, getDevice

# These give a view where they can.
VIEWS = {
    *("reshape", "ravel", "transpose", "swapaxes", "moveaxis", "rollaxis", "squeeze", "expand_dims", "broadcast_to"),
    *("flip", "fliplr", "flipud", "rot90", "atleast_1d", "atleast_2d", "atleast_3d", "diagonal", "real", "imag"),
    *("split", "array_split", "broadcast_arrays", "view"),
}
# The shape of their result depends on the values, so the host has to wait.
SYNCHRONIZING = {"nonzero", "flatnonzero", "argwhere", "unique", "bincount", "compress", "extract", "trim_zeros"}
IN_PLACE = {"copyto", "put", "putmask", "fill_diagonal", "fill", "at", "__setitem__"}
_METHODS = (
    *("all", "any", "argmax", "argmin", "argsort", "clip", "conj", "cumprod", "cumsum", "diagonal", "dot", "flatten"),
    *("max", "mean", "min", "nonzero", "prod", "ravel", "repeat", "reshape", "round", "searchsorted", "squeeze"),
    *("std", "sum", "swapaxes", "trace", "transpose", "var", "view", "fill", "put", "copy"),
)


class ndarray(NDArrayOperatorsMixin):
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None, order="C"):
        dtype = np.dtype(dtype)
        if not dtype.isnative or not (dtype.char in "?bhilqBHILQefdFD" or dtype.name == "bfloat16"):
            raise ValueError(f"Unsupported dtype {dtype}")
        self.data = memptr or memory.alloc(int(np.prod(shape)) * dtype.itemsize)
        block = self.data.mem._block
        self._values = np.ndarray(
            shape, dtype, block.bytes[: block.size], self.data.ptr - block.address, strides, order
        )

    def _view(self, values):
        view = object.__new__(ndarray)
        view._values, view.data = values, self.data + (values.ctypes.data - self.data.ptr if values.size else 0)
        return view

    def _access(self, writes):
        block = self.data.mem._block
        start, stop = byte_bounds(self._values) if self.size else (block.address, block.address)
        return Access(block, start - block.address, stop - block.address, writes)

    @property
    def device(self):
        return Device(self.data.device_id)

    T = property(lambda self: self.transpose())
    real = property(lambda self: call(np.real, "real", (self,), {}))
    imag = property(lambda self: call(np.imag, "imag", (self,), {}))

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[row] for row in range(len(self)))

    def get(self, stream=None, order="C", out=None, blocking=True):
        result, values = np.empty(self.shape, self.dtype, order) if out is None else out, self._values
        # As in CuPy, this is a stream of the current device, which need not be the array's.
        stream = stream or get_current_stream()
        with self.device:
            machine.counts["downloads"] += 1
            machine.enqueue(stream._queue, "a download", lambda: np.copyto(result, values), [self._access(False)])
            if blocking:
                stream.synchronize()
        return result

    def set(self, arr, stream=None):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set needs a NumPy array of the same shape and dtype")
        values, staged = self._values, arr.copy()
        machine.counts.update(copies=1, copied_bytes=arr.nbytes, pageable_copies=1)
        stream = stream or get_current_stream()
        with self.device:
            queue = stream._queue
        machine.enqueue(queue, "a copy from the host", lambda: np.copyto(values, staged), [self._access(True)])

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        if casting is not None or subok is not None:
            raise TypeError("casting and subok are not supported")
        if not copy and self.dtype == dtype and (order in "KA" or self.flags[order]):
            return self
        return call(lambda values: values.astype(dtype, order), "astype", (self,), {})

    def take(self, indices, axis=None, out=None):
        indices = asarray(indices) if isinstance(indices, list | np.ndarray) else indices
        return call(np.take, "take", (self, indices), {"axis": axis, "out": out, "mode": "wrap"})

    def sort(self, axis=-1):
        self[...] = call(np.sort, "sort", (self, axis), {})

    def __getitem__(self, key):
        key = _index(key)
        if isinstance(key[0], ndarray) and key[0].dtype.kind != "b" and len(key) == 1:
            return self.take(key[0], axis=0)
        masked = any(isinstance(part, ndarray) and part.dtype.kind == "b" for part in key)
        basic = not any(isinstance(part, ndarray) for part in key)
        if basic:
            return self._view(self._values[key if Ellipsis in key else (*key, ...)])
        return call(lambda values, key: values[key], "compress" if masked else "index", (self, key), {})

    def __setitem__(self, key, value):
        key = _index(key)
        if isinstance(value, list | tuple) or (getattr(value, "ndim", 0) and not isinstance(value, ndarray)):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        if not any(isinstance(part, ndarray) for part in key):
            self, key = self[key], ...
        call(np.ndarray.__setitem__, "__setitem__", (self, key, value[()] if type(value) is np.ndarray else value), {})

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Please use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if not all(isinstance(value, ndarray | np.ndarray | np.generic | int | float | complex) for value in inputs):
            return NotImplemented
        if method == "__call__" and ufunc.__name__.startswith(("less", "greater", "equal", "not_equal")):
            inputs = [value.item() if type(value) is np.ndarray and not value.ndim else value for value in inputs]
        return call(getattr(ufunc, method), method if method == "at" else ufunc.__name__, inputs, kwargs)

    def __array_function__(self, func, types, args, kwargs):
        from tests.cuda.double import cupy

        module = functools.reduce(getattr, func.__module__.split(".")[1:], cupy)
        return getattr(module, func.__name__)(*args, **kwargs) if hasattr(module, func.__name__) else NotImplemented

    def __dlpack_device__(self):
        """The host, so that builds of PyTorch and JAX without CUDA can import it."""
        return 1, 0

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        assert min(self.strides, default=0) >= 0, "negative strides were exported"
        self.get()
        exported = self._values.view(_Exported)
        exported.owner = self
        return exported.__dlpack__(max_version=max_version)

    def __reduce__(self):
        return asarray, (self.get(),)

    def __repr__(self):
        return f"<device array {self.shape} {self.dtype}>"


class _Exported(np.ndarray):
    pass


def _add_members():
    def forward(name):
        return lambda self, *args, **kwargs: call(getattr(np.ndarray, name), name, (self, *args), kwargs)

    def through_host(name):
        return lambda self, *args: getattr(self.get(), name)(*args)

    for name in ("shape", "dtype", "strides", "ndim", "size", "nbytes", "itemsize", "flags"):
        setattr(ndarray, name, property(lambda self, name=name: getattr(self._values, name)))
    for name in _METHODS:
        setattr(ndarray, name, forward(name))
    for name in ("item", "tolist", "tobytes", "__bool__", "__int__", "__float__", "__complex__", "__format__"):
        setattr(ndarray, name, through_host(name))


_add_members()


def _index(key):
    parts = key if isinstance(key, tuple) else (key,)
    return tuple(asarray(part) if isinstance(part, list | np.ndarray) else part for part in parts) or (...,)


def _mapped(value, change):
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(_mapped(item, change) for item in value)
    if isinstance(value, dict):
        return {key: _mapped(item, change) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    return change(value) if isinstance(value, ndarray) else value


def require_current(device_id):
    if device_id != getDevice():
        raise ValueError(f"The array is on device {device_id}, but the current device is {getDevice()}")


def call(function, name, args, kwargs):
    """Queue a NumPy function. Its result's shape comes from a run on zeros, since the values may not exist yet."""
    operands = []
    real_args, real_kwargs = _mapped((args, kwargs), lambda array: operands.append(array) or array._values)
    if name in VIEWS and operands:
        found = function(*real_args, **real_kwargs)
        parts = found if isinstance(found, list | tuple) else [found]
        owners = [next((o for o in operands if np.may_share_memory(o._values, part)), None) for part in parts]
        if all(owner is not None or not part.size for owner, part in zip(owners, parts, strict=True)):
            views = [(operands[0] if o is None else o)._view(part) for o, part in zip(owners, parts, strict=True)]
            return views if parts is found else views[0]
    for operand in operands:
        require_current(operand.data.device_id)
    waits = name in SYNCHRONIZING or (name, len(args)) == ("where", 1) or (name, len(operands)) == ("repeat", 2)
    scattered = name == "__setitem__" and args[1] is not ...
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        stand_in = ndarray.get if waits else lambda array: np.zeros_like(array._values)
        trial_args, trial_kwargs = _mapped((args, kwargs), stand_in)
        trial = None if scattered else function(*trial_args, **trial_kwargs)
    given = kwargs.get("out") if name not in IN_PLACE else args[0]
    several = isinstance(trial, list | tuple)
    if given is not None:
        outputs = list(given) if isinstance(given, tuple) else [given]
    else:
        outputs = [_like(np.asarray(part)) for part in (trial if several else [trial])]
    targets = [output._values for output in outputs]

    def run():
        found = function(*real_args, **real_kwargs)
        if given is None:
            for target, part in zip(targets, found if several else [found], strict=True):
                target[...] = part

    machine.counts["array_operations"] += 1
    accesses = [*(array._access(False) for array in operands), *(array._access(True) for array in outputs)]
    machine.enqueue(current_queue(), name, run, accesses)
    return None if name in IN_PLACE else tuple(outputs) if several else outputs[0]


def _like(values):
    return ndarray(values.shape, values.dtype, order="F" if values.flags.fnc else "C")


def asarray(a, dtype=None, order=None, *, copy=None, blocking=False):
    if isinstance(a, list | tuple) and a and isinstance(a[0], ndarray):
        a = call(np.stack, "stack", (a,), {})
    if isinstance(a, ndarray) and a.data.device_id == getDevice():
        return a.astype(a.dtype if dtype is None else dtype, order or "K", copy=bool(copy))
    values = np.asarray(a.get() if isinstance(a, ndarray) else a, dtype, order)
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    array = _like(values)
    array.set(values)
    return array
