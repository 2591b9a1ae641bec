"""`repeat` and `concatenate`: inputs one after another."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Node, walk
from gpupipe.core.spec import common_spec
from gpupipe.sources.table import Table

# A table shorter than this is tiled, rather than opened again for every few rows.
_TILE_BELOW = 4096
_MOST_TILED_ROWS = 1 << 20


class Repeat(Node):
    source: Node
    count: int | None

    keeps_elements = True

    @property
    def cardinality(self) -> int:
        each = self.source.cardinality
        if self.count == 0 or each == 0:
            return 0
        if self.count is None:
            return INFINITE_CARDINALITY
        return each if each < 0 else each * self.count

    def open(self, context: Context, state: State) -> Cursor:
        if isinstance(self.source, Table) and 0 < self.source.cardinality < _TILE_BELOW:
            return _TileCursor(self.source.table, self.count, state)

        tables = [table for node in walk(self.source) if isinstance(node, Table) for table in node.tables]

        def open_run(index: int, state: State) -> Cursor | None:
            if self.count is not None and index >= self.count:
                return None
            for table in tables if index else ():
                table.repetitions += 1
            return context.child("repeat", index).open(self.source, state)

        return _SequenceCursor(open_run, state, stop_when_empty=self.count is None or self.source.cardinality == 0)


class Concatenate(Node):
    sources: tuple[Node, ...]

    @property
    def cardinality(self) -> int:
        counts = [source.cardinality for source in self.sources]
        if INFINITE_CARDINALITY in counts:
            return INFINITE_CARDINALITY
        return UNKNOWN_CARDINALITY if UNKNOWN_CARDINALITY in counts else sum(counts)

    def infer_spec(self, *input_specs: Any) -> Any:
        return reduce(lambda first, second: common_spec(self.label, first, second), input_specs)

    def open(self, context: Context, state: State) -> Cursor:
        def open_run(index: int, state: State) -> Cursor | None:
            if index == len(self.sources):
                return None
            return context.child("concatenate", index).open(self.sources[index], state)

        return _SequenceCursor(open_run, state, stop_when_empty=False)


class _SequenceCursor(Cursor):
    def __init__(self, open_run: Callable[[int, State], Cursor | None], state: State, stop_when_empty: bool) -> None:
        self._open_run = open_run
        self._stop_when_empty = stop_when_empty
        self._index: int = state.get("index", 0)
        self._empty: bool = state.get("empty", True)
        self._run = None if state.get("ended") else open_run(self._index, state.get("input", {}))

    def read(self, max_rows: int) -> Chunk | None:
        while self._run is not None:
            chunk = self._run.read(max_rows)
            if chunk is not None:
                self._empty = False
                return chunk
            self._run.close()
            self._index += 1
            self._run = None if self._empty and self._stop_when_empty else self._open_run(self._index, {})
            self._empty = True
        return None

    def state(self) -> State:
        if self._run is None:
            return {"ended": True}
        return {"index": self._index, "empty": self._empty, "input": self._run.state()}

    def close(self) -> None:
        if self._run is not None:
            self._run.close()


class _TileCursor(Cursor):
    """Its state is a `_SequenceCursor`'s, which takes its place when `to_device` or `progress` comes between."""

    def __init__(self, table: Chunk, count: int | None, state: State) -> None:
        self._table = table
        self._end = None if count is None else table.rows * count
        self._position: int = state.get("index", 0) * table.rows + state.get("input", {}).get("position", 0)
        if state.get("ended"):
            self._end = 0

    def read(self, max_rows: int) -> Chunk | None:
        start = self._position
        stop = start + min(max_rows, _MOST_TILED_ROWS)
        self._position = stop if self._end is None else min(stop, self._end)
        if self._position == start:
            return None
        # Dividing a whole array by one number is several times faster than taking remainders.
        ids, rows = np.arange(start, self._position), self._table.rows
        return self._table.take(ids - ids // rows * rows)

    def state(self) -> State:
        if self._position == self._end:
            return {"ended": True}
        index, position = divmod(self._position, self._table.rows)
        return {"index": index, "empty": not position, "input": {"position": position}}

    def close(self) -> None:
        pass
