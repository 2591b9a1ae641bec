"""`zip`."""

from typing import Any

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.nest import Structure
from gpupipe.core.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Node
from gpupipe.ops.reader import Reader


class Zip(Node):
    sources: tuple[Node, ...]
    structure: Structure

    @property
    def cardinality(self) -> int:
        counts = {source.cardinality for source in self.sources} - {INFINITE_CARDINALITY}
        if 0 in counts:
            return 0
        return UNKNOWN_CARDINALITY if UNKNOWN_CARDINALITY in counts else min(counts, default=INFINITE_CARDINALITY)

    @property
    def lane(self) -> tuple[int, int]:
        return max(source.lane for source in self.sources)

    def infer_spec(self, *input_specs: Any) -> Any:
        return self.structure.unflatten(input_specs)

    def open(self, context: Context, state: State) -> Cursor:
        return _ZipCursor(self, context, state)


class _ZipCursor(Cursor):
    def __init__(self, node: Zip, context: Context, state: State) -> None:
        self._structure = node.structure
        states = state.get("inputs", [{}] * len(node.sources))
        ahead = not context.pure(node)
        self._inputs = [Reader(source, context, at, ahead) for source, at in zip(node.sources, states, strict=True)]
        # Pure inputs first: where one of them ends, the others are not pulled any further.
        self._asking_order = sorted(self._inputs, key=lambda reader: not reader.pure)

    def read(self, max_rows: int) -> Chunk | None:
        chunks = {}
        for reader in self._asking_order:
            chunk = reader.peek(max_rows)
            if chunk is None:
                return None
            chunks[reader], max_rows = chunk, chunk.rows
        parts = [chunks[reader].slice(0, max_rows) for reader in self._inputs]
        for reader in self._inputs:
            reader.advance(max_rows)
        for part in parts:
            if part.error:
                return part
        return Chunk.of(self._structure.unflatten([part.nested for part in parts]), max_rows)

    def state(self) -> State:
        return {"inputs": [reader.state() for reader in self._inputs]}

    def close(self) -> None:
        for reader in self._inputs:
            reader.close()
