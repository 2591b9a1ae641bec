"""Building and opening the dataset that `flat_map` or `interleave` makes of one element."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense
from gpupipe.core.context import Context
from gpupipe.core.cursor import StagedCursor, State
from gpupipe.core.errors import with_position
from gpupipe.core.node import Node, walk
from gpupipe.core.values import NestedDataset
from gpupipe.devices.loading import load
from gpupipe.ops.calls import calls
from gpupipe.ops.prefetch import Prefetch
from gpupipe.ops.reader import Pace, Reader
from gpupipe.ops.turns import WIDE_BYTES
from gpupipe.sources.table import Table, copies_tables
from gpupipe.tracing.reading import without_copy

if TYPE_CHECKING:
    from gpupipe.ops.interleave import Interleave


class _TableReader:
    """A `Reader` of a table, with the same states. Any row is at hand, so nothing has to be staged."""

    def __init__(self, node: Table, state: State) -> None:
        self._table = node.table
        self._most_rows = Pace(node).most_rows
        self._position: int = state["input"].get("position", 0) + state.get("served", 0) if state else 0

    def peek(self, max_rows: int) -> Chunk | None:
        start = self._position
        return self._table.slice(start, start + min(max_rows, self._most_rows)) if start < self._table.rows else None

    def advance(self, rows: int) -> None:
        self._position += rows

    def read(self, max_rows: int) -> Chunk | None:
        if (chunk := self.peek(max_rows)) is not None:
            self._position += chunk.rows
        return chunk

    def state(self) -> State:
        return {"input": {"position": self._position}}

    def close(self) -> None:
        pass


class Run(NamedTuple):
    """The dataset of one element. It is built again from the element on restore."""

    element: Chunk
    position: int
    cursor: StagedCursor | _TableReader
    # An impure dataset that runs on this thread could tell if it were not read in turns.
    keeps_turns: bool = False

    def state(self) -> State:
        return {"element": self.element, "position": self.position, "input": self.cursor.state()}


class Opener:
    def __init__(self, node: "Interleave", context: Context, pure_function: bool) -> None:
        self._node, self._context = node, context
        self._stride, self._offset = node.lane
        self._may_refill = not pure_function
        self._lends = pure_function

    def open(self, element: Chunk, position: int, state: State) -> Run | Chunk:
        """Or the failure that takes the dataset's place."""
        node = self._node
        try:
            root = self._over_views(element) or self._build(element.take(range(1)))
        except Exception as error:
            return Chunk.failure(with_position(error, node.label, position))
        if isinstance(root, Table) and type(root).open is Table.open and root.is_pure():
            return Run(element, position, _TableReader(root, state))
        context = self._context.nested(node.scope, position * self._stride + self._offset, root)
        planned = context.plan(root)
        if not node.is_parallel or _only_picks_rows(planned):
            reader = Reader(planned, context, state, ahead=node.cycle_length > 1)
            return Run(element, position, reader, not reader.pure)
        # A prefetch's state has the form of a reader's, so either resumes the other.
        cursor: Any = context.open(Prefetch(planned, 2 * node.block_length), state)
        cursor.start()
        return Run(element, position, cursor)

    def _build(self, element: Chunk) -> Node:
        token = copies_tables.set(self._may_refill)
        try:
            dataset = calls(self._node.function, load(element))()
        finally:
            copies_tables.reset(token)
        if not isinstance(dataset, NestedDataset):
            raise TypeError(f"{self._node.label}: the function must return a Dataset, not {type(dataset).__name__}")
        return dataset.node

    def _over_views(self, element: Chunk) -> Node | None:
        """A pure function is first tried on a wide element where it lies. One that may write to it gets copies."""
        if self._lends and element.row_bytes >= WIDE_BYTES and element.device == HOST:
            with suppress(Exception):
                root = self._build(element.with_columns(list(map(_read_only, element.columns))))
                if _only_picks_rows(root):
                    return root
            self._lends = False
        return None


def _read_only(column: Column) -> Column:
    """A view of a column of one row, or else its id."""
    found = without_copy(column.take(range(1)))
    if not isinstance(found, Dense):
        return column.take(range(1))
    view = np.asarray(found.array).view()
    view.flags.writeable = False
    return Dense(view)


def _only_picks_rows(root: Node) -> bool:
    """Such a dataset runs none of the user's code, and leaves a thread nothing to do but make a second copy."""
    return all(node.keeps_elements or isinstance(node, Table) for node in walk(root))
