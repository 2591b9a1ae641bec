"""Indexable sources. They emit row ids, and the values are gathered late."""

from abc import abstractmethod
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects, Rows, as_rows
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.forking import cached_property
from gpupipe.core.node import Node, data
from gpupipe.core.spec import common_spec
from gpupipe.core.values import NestedDataset, spec_of
from gpupipe.devices.loading import load_column

# Set while an impure function builds a dataset: it may refill its arrays for the next one. Large ones are not copied.
copies_tables = ContextVar("copies_tables", default=False)
_MOST_COPIED_BYTES = 1 << 26


def _copied(column: Column) -> Column:
    return load_column(column.take(range(len(column)))) if isinstance(column, Dense | Jagged) else column


class Table(Node):
    @abstractmethod
    def build_table(self) -> Chunk:
        """Every element, perhaps none, in columns that are never written to."""

    @cached_property
    def table(self) -> Chunk:
        built = self.build_table()
        if copies_tables.get() and built.rows * built.row_bytes <= _MOST_COPIED_BYTES:
            built = built.with_columns(list(map(_copied, built.columns)))
        columns = list(map(as_rows, built.columns))
        for column in columns:
            column.base.lasting = True
        return built.with_columns(columns)

    @property
    def tables(self) -> Sequence[Column]:
        return [column.base for column in self.table.columns if isinstance(column, Rows)]

    @property
    def held_datasets(self) -> Sequence[Node]:
        columns = (column for column in self.tables if isinstance(column, Objects))
        return [item.node for column in columns for item in column.items if isinstance(item, NestedDataset)]

    @property
    def element_bytes(self) -> float | None:
        return self.table.row_bytes

    @property
    def cardinality(self) -> int:
        return self.table.rows

    @cached_property
    def device(self) -> str:
        return self.table.device

    def infer_spec(self, *input_specs: Any) -> Any:
        return self.table.structure.unflatten(map(self._column_spec, self.tables))

    def _column_spec(self, column: Column) -> Any:
        if not isinstance(column, Objects):
            return column.spec
        spec = spec_of(column.items[0])
        for item in column.items[1:]:
            spec = common_spec(self.label, spec, spec_of(item))
        return spec

    def signature(self) -> str:
        specs = (column.spec for column in self.tables)
        described = zip(nest.labels(self.table.structure), specs, strict=True)
        parts = ", ".join(f"{label} {spec and (spec.shape, spec.dtype.name)}" for label, spec in described)
        return f"{super().signature()} of {self.cardinality} elements: {parts}"

    def explain(self, *input_specs: Any) -> str:
        return f"{self.cardinality} elements, as row ids"

    def open(self, context: Context, state: State) -> Cursor:
        return TableCursor(self.table, state)


class ChunkTable(Table):
    """Rows that a pass already holds, such as one window."""

    rows: Chunk = data()

    @property
    def op(self) -> str:
        return "WindowOpDataset"

    def build_table(self) -> Chunk:
        return self.rows


class TableCursor(Cursor):
    def __init__(self, table: Chunk, state: State) -> None:
        self._table = table
        self._position: int = state.get("position", 0)

    def read(self, max_rows: int) -> Chunk | None:
        start = self._position
        if start >= self._table.rows:
            return None
        self._position = min(start + max_rows, self._table.rows)
        return self._table.slice(start, self._position)

    def state(self) -> State:
        return {"position": self._position}

    def close(self) -> None:
        pass
