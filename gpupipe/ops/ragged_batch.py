"""`ragged_batch`."""

from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects
from gpupipe.core.errors import SpecError
from gpupipe.core.node import tuning
from gpupipe.core.ragged import Ragged
from gpupipe.core.spec import RaggedSpec
from gpupipe.core.values import common_dtype
from gpupipe.devices.loading import load_column
from gpupipe.devices.registry import get_device
from gpupipe.ops.batch import Batch, check_arrays, stack_rows
from gpupipe.ops.slots import column_of


class RaggedBatch(Batch):
    """Components whose length may vary become `Ragged`, and the others are stacked."""

    offsets_dtype: str = "int64"
    # Which components the spec gives one shape. Without it, all that have an axis may vary.
    fixed: tuple[bool, ...] | None = tuning(default=None)

    def infer_spec(self, *input_specs: Any) -> Any:
        specs, structure = nest.flatten(input_specs[0])
        fixed = self.fixed or [getattr(spec, "shape", None) == () for spec in specs]
        stacked = map(self._batched_spec, specs)
        return structure.unflatten(
            spec if is_fixed else RaggedSpec(spec.shape and (spec.shape[0], None, *spec.shape[2:]), spec.dtype)
            for spec, is_fixed in zip(stacked, fixed, strict=True)
        )

    def join_columns(self, chunk: Chunk, size: int) -> list[Column]:
        columns = []
        for index, column in enumerate(chunk.columns):
            if self.fixed[index] if self.fixed else _holds_scalars(column):
                columns.append(stack_rows(chunk, index, size))
            else:
                columns.append(self._ragged(load_column(column), size, nest.labels(chunk.structure)[index]))
        return columns

    def _ragged(self, column: Column, size: int, label: str) -> Column:
        device = get_device(column.device)
        if isinstance(column, Objects) and len(column) > size:
            starts = range(0, len(column), size)
            parts = (self._ragged(column.slice(start, start + size), size, label) for start in starts)
            return Objects([part.values_by_row()[0] for part in parts], column.device)
        with device.active():
            rows = _as_jagged(column, label)
        starts_at, ends_at = rows.offsets[:-1:size], rows.offsets[size::size]
        if (ends_at - starts_at).max() > np.iinfo(self.offsets_dtype).max:
            raise SpecError(f"a batch of {label} has too many values for row_splits_dtype {self.offsets_dtype}")
        offsets = np.zeros((len(starts_at), size + 1), self.offsets_dtype)
        offsets[:, 1:] = rows.offsets[1:].reshape(-1, size) - starts_at[:, None]
        spans = zip(starts_at.tolist(), ends_at.tolist(), device.asarray(offsets), strict=True)
        return Objects(
            [Ragged.unchecked(rows.values[start:end], splits) for start, end, splits in spans], column.device
        )


def _holds_scalars(column: Column) -> bool:
    if column.spec is not None:
        return column.spec.shape == ()
    return not getattr(load_column(column.take(range(1))).values_by_row()[0], "ndim", 0)


def _as_jagged(column: Column, label: str) -> Jagged:
    if isinstance(column, Objects):
        check_arrays(column.items, label)
        dtype = common_dtype(column.items)
        column = column_of([row.astype(dtype, copy=False) for row in column.items])
    if isinstance(column, Jagged) and not column.text:
        return column
    if isinstance(column, Dense) and column.array.ndim > 1:
        rows, length, *tail = column.array.shape
        return Jagged(column.array.reshape(rows * length, *tail), np.arange(rows + 1) * length)
    raise SpecError(
        f"cannot make {label} ragged: its elements must differ along the first axis alone; use padded_batch"
    )
