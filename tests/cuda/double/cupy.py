"""Stands in for the `cupy` module. What is not defined here is NumPy's function of that name, queued."""

import functools
from types import SimpleNamespace

import numpy as np

from tests.cuda.double import memory, streams
from tests.cuda.double.arrays import asarray, call, ndarray
from tests.cuda.double.machine import machine
from tests.cuda.double.raw import RawKernel

__version__ = "14.0.0"
__all__ = ["RawKernel", "asarray", "ndarray"]

# They look at shapes and dtypes alone.
_ON_THE_HOST = {"result_type", "can_cast", "promote_types", "issubdtype", "broadcast_shapes", "shape", "ndim", "size"}
_ON_THE_HOST |= {"isscalar", "iscomplexobj", "isrealobj", "shares_memory", "may_share_memory"}

cuda = SimpleNamespace(
    Device=streams.Device,
    Event=streams.Event,
    Stream=streams.Stream,
    get_current_stream=streams.get_current_stream,
    get_elapsed_time=streams.get_elapsed_time,
    Memory=memory.Memory,
    MemoryPointer=memory.MemoryPointer,
    UnownedMemory=memory.UnownedMemory,
    PinnedMemory=memory.PinnedMemory,
    PinnedMemoryPointer=memory.PinnedMemoryPointer,
    alloc_pinned_memory=lambda size: memory.PinnedMemoryPointer(memory.PinnedMemory(size), 0),
    runtime=SimpleNamespace(
        CUDARuntimeError=streams.CUDARuntimeError,
        getDevice=streams.getDevice,
        setDevice=streams.setDevice,
        getDeviceCount=lambda: machine.device_count,
        memGetInfo=memory.memGetInfo,
        deviceGetPCIBusId=lambda device: f"0000:{0x40 - device:02X}:00.0",
        deviceSynchronize=lambda: streams.Device().synchronize(),
        runtimeGetVersion=lambda: 13000,
    ),
)


def empty(shape, dtype=float, order="C"):
    return ndarray(shape, dtype, order=order)


def array(obj, dtype=None, copy=True, order="K"):
    return asarray(obj, dtype, order, copy=copy)


def ascontiguousarray(a, dtype=None):
    a = asarray(a, dtype, "C")
    return a if a.ndim else a.reshape(1)


def asnumpy(a, stream=None, order="C"):
    return a.get(stream, order) if isinstance(a, ndarray) else np.asarray(a, order=order)


def take(a, indices, axis=None, out=None):
    return a.take(indices, axis, out)


def from_dlpack(array, *, device=None, copy=None):
    """Takes a stand-in for another library's GPU array: `tests.cuda.support.ForeignArray`."""
    if array.__dlpack_device__()[0] == 1:
        raise TypeError("CPU arrays cannot be directly imported to CuPy.")
    return array.hand_to(streams.get_current_stream())


def _queued(function, name):
    def queued(*args, **kwargs):
        return call(function, name, args, kwargs)

    if isinstance(function, np.ufunc):
        for method in ("reduce", "accumulate", "outer", "at"):
            setattr(queued, method, _queued(getattr(function, method), method))
    return queued


linalg = SimpleNamespace(norm=_queued(np.linalg.norm, "norm"))


@functools.cache
def __getattr__(name):
    if name.startswith("_") or name in ("random", "fft"):
        raise AttributeError(name)
    found = getattr(np, name)
    if name in _ON_THE_HOST:
        return lambda *args: found(*(each._values if isinstance(each, ndarray) else each for each in args))
    return _queued(found, name) if callable(found) and not isinstance(found, type) else found
