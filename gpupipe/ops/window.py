"""`window`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import Node
from gpupipe.core.spec import DatasetSpec
from gpupipe.devices.pile import Pile
from gpupipe.ops.unary import ReadingCursor
from gpupipe.ops.windows import Windows


class Window(Node):
    source: Node
    size: int
    shift: int
    stride: int
    drop_remainder: bool

    @property
    def span(self) -> int:
        return (self.size - 1) * self.stride + 1

    def count(self, rows: int, whole_only: bool) -> int:
        return len(range(0, rows - self.span + 1 if whole_only else rows, self.shift))

    @property
    def cardinality(self) -> int:
        rows = self.source.cardinality
        return rows if rows < 0 else self.count(rows, self.drop_remainder)

    def infer_spec(self, *input_specs: Any) -> Any:
        return nest.map_leaves(DatasetSpec, input_specs[0])

    def open(self, context: Context, state: State) -> Cursor:
        return _WindowCursor(self, context, state)


class _WindowCursor(ReadingCursor[Window]):
    def __init__(self, node: Window, context: Context, state: State) -> None:
        super().__init__(node, context, state)
        self._pile = Pile.of(state.get("held"))
        # Where the next window starts in the pile; past its end when the shift leaves a gap.
        self._start: int = state.get("gap", 0)

    @property
    def _held(self) -> int:
        return self._pile.rows - self._start

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        node = self.node
        chunk = self.next_chunk((max_rows - 1) * node.shift + node.span - self._held)
        if chunk is None:
            return None if node.drop_remainder else self._windows(node.count(self._held, whole_only=False)) or None
        if chunk.error:
            return (chunk,)
        self._pile.append(chunk)
        return self._windows(node.count(self._held, whole_only=True))

    def _windows(self, count: int) -> list[Chunk]:
        if not count:
            return []
        node, table = self.node, self._pile.take(range(self._pile.rows))
        starts = np.arange(count) * node.shift + self._start
        lengths = np.minimum(-((starts - table.rows) // node.stride), node.size)
        columns = [Windows(Chunk.of(each), starts, lengths, node.stride).take(range(count)) for each in table.columns]
        self._start += count * node.shift
        if self._held <= 0:
            self._pile, self._start = Pile(), -self._held
        elif self._start >= self._held:
            self._pile, self._start = self._pile.keeping(np.arange(self._start, table.rows)), 0
        return [table.with_columns(columns, count)]

    def progress(self) -> State:
        if self._held <= 0:
            return {**super().progress(), "gap": -self._held}
        return {**super().progress(), "held": self._pile.take(range(self._start, self._pile.rows))}
