"""A keyed bijection on `range(size)`: a full shuffle in constant memory."""

import numpy as np

from gpupipe.core import random
from gpupipe.core.forking import cached_property

# Below this size a Feistel network is visibly biased, so hashed keys are sorted instead.
SORT_BELOW = 4096
ROUNDS = 8


class Permutation:
    def __init__(self, key: int, size: int) -> None:
        self.key = key
        self.size = size
        self.low_bits = size.bit_length() // 2
        self.high_count = -(-size >> self.low_bits)
        self._last: tuple[range, np.ndarray] | None = None

    @cached_property
    def table(self) -> np.ndarray:
        return np.argsort(random.bits(self.key, np.arange(self.size)), kind="stable")

    @cached_property
    def round_keys(self) -> np.ndarray:
        return (random.bits(self.key, np.arange(ROUNDS)) >> 32).astype(np.uint32)

    def at(self, positions: np.ndarray) -> np.ndarray:
        return self._consuming(positions.astype(np.int64))

    def _consuming(self, positions: np.ndarray) -> np.ndarray:
        if self.size < SORT_BELOW:
            return self.table[positions]
        from gpupipe.core.feistel import permute

        permute(positions, self.round_keys, self.low_bits, self.high_count, self.size)
        return positions

    def over(self, positions: range) -> np.ndarray:
        """Like `at`, and shared between the columns of a chunk: do not write to the result."""
        last = self._last
        if last is None or last[0] != positions:
            last = self._last = positions, self._consuming(np.arange(positions.start, positions.stop, positions.step))
        return last[1]
