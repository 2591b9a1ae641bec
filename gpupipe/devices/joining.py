"""Putting chunks end to end."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import HOST, Array, array_module, device_of
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Fresh, Jagged, Objects, Rows, as_rows
from gpupipe.core.errors import SpecError
from gpupipe.core.ids import Ids, as_array, join
from gpupipe.core.ragged import offsets_of
from gpupipe.core.spec import TensorSpec
from gpupipe.devices.cpu.copies import gather_from_several
from gpupipe.devices.loading import bound_for, load_column, load_in_place
from gpupipe.devices.registry import get_device

# From this size, a second copy of a row costs more than keeping track of where it is.
_WIDE_ROW_BYTES = 1024


def check_structure(first: Chunk, second: Chunk) -> None:
    if first.structure is not second.structure and first.structure != second.structure:
        raise SpecError(
            f"elements differ in structure: {nest.outline(first.structure)}, then {nest.outline(second.structure)}"
        )


def same_base(first: Column, second: Column) -> bool:
    return (
        isinstance(first, Rows)
        and isinstance(second, Rows)
        and (first.base, first.group, first.device) == (second.base, second.group, second.device)
    )


def concatenate(chunks: Sequence[Chunk]) -> Chunk:
    """One chunk of all the elements. Several never share memory with the result."""
    first = chunks[0]
    if len(chunks) == 1:
        return first
    for chunk in chunks:
        check_structure(first, chunk)
    by_component = zip(*(chunk.columns for chunk in chunks), strict=True)
    return first.with_columns(list(map(concatenate_columns, by_component)), sum(chunk.rows for chunk in chunks))


def concatenate_columns(columns: Sequence[Any]) -> Column:
    first = columns[0]
    if all(same_base(first, column) for column in columns):
        return Rows(first.base, join([column.ids for column in columns]), first.group, first.device)
    if first.row_bytes >= _WIDE_ROW_BYTES and all(can_join(first, column) for column in columns):
        return as_rows(Joined(columns))
    return _copied_together(columns)


def can_join(first: Column, second: Column) -> bool:
    if not (isinstance(first, Rows) and isinstance(second, Rows)) or first.group or second.group:
        return False
    spec = first.spec
    return spec is not None and spec == second.spec and not spec.is_text and first.device == second.device


class Joined(Column):
    """Rows of several bases end to end, still as ids."""

    def __init__(self, parts: Sequence[Rows]) -> None:
        self._parts = parts
        self._starts = offsets_of([len(part) for part in parts])
        self.device = parts[0].device

    def __len__(self) -> int:
        return int(self._starts[-1])

    @property
    def spec(self) -> TensorSpec | None:
        return self._parts[0].spec

    @property
    def row_bytes(self) -> float:
        return max(part.row_bytes for part in self._parts)

    def _locate(self, rows: np.ndarray) -> tuple[list[tuple[Column, Ids]], np.ndarray]:
        """The bases and ids that hold these rows, and the place of each row among those, end to end."""
        owners = np.searchsorted(self._starts, rows, side="right") - 1
        found, order, count = [], np.empty(len(rows), np.int64), 0
        for owner in np.flatnonzero(np.bincount(owners)).tolist() or [0]:
            at = np.flatnonzero(owners == owner)
            part = self._parts[owner].take(rows[at] - self._starts[owner])
            if isinstance(part.base, Joined):
                pieces, places = part.base._locate(as_array(part.ids))
            else:
                pieces, places = [part.base.resolve(part.ids)], np.arange(len(at))
            found += pieces
            order[at] = count + places
            count += len(at)
        return found, order

    def resolve(self, ids: Ids) -> tuple[Column, Ids]:
        found, order = self._locate(as_array(ids))
        if len(found) == 1:
            return found[0]
        if self.row_bytes >= _WIDE_ROW_BYTES and (array := gather_from_several(found, order)) is not None:
            return Fresh(array), range(len(order))
        together = _copied_together([base.take(part_ids).on(self.device) for base, part_ids in found])
        return together.base if isinstance(together, Rows) else together, order


def _copied_together(columns: Sequence[Any]) -> Column:
    first = columns[0]
    parts: list[Any] = list(map(load_in_place, columns))
    if len({part.device for part in parts}) > 1:
        parts = [load_column(bound_for(part, first.device)) for part in parts]
    return bound_for(_join_loaded(parts), first.device)


def _join_loaded(parts: Sequence[Any]) -> Column:
    first = parts[0]
    if len({layout(part) for part in parts}) > 1 or isinstance(first, Objects):
        items = [item for part in parts for item in part.values_by_row()]
        return Objects([item.copy() if getattr(item, "ndim", 0) else item for item in items], first.device)
    if isinstance(first, Dense):
        return Dense(join_arrays([part.array for part in parts]))
    lengths = np.concatenate([np.diff(part.offsets) for part in parts])
    return Jagged(join_arrays([part.trimmed().values for part in parts]), offsets_of(lengths), first.text)


def layout(column: Column) -> tuple[Any, ...]:
    """Loaded columns with equal layouts can share one array."""
    if isinstance(column, Dense):
        return Dense, column.array.shape[1:], column.array.dtype, column.device
    if isinstance(column, Jagged):
        return Jagged, column.values.shape[1:], column.values.dtype, column.device, column.text
    return Objects, column.device


def join_arrays(arrays: Sequence[Array]) -> Array:
    first = arrays[0]
    device = get_device(device_of(first))
    if device.name != HOST:
        with device.active():
            return array_module(first).concatenate(arrays)
    return np.concatenate(arrays, out=device.empty((sum(map(len, arrays)), *first.shape[1:]), first.dtype))
