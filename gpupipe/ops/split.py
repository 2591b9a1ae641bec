"""`split`: one of several parts of a dataset that never share an element."""

import numpy as np

from gpupipe.core import random
from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.permutation import Permutation
from gpupipe.ops.filter import deciding_streams, keep
from gpupipe.ops.select import Selection, loses_count
from gpupipe.ops.unary import CountingCursor

_MOST_ROWS = 1 << 18


class Split(Selection):
    """Each position gets a random place in [0, 1); this part has those from `low` up to `high`.

    Where the length is known, the places are a permutation, so the parts have exact sizes.
    """

    low: float
    high: float
    seed: int

    @property
    def places(self) -> range:
        return range(round(self.low * self.source.cardinality), round(self.high * self.source.cardinality))

    @property
    def cardinality(self) -> int:
        return self.source.cardinality if self.source.cardinality < 0 else len(self.places)

    def open(self, context: Context, state: State) -> Cursor:
        # A position must mean the same element on every pass, in every part and process.
        return _SplitCursor(self, context.frozen(deciding_streams(self.source), self.seed), state)


class _SplitCursor(CountingCursor[Split]):
    def __init__(self, node: Split, context: Context, state: State) -> None:
        super().__init__(node, context, state)
        self._key = random.derive(0, node.seed, "split")
        count = node.source.cardinality
        self._order = Permutation(self._key, count) if count >= 0 else None
        self._places = node.places

    def _belong(self, count: int) -> np.ndarray:
        positions = np.arange(self.position, self.position + count)
        if self._order is None:
            places = random.uniform(self._key, positions)
            return (places >= self.node.low) & (places < self.node.high)
        places = self._order.at(positions[positions < self._order.size])
        return (places >= self._places.start) & (places < self._places.stop)

    def read(self, max_rows: int) -> Chunk | None:
        while True:
            expected = int(max_rows / max(self.node.high - self.node.low, 1e-3) * 1.1) + 8
            belong = self._belong(min(expected, _MOST_ROWS))
            wanted = np.flatnonzero(belong)
            rows = int(wanted[max_rows - 1]) + 1 if len(wanted) >= max_rows else len(belong)
            chunk = self.counted(self.input.read(rows or 1))
            if chunk is None or not rows or loses_count(chunk):
                return chunk
            if kept := keep(chunk, belong[: chunk.rows]):
                return kept[0]
