"""A run of elements as a flat list of columns."""

from collections.abc import Sequence
from typing import Any

from gpupipe.core import nest
from gpupipe.core.arrays import HOST
from gpupipe.core.columns import Column
from gpupipe.core.ids import Ids
from gpupipe.core.nest import Structure
from gpupipe.core.text import comparable


class Chunk:
    """At least one element, or an error that stands in for exactly one.

    An error takes up a position, so that `zip` and random draws stay aligned around it.
    """

    __slots__ = ("columns", "error", "rows", "structure")

    def __init__(
        self, structure: Structure, columns: Sequence[Column], rows: int, error: Exception | None = None
    ) -> None:
        self.structure = structure
        self.columns = columns
        self.rows = rows
        self.error = error

    @classmethod
    def of(cls, columns: Any, rows: int | None = None) -> "Chunk":
        """From a nest of columns."""
        leaves, structure = nest.flatten(columns)
        return cls(structure, leaves, len(leaves[0]) if rows is None else rows)

    @classmethod
    def failure(cls, error: Exception) -> "Chunk":
        return cls(nest.LEAF, (), 1, error)

    @property
    def nested(self) -> Any:
        """The columns, arranged as an element is."""
        return self.structure.unflatten(self.columns)

    @property
    def device(self) -> str:
        """The GPU that any column is delivered on, else "cpu"."""
        return next((column.device for column in self.columns if column.device != HOST), HOST)

    @property
    def row_bytes(self) -> float:
        return sum([column.row_bytes for column in self.columns])

    def with_columns(self, columns: Sequence[Column], rows: int | None = None) -> "Chunk":
        return Chunk(self.structure, columns, self.rows if rows is None else rows, self.error)

    def slice(self, start: int, stop: int) -> "Chunk":
        stop = min(stop, self.rows)
        if start == 0 and stop == self.rows:
            return self
        return Chunk(self.structure, [column.slice(start, stop) for column in self.columns], stop - start)

    def take(self, rows: Ids) -> "Chunk":
        """These rows, to be gathered later."""
        return Chunk(self.structure, [column.take(rows) for column in self.columns], len(rows), self.error)

    def component(self, key: Any) -> "Chunk":
        return Chunk.of(nest.component(self.nested, key), self.rows)

    def with_component(self, key: Any, part: "Chunk") -> "Chunk":
        return Chunk.of(nest.with_component(self.nested, key, part.nested), self.rows)

    def elements(self) -> Sequence[Any]:
        """The elements of a loaded chunk."""
        return nest.unflatten_rows(self.structure, [column.values_by_row() for column in self.columns], self.rows)

    def arguments(self) -> Sequence[Any]:
        """Like `elements`, for a user's function: text in them can be compared with `str`."""
        columns = [column.values_by_row() for column in self.columns]
        for index, values in enumerate(columns):
            if isinstance(values[0], bytes) or getattr(values[0], "dtype", None) == "O":
                columns[index] = list(map(comparable, values))
        return nest.unflatten_rows(self.structure, columns, self.rows)
