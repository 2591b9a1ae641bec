"""From Arrow arrays to columns, without a copy where the layouts agree. Nobody may write to the results."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects
from gpupipe.core.errors import SpecError
from gpupipe.core.ragged import Ragged, offsets_of
from gpupipe.core.spec import RaggedSpec, TensorSpec, list_spec
from gpupipe.core.text import encode, text_array
from gpupipe.devices.joining import concatenate

_TEXT_TYPES = (pa.string(), pa.binary(), pa.large_string(), pa.large_binary(), pa.string_view(), pa.binary_view())
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.ListViewType, pa.LargeListViewType)


class Fill(NamedTuple):
    """What replaces nulls. One that is not `named` for its column is passed over where it does not fit."""

    value: Any = None
    named: bool = False

    def of_fields(self, names: list[str], label: str) -> "list[Fill]":
        if not isinstance(self.value, Mapping):
            return [Fill(self.value)] * len(names)
        if unknown := [name for name in self.value if name not in names]:
            raise SpecError(f"fill_nulls names {unknown[0]!r}, which is not in {label}: {names}")
        return [Fill(self.value.get(name), named=True) for name in names]

    def unfit(self, label: str, kind: Any) -> None:
        if self.named and self.value is not None:
            raise SpecError(f"fill_nulls gives {self.value!r} for {label}, which holds {kind}")


class Converted(NamedTuple):
    columns: Any  # a nest
    # For each label, the rows that hold a null that was not filled. Their values mean nothing.
    nulls: dict[str, np.ndarray]


class _RaggedRows(Objects):
    """Lists of lists: a `Ragged` for each row."""

    def __init__(self, items: list[Any], row_spec: TensorSpec) -> None:
        super().__init__(items)
        self.row_spec = row_spec


def spec_of_column(column: Column) -> Any:
    if isinstance(column, Jagged) and not column.text:
        return list_spec(column.values.dtype, column.values.shape[1:])
    return column.row_spec if isinstance(column, _RaggedRows) else column.spec


def whole_column(array: Any, label: str) -> Any:
    """The nest of columns for an array that may be in chunks, and must have no nulls."""
    pieces = [piece for piece in getattr(array, "chunks", [array]) if len(piece)] or [pa.nulls(0, array.type)]
    chunks, rows = [], 0
    for piece in pieces:
        columns, nulls = convert(piece, label, Fill())
        for where, mask in nulls.items():
            raise SpecError(f"{where} has a null in row {rows + mask.argmax()}; fill or drop the nulls first")
        chunks.append(Chunk.of(columns, len(piece)))
        rows += len(piece)
    return concatenate(chunks).nested


def convert_fields(names: list[str], arrays: list[Any], fill: Fill, parent: str | None = None) -> Converted:
    """The columns of a table, or the fields of the struct `parent`, as a dict."""
    columns = {}
    nulls: dict[str, np.ndarray] = {}
    for name, array, its_fill in zip(names, arrays, fill.of_fields(names, parent or "the columns read"), strict=True):
        columns[name], its_nulls = convert(array, f"{parent}[{name!r}]" if parent else f"column {name!r}", its_fill)
        nulls |= its_nulls
    return Converted(columns, nulls)


def convert(array: Any, label: str, fill: Fill) -> Converted:
    kind = array.type
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensors(array, label, fill)
    if isinstance(kind, pa.BaseExtensionType):
        return convert(array.storage, label, fill)
    if types.is_dictionary(kind):
        return convert(array.dictionary_decode(), label, fill)
    if types.is_struct(kind):
        return convert_fields([field.name for field in kind], array.flatten(), fill, label)
    if types.is_map(kind):
        return convert(
            array.cast(pa.list_(pa.struct([("key", kind.key_type), ("value", kind.item_type)]))), label, fill
        )
    if types.is_fixed_size_list(kind):
        return _fixed_lists(array, label, fill)
    if isinstance(kind, _LIST_TYPES):
        return _lists(array, label, fill)
    if kind in _TEXT_TYPES or types.is_fixed_size_binary(kind):
        return _texts(array, label, fill)
    return _filled(_numbers(array, label), array, label, fill)


def _null_rows(array: Any, label: str) -> dict[str, np.ndarray]:
    return {label: array.is_null().to_numpy(zero_copy_only=False)} if array.null_count else {}


def _buffer(array: Any, index: int, dtype: Any, count: int) -> np.ndarray:
    dtype = np.dtype(dtype)
    return np.frombuffer(array.buffers()[index], dtype, count, array.offset * dtype.itemsize)


def _numbers(array: Any, label: str) -> np.ndarray:
    kind = array.type
    if types.is_boolean(kind):
        return (array.fill_null(False) if array.null_count else array).to_numpy(zero_copy_only=False)
    if types.is_integer(kind) or types.is_floating(kind):
        # From the buffer, because `to_numpy` makes floats of integers that have nulls.
        dtype = f"{'f' if types.is_floating(kind) else 'i' if types.is_signed_integer(kind) else 'u'}{kind.byte_width}"
        return _buffer(array, 1, dtype, len(array)) if len(array) else np.empty(0, dtype)
    if types.is_time(kind):
        return _numbers(array.view(f"int{kind.bit_width}"), label).astype(f"timedelta64[{kind.unit}]")
    if types.is_timestamp(kind) or types.is_date(kind) or types.is_duration(kind):
        return array.to_numpy(zero_copy_only=False)
    raise SpecError(f"{label} holds {kind}, which no NumPy dtype holds exactly; cast it, or leave it out")


def _filled(values: np.ndarray, array: Any, label: str, fill: Fill) -> Converted:
    nulls = _null_rows(array, label)
    filler = _exactly(fill.value, values.dtype, values.shape[1:])
    if filler is None:
        fill.unfit(label, array.type)
    elif nulls:
        values = values.copy()
        values[nulls.pop(label)] = filler
    return Converted(Dense(values), nulls)


def _exactly(value: Any, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray | None:
    """`value` as a row, or None if that would change it by more than a float's rounding."""
    if value is None:
        return None
    given = np.asarray(value)
    if dtype.kind not in "mM" and given.dtype.kind not in "biuf":
        return None
    try:
        with np.errstate(all="ignore"):
            row = np.broadcast_to(given.astype(dtype), shape)
    except (TypeError, ValueError):
        return None
    same = np.isinf(row) == np.isinf(given) if dtype.kind == "f" else dtype.kind in "mM" or row == given
    return row if np.all(same) else None


def _texts(array: Any, label: str, fill: Fill) -> Converted:
    array = array.cast(pa.large_binary())
    if not isinstance(fill.value, str | bytes):
        fill.unfit(label, "text")
    elif array.null_count:
        array = array.fill_null(encode(fill.value))
    offsets = _buffer(array, 1, np.int64, len(array) + 1) if len(array) else np.zeros(1, np.int64)
    values = np.frombuffer(array.buffers()[2] or b"", np.uint8)
    return Converted(Jagged(values, offsets, text=True), _null_rows(array, label))


def _lists(array: Any, label: str, fill: Fill) -> Converted:
    """A list as the fill replaces null lists. A scalar makes them empty, and replaces null items."""
    if whole := isinstance(fill.value, list | tuple | np.ndarray):
        try:
            array, fill = array.fill_null(pa.array([list(fill.value)]).cast(array.type)[0]), Fill()
        except pa.ArrowException:
            fill.unfit(label, array.type)
    offsets = offsets_of(array.value_lengths().fill_null(0).to_numpy())
    items, item_nulls = convert(array.flatten(), label, fill)
    nulls = _null_rows(array, label) if whole or fill.value is None else {}
    for where, mask in item_nulls.items():
        nulls[where] = nulls.get(where, False) | (np.diff(offsets_of(mask)[offsets]) > 0)
    return Converted(nest.map_leaves(lambda column: _split(column, offsets, label), items), nulls)


def _split(items: Column, offsets: np.ndarray, label: str) -> Column:
    if isinstance(items, Dense):
        return Jagged(items.array, offsets)
    if not isinstance(items, Jagged):
        raise SpecError(f"{label} has lists nested more than two deep; flatten it, or leave it out")
    if items.text:
        return Jagged(text_array(items.values_by_row()), offsets)
    rows = (items.slice(start, stop).trimmed() for start, stop in itertools.pairwise(offsets.tolist()))
    spec = RaggedSpec((None, None, *items.values.shape[1:]), items.values.dtype)
    return _RaggedRows([Ragged.unchecked(row.values, row.offsets) for row in rows], spec)


def _fixed_lists(array: Any, label: str, fill: Fill) -> Converted:
    size, rows = array.type.list_size, len(array)
    flat = array.values.slice(array.offset * size, rows * size)
    items, item_nulls = convert(flat, label, Fill() if np.ndim(fill.value) else fill)
    if not isinstance(items, Dense):
        return _lists(array.cast(pa.large_list(array.type.value_field)), label, fill)
    column, nulls = _filled(items.array.reshape(rows, size, *items.array.shape[1:]), array, label, fill)
    if item_nulls:
        present = array.is_valid().to_numpy(zero_copy_only=False)
        mask = nulls.get(label, False) | (item_nulls[label].reshape(rows, size).any(axis=1) & present)
        nulls = {label: mask} if mask.any() else {}
    return Converted(column, nulls)


def _tensors(array: Any, label: str, fill: Fill) -> Converted:
    column, nulls = convert(array.storage, label, fill)
    values = column.array.reshape(len(array), *array.type.shape)
    order = array.type.permutation or range(values.ndim - 1)
    return Converted(Dense(values.transpose(0, *(axis + 1 for axis in order))), nulls)
