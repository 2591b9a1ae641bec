"""Gather and pad on the host, into memory that the caller provides."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core.arrays import HOST
from gpupipe.core.columns import Dense
from gpupipe.core.ids import Ids, as_array, as_slice
from gpupipe.devices.cpu import memory
from gpupipe.devices.cpu.pool import parallel_for

# Smaller sources are left to NumPy, so that tiny pipelines never wait for Numba.
COMPILED_FROM_BYTES = 1 << 21
_COMPILED_FROM_ROWS = 256
# A few rows this wide are quicker to copy once from Python than twice by NumPy.
_ONE_BY_ONE_FROM_BYTES = 1 << 13
_FILLER_BYTES = 4096
_CACHE_LINE = 64
_FIRST_ROW = np.zeros(1, np.int64)


def address(array: np.ndarray) -> int:
    return array.ctypes.data


class RowCopier:
    """Gathers from one array with the compiled kernel."""

    def __init__(self, source: np.ndarray) -> None:
        self._origin, self._stride, self._size = address(source), source.strides[0], source.nbytes // len(source)

    @staticmethod
    def suits(source: np.ndarray, copied_bytes: float) -> bool:
        is_large = max(source.nbytes, copied_bytes) >= COMPILED_FROM_BYTES
        return is_large and source.dtype.isnative and not source.dtype.hasobject and source[:1].flags.c_contiguous

    def copy(self, ids: Ids, out: np.ndarray) -> None:
        if type(ids) is range and ids.step * self._stride == self._size:
            _gather_compiled(out, self._origin + ids.start * self._stride, 0, out.nbytes, _FIRST_ROW)
        else:
            _gather_compiled(out, self._origin, self._stride, self._size, np.ascontiguousarray(as_array(ids)))


def gather_into(out: np.ndarray, source: np.ndarray, ids: Ids) -> None:
    """`out[:] = source[ids]`. `out` is contiguous, and the ids are known to be in range."""
    if not out.size:
        return
    plain = source.dtype == out.dtype and not out.dtype.hasobject
    if plain and RowCopier.suits(source, out.nbytes):
        RowCopier(source).copy(ids, out)
    elif isinstance(ids, range):
        rows = source[as_slice(ids)]
        parallel_for(len(out), out.nbytes, lambda start, stop: np.copyto(out[start:stop], rows[start:stop]), 1)
    elif plain and source.flags.c_contiguous and source.flags.aligned:
        # "raise" would go through a buffer, and `take` copies the whole of any other source.
        source.take(as_array(ids), axis=0, out=out, mode="clip")
    else:
        out[...] = source[as_array(ids)]


@functools.cache
def _kernels() -> Any:
    from gpupipe.devices.cpu import copy_kernels

    return copy_kernels


def _gather_compiled(out: np.ndarray, origin: int, stride: int, size: int, ids: np.ndarray) -> None:
    _kernels().gather(out.nbytes, len(ids) * max(size, _CACHE_LINE), (address(out), origin, stride, size, ids))


def gather_from_several(parts: Sequence[tuple[Any, Ids]], order: np.ndarray) -> np.ndarray | None:
    """Rows `order` of these (column, ids) end to end, in one copy. None unless all are plain host arrays."""
    if not all(isinstance(base, Dense) and base.device == HOST for base, _ in parts):
        return None
    arrays = [base.array for base, _ in parts]
    if not all(array.dtype.isnative and array[:1].flags.c_contiguous for array in arrays):
        return None
    small = sum(array.nbytes for array in arrays) < COMPILED_FROM_BYTES
    if small and arrays[0][:1].nbytes < _ONE_BY_ONE_FROM_BYTES:
        return None
    out = memory.empty((len(order), *arrays[0].shape[1:]), arrays[0].dtype)
    if small:
        rows = [base.array[row] for base, ids in parts for row in as_array(ids).tolist()]
        for target, place in enumerate(order.tolist()):
            out[target] = rows[place]
        return out
    addresses = [address(base.array) + as_array(ids) * base.array.strides[0] for base, ids in parts]
    _gather_compiled(out, 0, 1, out.nbytes // len(out), np.concatenate(addresses)[order])
    return out


def pad_into(
    out: np.ndarray,
    values: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    offsets: np.ndarray,
    fill: Any,
) -> None:
    """See `Device.pad`. `fill` is None when no row needs any."""
    if not out.size:
        return
    is_large = len(starts) >= _COMPILED_FROM_ROWS or values.nbytes >= COMPILED_FROM_BYTES
    worth_compiling = is_large or _kernels.cache_info().currsize
    if not worth_compiling or out.dtype.hasobject or values.dtype != out.dtype or not values.flags.c_contiguous:
        if fill is not None:
            out[...] = fill
        for start, length, offset in zip(starts.tolist(), lengths.tolist(), offsets.tolist(), strict=False):
            out[offset : offset + length] = values[start : start + length]
        return
    filler = np.zeros(_FILLER_BYTES // out.itemsize + 1, out.dtype)
    if fill is not None:
        filler[...] = fill
    spans = (np.ascontiguousarray(each, np.int64) for each in (starts, lengths, offsets))
    arguments = address(out), address(values), out.nbytes // len(out), *spans, address(filler), filler.nbytes
    _kernels().pad(len(starts), out.nbytes, arguments)
