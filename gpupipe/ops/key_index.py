"""A hash index over a `LookupTable`'s integer keys. A binary search misses the cache at every level."""

import numpy as np

from gpupipe.core.jit import helper, kernel
from gpupipe.core.random import GOLDEN

_KEY, _ROW = 0, 1


class KeyIndex:
    def __init__(self, keys: np.ndarray) -> None:
        """The keys are distinct 64-bit integers."""
        self._shift = 64 - (2 * len(keys)).bit_length()
        self._slots = np.full((1 << 64 - self._shift, 2), -1, np.int64)
        _insert(self._slots, self._shift, keys.view(np.int64))

    def rows(self, keys: np.ndarray) -> np.ndarray:
        """The place of each key among those indexed, or -1."""
        rows = np.empty(len(keys), np.int64)
        _find(self._slots, self._shift, np.ascontiguousarray(keys).view(np.int64), rows)
        return rows


@helper
def _slot_of(slots: np.ndarray, shift: int, key: int) -> int:
    """Where `key` is, or else would go."""
    mixed = np.uint64(key) * np.uint64(GOLDEN)
    slot = int(np.int64((mixed ^ mixed >> np.uint64(32)) * np.uint64(GOLDEN) >> np.uint64(shift)))
    while slots[slot, _ROW] >= 0 and slots[slot, _KEY] != key:
        slot = slot + 1 & len(slots) - 1
    return slot


@kernel(_nrt=False)
def _insert(slots: np.ndarray, shift: int, keys: np.ndarray) -> None:
    for row in range(len(keys)):
        slot = _slot_of(slots, shift, keys[row])
        slots[slot, _KEY], slots[slot, _ROW] = keys[row], row


@kernel(_nrt=False)
def _find(slots: np.ndarray, shift: int, keys: np.ndarray, rows: np.ndarray) -> None:
    for at in range(len(keys)):
        rows[at] = slots[_slot_of(slots, shift, keys[at]), _ROW]
