"""`unbatch`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import to_host
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Rows
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.errors import SpecError
from gpupipe.core.ids import spread
from gpupipe.core.node import Node, endless_or_unknown, tuning
from gpupipe.core.ragged import Ragged
from gpupipe.core.spec import TensorSpec
from gpupipe.devices.joining import concatenate_columns
from gpupipe.devices.loading import bound_for, load_in_place
from gpupipe.ops.failures import isolating_failures
from gpupipe.ops.unary import ReadingCursor


class Unbatch(Node):
    source: Node
    # The length of every element, where the spec says so.
    rows_each: int | None = tuning(default=None)

    @property
    def cardinality(self) -> int:
        count = self.source.cardinality
        if count == 0 or self.rows_each == 0:
            return 0
        if self.rows_each is None:
            return endless_or_unknown(self.source)
        return count if count < 0 else count * self.rows_each

    def infer_spec(self, *input_specs: Any) -> Any:
        return unbatched_spec(input_specs[0])

    def open(self, context: Context, state: State) -> Cursor:
        return _UnbatchCursor(self, context, state)


def unbatched_spec(element_spec: Any) -> Any:
    specs, structure = nest.flatten(element_spec)
    for label, spec in zip(nest.labels(structure), specs, strict=True):
        if not isinstance(spec, TensorSpec) or spec.shape == ():
            raise SpecError(f"cannot unbatch {label}: it is {spec}, which has no first axis")
    return structure.unflatten(spec.unbatched() for spec in specs)


class _UnbatchCursor(ReadingCursor[Unbatch]):
    _rows_each = 0

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        position = self.position
        wanted = -(-max_rows // self._rows_each) if self.pure and self._rows_each else 1
        chunk = self.next_chunk(wanted)
        if chunk is None:
            return None
        flat = [chunk] if chunk.error else list(isolating_failures(_flattened, chunk, position, self.node.label))
        self._rows_each = sum(part.rows for part in flat) // chunk.rows or 1
        return flat


def _flattened(chunk: Chunk, position: int) -> list[Chunk]:
    flat = unbatched(chunk)[0]
    return [flat] if flat.rows else []


def unbatched(chunk: Chunk) -> tuple[Chunk, np.ndarray]:
    """The rows of all elements, perhaps none, and how many each element has."""
    columns, lengths = zip(*map(_flat_column, chunk.columns), strict=True)
    for index in range(1, len(columns)):
        if (differs := lengths[index] != lengths[0]).any():
            labels, row = nest.labels(chunk.structure), differs.argmax()
            raise SpecError(
                f"cannot unbatch: {labels[0]} has {lengths[0][row]} rows but {labels[index]} has {lengths[index][row]}"
            )
    return chunk.with_columns(columns, len(columns[0])), lengths[0]


def _flat_column(column: Column) -> tuple[Column, np.ndarray]:
    if isinstance(column, Rows) and column.group:
        return Rows(column.base, column.ids, column.group[1:], column.device), np.full(len(column), column.group[0])
    if isinstance(column, Rows) and isinstance(base := column.base, Dense) and _flattens_in_place(base.array):
        length = base.array.shape[1]
        return base.ungrouped.take(spread(column.ids, length)).on(column.device), np.full(len(column), length)
    loaded = load_in_place(column)
    flat: Column
    if isinstance(loaded, Dense) and loaded.array.ndim > 1:
        flat, lengths = loaded.ungrouped, np.full(*loaded.array.shape[:2])
    elif isinstance(loaded, Jagged) and not loaded.text:
        flat, lengths = Dense(loaded.trimmed().values), np.diff(loaded.offsets)
    else:
        parts = list(map(_rows_of, loaded.values_by_row()))
        filled = [part for part in parts if len(part)] or parts[:1]
        flat, lengths = filled[0] if len(filled) == 1 else concatenate_columns(filled), np.array(list(map(len, parts)))
    return bound_for(flat, column.device), lengths


def _flattens_in_place(array: Any) -> bool:
    return array.ndim > 1 and array.flags.c_contiguous


def _rows_of(value: Any) -> Column:
    if isinstance(value, Ragged):
        return Jagged(value.values, to_host(value.offsets).astype(np.int64, copy=False))
    if getattr(value, "ndim", 0):
        return Dense(value)
    raise SpecError(f"cannot unbatch a {type(value).__name__}, which has no first axis")
