"""`padded_batch`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects, Rows, as_rows
from gpupipe.core.errors import SpecError
from gpupipe.core.nest import Structure
from gpupipe.core.ragged import offsets_of
from gpupipe.core.spec import Shape, TensorSpec, as_shape
from gpupipe.core.text import encode
from gpupipe.core.values import common_dtype
from gpupipe.devices.loading import bound_for, load_in_place
from gpupipe.devices.registry import get_device
from gpupipe.ops.batch import Batch, check_arrays


class PaddedBatch(Batch):
    padded_shapes: Any = None
    padding_values: Any = None

    def infer_spec(self, *input_specs: Any) -> Any:
        specs, structure = nest.flatten(input_specs[0])
        padded = []
        for spec, (label, target, fill) in zip(specs, self._settings(structure), strict=True):
            self._batched_spec(spec)
            fill_value(fill, spec.dtype, label)
            if target is not None and spec.shape is not None:
                _padded_shape([tuple(size or 0 for size in spec.shape)], target, label)
            padded.append(TensorSpec(spec.shape if target is None else target, spec.dtype).batched(self.leading_size))
        return structure.unflatten(padded)

    def _settings(self, structure: Structure) -> list[tuple[str, Shape, Any]]:
        shapes = map(as_shape, per_component(structure, self.padded_shapes, "padded_shapes"))
        fills = per_component(structure, self.padding_values, "padding_values")
        return list(zip(nest.labels(structure), shapes, fills, strict=True))

    def join_columns(self, chunk: Chunk, size: int) -> list[Column]:
        columns = []
        for column, (label, target, fill) in zip(chunk.columns, self._settings(chunk.structure), strict=True):
            spec = column.spec
            if spec is not None and spec.is_static and spec.allows(target):
                columns.append(column.grouped(size))
            elif spec is not None and not spec.is_static and spec.allows(target):
                width = None if target is None else target[0]
                columns.append(_pad_jagged(as_rows(column), size, width, fill_value(fill, spec.dtype, label), label))
            else:
                columns.append(_pad_any(column, size, target, fill, label))
        return columns


def per_component(structure: Structure, setting: Any, name: str) -> list[Any]:
    """One value for all components, or a nest like the elements."""
    if structure == nest.LEAF or not isinstance(setting, tuple | dict):
        return [setting] * structure.num_leaves
    try:
        return structure.flatten_up_to(setting)
    except ValueError:
        raise SpecError(f"{name} must be nested as the elements are, {nest.outline(structure)}: {setting}") from None


def fill_value(fill: Any, dtype: np.dtype, label: str) -> Any:
    if dtype.kind in "SO":
        if not isinstance(fill, str | bytes | None):
            raise SpecError(f"the padding value of {label} must be text, not {fill!r}")
        return encode(fill or b"")
    if fill is None:
        return np.zeros((), dtype)[()]
    given = np.asarray(fill)
    if given.ndim == 0 and given.dtype.kind not in "SUO":
        with np.errstate(invalid="ignore"):
            value = given.astype(dtype)[()]
        if dtype.kind not in "biu" or value.item() == given.item():
            return value
    raise SpecError(f"the padding value {fill!r} does not fit {label}, which is {dtype}")


def _pad_jagged(rows: Rows, size: int, width: int | None, fill: Any, label: str) -> Column:
    source, ids = rows.base.resolve(rows.ids)
    if not isinstance(source, Jagged):
        return _pad_any(rows, size, None if width is None else (width, *rows.spec.shape[1:]), fill, label)  # type: ignore
    starts, lengths = source.spans(ids)
    widths = lengths.reshape(-1, size).max(axis=1)
    if width is not None:
        _padded_shape([(int(widths.max()),)], (width,), label)
        widths[:] = width
    offsets = offsets_of(widths.repeat(size))
    values = get_device(rows.device).pad(source, starts, lengths, offsets, fill)
    tail = values.shape[1:]
    if (widths == widths[0]).all():
        return Dense(values.reshape(len(widths), size, int(widths[0]), *tail))
    spans = zip(offsets[::size].tolist(), widths.tolist(), strict=False)
    return Objects([values[at : at + size * wide].reshape(size, wide, *tail) for at, wide in spans], rows.device)


def _padded_shape(shapes: Sequence[tuple[int, ...]], target: Shape, label: str) -> tuple[int, ...]:
    ranks = {len(shape) for shape in (*shapes, *([] if target is None else [target]))}
    if len(ranks) > 1:
        raise SpecError(f"cannot pad {label}: its elements and padded_shapes must have one rank, not {sorted(ranks)}")
    largest = tuple(map(max, zip(*shapes, strict=True)))
    if target is None:
        return largest
    if any(limit is not None and size > limit for size, limit in zip(largest, target, strict=True)):
        raise SpecError(
            f"cannot pad {label} of shape {largest} to {target}; make padded_shapes larger or truncate it in map"
        )
    return tuple(size if limit is None else limit for size, limit in zip(largest, target, strict=True))


def _pad_any(column: Column, size: int, target: Shape, fill: Any, label: str) -> Column:
    """Rows that vary along any axis, one copy a row."""
    loaded = load_in_place(column)
    device = get_device(loaded.device)
    items = [np.array(item, object) if isinstance(item, bytes) else item for item in loaded.values_by_row()]
    batches = []
    with device.active():
        for start in range(0, len(items), size):
            rows = items[start : start + size]
            check_arrays(rows, label)
            dtype = common_dtype(rows)
            batch = device.empty((size, *_padded_shape([row.shape for row in rows], target, label)), dtype)
            batch.fill(fill_value(fill, dtype, label))
            for index, row in enumerate(rows):
                batch[(index, *map(slice, row.shape), ...)] = row
            batches.append(batch)
    return bound_for(Objects(batches, loaded.device), column.device)
