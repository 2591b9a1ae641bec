"""Gather and pad loops. They take raw addresses, so one compiled version serves every dtype."""

import numpy as np

from gpupipe.core.jit import helper, kernel
from gpupipe.devices.cpu.instructions import move_bytes, prefetch

# The start of a row is requested this many rows ahead. The processor finds the rest by itself.
_AHEAD = 16
_PREFETCH_BYTES = 512


@helper
def _request(address: int, size: int) -> None:
    prefetch(address, min(size, _PREFETCH_BYTES))


@kernel(inline="always")
def _gather_small(target: int, source: int, stride: int, size: int, ids: np.ndarray) -> None:
    for row in range(len(ids)):
        move_bytes((target + row * size, source + ids[row] * stride, size))


@kernel
def gather(target: int, source: int, stride: int, size: int, ids: np.ndarray) -> None:
    if size == 8:
        _gather_small(target, source, stride, 8, ids)
    elif size == 4:
        _gather_small(target, source, stride, 4, ids)
    elif size == 1:
        _gather_small(target, source, stride, 1, ids)
    else:
        for row in range(len(ids)):
            if row + _AHEAD < len(ids):
                _request(source + ids[row + _AHEAD] * stride, size)
            move_bytes((target + row * size, source + ids[row] * stride, size))


@kernel
def pad(
    target: int,
    source: int,
    size: int,
    starts: np.ndarray,
    lengths: np.ndarray,
    offsets: np.ndarray,
    filler: int,
    filler_bytes: int,
) -> None:
    for row in range(len(starts)):
        if row + _AHEAD < len(starts):
            _request(source + starts[row + _AHEAD] * size, lengths[row + _AHEAD] * size)
        start, end = target + offsets[row] * size, target + offsets[row + 1] * size
        move_bytes((start, source + starts[row] * size, lengths[row] * size))
        for address in range(start + lengths[row] * size, end, filler_bytes):
            move_bytes((address, filler, min(filler_bytes, end - address)))
