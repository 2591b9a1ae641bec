"""The inner loop of `Permutation`. `kernels/permute.cu` is its twin."""

import numpy as np
from numpy import uint32, uint64

from gpupipe.core.jit import kernel
from gpupipe.core.permutation import ROUNDS


@kernel(inline="always")
def _hash(half: uint32, key: uint32) -> uint32:
    value = uint32(uint32(half ^ key) * uint32(0x9E3779B1))
    value = uint32(uint32(value ^ uint32(value >> uint32(15))) * uint32(0x85EBCA6B))
    return uint32(value ^ uint32(value >> uint32(13)))


@kernel(inline="always")
def _encipher(position: int, keys: np.ndarray, low_bits: int, high_count: int) -> int:
    # The high half counts modulo `high_count`, so the domain is barely larger than the dataset.
    mask = uint32((1 << low_bits) - 1)
    low, high = uint32(position & mask), position >> low_bits
    for step in range(0, ROUNDS, 2):
        high += int(np.int64(uint64(_hash(low, keys[step])) * uint64(uint32(high_count)) >> uint64(32)))
        high = high - high_count if high >= high_count else high
        low = uint32(low ^ uint32(_hash(uint32(high), keys[step + 1]) & mask))
    return high << low_bits | int(low)


@kernel
def permute(
    positions: np.ndarray, ids: np.ndarray, keys: np.ndarray, low_bits: int, high_count: int, size: int
) -> None:
    for row in range(len(positions)):
        ids[row] = _encipher(positions[row], keys, low_bits, high_count)
    # Walking the few that fell outside apart keeps the loop above vectorised.
    for row in range(len(ids)):
        while ids[row] >= size:
            ids[row] = _encipher(ids[row], keys, low_bits, high_count)
