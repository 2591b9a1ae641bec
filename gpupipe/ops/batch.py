"""`batch`, and the cursor that every kind of batching shares."""

import bisect
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import array_module
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects
from gpupipe.core.context import Context
from gpupipe.core.cursor import ALL_ROWS, Cursor, State
from gpupipe.core.errors import SpecError
from gpupipe.core.node import UNKNOWN_CARDINALITY, Node
from gpupipe.core.spec import TensorSpec
from gpupipe.core.text import text_array
from gpupipe.devices.joining import concatenate
from gpupipe.devices.loading import bound_for, load_in_place
from gpupipe.devices.registry import get_device
from gpupipe.ops.failures import isolating_failures
from gpupipe.ops.unary import ReadingCursor


class Batch(Node):
    source: Node
    batch_size: int
    drop_remainder: bool = False

    def open(self, context: Context, state: State) -> Cursor:
        return _BatchCursor(self, context, state)

    @property
    def cardinality(self) -> int:
        count = self.source.cardinality
        if count < 0:
            return count
        return count // self.batch_size if self.drop_remainder else -(-count // self.batch_size)

    @property
    def element_bytes(self) -> float | None:
        each = self.source.element_bytes
        return None if each is None else each * self.batch_size

    @property
    def leading_size(self) -> int | None:
        return self.batch_size if self.drop_remainder else None

    def infer_spec(self, *input_specs: Any) -> Any:
        return nest.map_leaves(self._batched_spec, input_specs[0])

    def _batched_spec(self, spec: Any) -> TensorSpec:
        if type(spec) is not TensorSpec:
            raise SpecError(f"{self.label}: cannot batch a {spec}; flatten it first with unbatch or flat_map")
        return spec.batched(self.leading_size)

    def size_at(self, position: int) -> tuple[int, int]:
        """The size of the batch that starts at element `position`, and how many like it may follow at once."""
        return self.batch_size, ALL_ROWS

    def join_columns(self, chunk: Chunk, size: int) -> list[Column]:
        """Every `size` rows as one. Raises `SpecError` if any batch cannot be made."""
        return [stack_rows(chunk, index, size) for index in range(len(chunk.columns))]

    def batches(self, chunk: Chunk, size: int, position: int) -> list[Chunk]:
        """`chunk`, a whole number of batches, as those batches; one that cannot be made is a failure."""

        def joined(rows: Chunk, position: int) -> list[Chunk]:
            return [rows.with_columns(self.join_columns(rows, size), rows.rows // size)]

        return list(isolating_failures(joined, chunk, position, self.label, together=size))


class Rebatch(Batch):
    """Batches whose sizes go round `sizes`."""

    sizes: tuple[int, ...] = ()

    @property
    def cardinality(self) -> int:
        count = self.source.cardinality
        return count if count <= 0 else UNKNOWN_CARDINALITY

    @property
    def leading_size(self) -> None:
        return None

    def size_at(self, position: int) -> tuple[int, int]:
        ends = list(itertools.accumulate(self.sizes))
        return self.sizes[bisect.bisect_right(ends, position % ends[-1])], 1


class _BatchCursor(ReadingCursor[Batch]):
    def __init__(self, node: Batch, context: Context, state: State) -> None:
        super().__init__(node, context, state)
        self.input.together = node.batch_size
        # The start of a batch that spans chunks, or that an error interrupted.
        self._parts: list[Chunk] = list(state.get("parts", ()))
        self._held = sum(part.rows for part in self._parts)

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        size, alike = self.node.size_at(self.position)
        while self._held < size:
            chunk = self.input.peek(size - self._held if self._held else size * min(max_rows, alike))
            if chunk is None:
                if not self._held or self.node.drop_remainder:
                    return None
                break
            if chunk.rows >= size and not self._held and not chunk.error:
                chunk = chunk.slice(0, chunk.rows - chunk.rows % size)
                self.input.advance(chunk.rows)
                return self._batches(chunk, size)
            self.input.advance(chunk.rows)
            if chunk.error:
                return (chunk,)
            self._parts.append(chunk)
            self._held += chunk.rows
        parts, rows = self._parts, self._held
        self._parts, self._held = [], 0
        # A lone part may be in a state already, so the user must not get its memory.
        return self._batches(concatenate(parts) if len(parts) > 1 else parts[0].take(range(rows)), rows)

    def _batches(self, chunk: Chunk, size: int) -> list[Chunk]:
        self.position += chunk.rows
        return self.node.batches(chunk, size, self.position - chunk.rows)

    def progress(self) -> State:
        return {**super().progress(), "parts": list(self._parts)} if self._parts else super().progress()


def stack_rows(chunk: Chunk, index: int, size: int) -> Column:
    """Every `size` rows of one column as one array."""
    column = chunk.columns[index]
    if type(column) is Dense or ((spec := column.spec) is not None and spec.is_static):
        return column.grouped(size)
    loaded = load_in_place(column)
    if isinstance(loaded, Jagged):
        lengths = np.diff(loaded.offsets)
        if (lengths == lengths[0]).all():
            values = loaded.trimmed().values
            stacked = Dense(values.reshape(len(lengths), int(lengths[0]), *values.shape[1:]))
            return bound_for(stacked.grouped(size), column.device)
    rows, label = loaded.values_by_row(), nest.labels(chunk.structure)[index]
    with get_device(loaded.device).active():
        batches = [_stack(rows[start : start + size], label) for start in range(0, len(rows), size)]
    return bound_for(Objects(batches, loaded.device), column.device)


def _stack(rows: Sequence[Any], label: str) -> Any:
    if all(isinstance(row, bytes) for row in rows):
        return text_array(rows)
    check_arrays(rows, label)
    for row in rows:
        if row.shape != rows[0].shape:
            raise SpecError(
                f"cannot batch {label}: its shape is {rows[0].shape} in one element and {row.shape} in another; "
                "use padded_batch or ragged_batch"
            )
    return array_module(rows[0]).stack(rows)


def check_arrays(rows: Sequence[Any], label: str) -> None:
    """Refuse rows that one array could not hold unchanged."""
    for row in rows:
        if isinstance(row, bytes):
            raise SpecError(f"cannot batch {label}: it is one text in some elements but not in others")
        if not hasattr(row, "ndim"):
            raise SpecError(f"cannot batch {label}, a {type(row).__name__}; flatten it with unbatch or flat_map")
    dtypes = {row.dtype for row in rows}
    kinds = {dtype.kind for dtype in dtypes}
    if len(kinds) > 1 and (kinds - set("biufc") or (kinds <= set("biu") and np.result_type(*dtypes).kind == "f")):
        raise SpecError(f"cannot batch {label}: it mixes {sorted(map(str, dtypes))}; cast it to one dtype in map")
