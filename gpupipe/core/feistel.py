"""The inner loop of `Permutation`. `kernels/permute.cu` is its twin."""

import numpy as np
from numpy import int64, uint32, uint64

from gpupipe.core.jit import kernel
from gpupipe.core.permutation import ROUNDS

_BLOCK = 1024


@kernel(inline="always")
def _hash(half: uint32, key: uint32) -> uint32:
    value = uint32(uint32(half ^ key) * uint32(0x9E3779B1))
    value = uint32(uint32(value ^ uint32(value >> uint32(15))) * uint32(0x85EBCA6B))
    return uint32(value ^ uint32(value >> uint32(13)))


@kernel
def _encipher(ids: np.ndarray, halves: np.ndarray, keys: np.ndarray, low_bits: int, high_count: int) -> None:
    """In place. Each round is a loop of its own over 32-bit halves, which is what lets it be vectorised."""
    # The high half counts modulo `high_count`, so the domain is barely larger than the dataset.
    lows, highs = halves[0], halves[1]
    mask, count = uint32((1 << low_bits) - 1), uint32(high_count)
    for row in range(len(ids)):
        lows[row], highs[row] = ids[row] & mask, ids[row] >> low_bits
    for step in range(0, ROUNDS, 2):
        first, second = keys[step], keys[step + 1]
        for row in range(len(ids)):
            low, high = lows[row], highs[row]
            shift = uint32(uint64(_hash(low, first)) * uint64(count) >> uint64(32))
            high = uint32(uint32(high + shift) - (count if high >= uint32(count - shift) else uint32(0)))
            lows[row], highs[row] = low ^ uint32(_hash(high, second) & mask), high
    for row in range(len(ids)):
        ids[row] = int64(highs[row]) << low_bits | int64(lows[row])


@kernel
def permute(ids: np.ndarray, keys: np.ndarray, low_bits: int, high_count: int, size: int) -> None:
    """Turn positions into ids, in place."""
    halves = np.empty((2, _BLOCK), uint32)
    for start in range(0, len(ids), _BLOCK):
        block = ids[start : start + _BLOCK]
        _encipher(block, halves, keys, low_bits, high_count)
        if block.max() >= size:
            for row in range(len(block)):
                while block[row] >= size:
                    _encipher(block[row : row + 1], halves, keys, low_bits, high_count)
