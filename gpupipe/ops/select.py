"""`take`, `skip` and `shard`: picking elements by position."""

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.errors import DataLossError
from gpupipe.core.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Node
from gpupipe.ops.reader import read_in_bulk
from gpupipe.ops.unary import CountingCursor


class Take(Node):
    source: Node
    count: int

    keeps_elements = True

    @property
    def cardinality(self) -> int:
        available = self.source.cardinality
        if self.count == 0 or available == INFINITE_CARDINALITY:
            return self.count
        return available if available == UNKNOWN_CARDINALITY else min(self.count, available)

    def open(self, context: Context, state: State) -> Cursor:
        return _TakeCursor(self, context, state)


class _TakeCursor(CountingCursor[Take]):
    def read(self, max_rows: int) -> Chunk | None:
        left = self.node.count - self.position
        return self.counted(self.input.read(min(max_rows, left))) if left else None


class Selection(Node):
    """Picks elements by position alone, so the planner may move it in front of work on their values."""

    source: Node

    keeps_elements = True


class Skip(Selection):
    count: int

    @property
    def cardinality(self) -> int:
        available = self.source.cardinality
        return available if available < 0 else max(available - self.count, 0)

    def open(self, context: Context, state: State) -> Cursor:
        return _SkipCursor(self, context, state)


class _SkipCursor(CountingCursor[Skip]):
    def read(self, max_rows: int) -> Chunk | None:
        chunk = None
        while (left := self.node.count - self.position) > 0:
            chunk = self.counted(read_in_bulk(self.input, chunk, left, self.node.device))
            if chunk is None or loses_count(chunk):
                return chunk
        return self.input.read(max_rows)


def loses_count(chunk: Chunk) -> bool:
    """An element's own error goes with the element, but a damaged file or a dead generator may hide many more."""
    return isinstance(chunk.error, DataLossError | OSError) or getattr(chunk.error, "ends_input", False)


class Shard(Selection):
    num_shards: int
    index: int

    @property
    def cardinality(self) -> int:
        available = self.source.cardinality
        return available if available < 0 else len(range(self.index, available, self.num_shards))

    @property
    def lane(self) -> tuple[int, int]:
        stride, offset = self.source.lane
        return stride * self.num_shards, offset + stride * self.index

    def open(self, context: Context, state: State) -> Cursor:
        return _ShardCursor(self, context, state)


class _ShardCursor(CountingCursor[Shard]):
    def read(self, max_rows: int) -> Chunk | None:
        step = self.node.num_shards
        while True:
            first = (self.node.index - self.position) % step
            chunk = self.counted(self.input.read(first + (max_rows - 1) * step + 1))
            if chunk is None or loses_count(chunk):
                return chunk
            if first < chunk.rows:
                return chunk.take(range(first, chunk.rows, step))
