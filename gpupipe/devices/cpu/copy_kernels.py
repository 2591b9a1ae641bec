"""Gather and pad loops. They take raw addresses, so one compiled version serves every dtype."""

from typing import Any

import numpy as np

from gpupipe.core.jit import helper, kernel
from gpupipe.devices.cpu.crew import on_all_cores, shared
from gpupipe.devices.cpu.instructions import AHEAD_BYTES, AHEAD_ROWS, move_bytes, prefetch

# Of a long row only this much is requested. The processor sees to the rest.
_START_BYTES = 512


@helper
def _gather_small(target: int, source: int, stride: int, size: int, ids: np.ndarray) -> None:
    for row in range(len(ids)):
        move_bytes((target + row * size, source + ids[row] * stride, size))


@helper
def _gather_rows(target: int, source: int, stride: int, size: int, ids: np.ndarray) -> None:
    if size == 8:
        _gather_small(target, source, stride, 8, ids)
    elif size == 4:
        _gather_small(target, source, stride, 4, ids)
    elif size == 1:
        _gather_small(target, source, stride, 1, ids)
    else:
        ahead, wanted = min(-(-AHEAD_BYTES // size), AHEAD_ROWS), size if size <= AHEAD_BYTES else _START_BYTES
        for row in range(len(ids)):
            if row + ahead < len(ids):
                prefetch(source + ids[row + ahead] * stride, wanted)
            move_bytes((target + row * size, source + ids[row] * stride, size))


@kernel(_nrt=False)
def _gather_bytes(arguments: Any, start: int, stop: int) -> bool:
    """Bytes `start:stop` of the result, so that threads can share even one row."""
    target, source, stride, size, ids = arguments
    first, last = -(-start // size), stop // size
    if start < first * size:
        move_bytes((target + start, source + ids[first - 1] * stride + start % size, min(first * size, stop) - start))
    if first <= last:
        _gather_rows(target + first * size, source, stride, size, ids[first:last])
        if last * size < stop:
            move_bytes((target + last * size, source + ids[last] * stride, stop % size))
    return True


@kernel(_nrt=False)
def _pad_rows(arguments: Any, first: int, last: int) -> bool:
    target, source, size, starts, lengths, offsets, filler, filler_bytes = arguments
    for row in range(first, last):
        ahead = row + AHEAD_ROWS
        if ahead < last:
            prefetch(source + starts[ahead] * size, min(lengths[ahead] * size, _START_BYTES))
        start, end = target + offsets[row] * size, target + offsets[row + 1] * size
        move_bytes((start, source + starts[row] * size, lengths[row] * size))
        for address in range(start + lengths[row] * size, end, filler_bytes):
            move_bytes((address, filler, min(filler_bytes, end - address)))
    return True


_gather_shared, _pad_shared = shared(_gather_bytes), shared(_pad_rows)


@on_all_cores
def gather(board: np.ndarray, pieces: int, count: int, arguments: Any) -> bool:
    return _gather_shared(board, pieces, count, arguments)


@on_all_cores
def pad(board: np.ndarray, pieces: int, count: int, arguments: Any) -> bool:
    return _pad_shared(board, pieces, count, arguments)
