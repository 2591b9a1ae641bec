"""The columns of a saved dataset. `resolve` verifies the rows asked for, then points at where they are."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np

from gpupipe.core.columns import Column, Dense, Jagged, Objects
from gpupipe.core.errors import DataLossError
from gpupipe.core.ids import Ids, as_array
from gpupipe.core.ragged import offsets_of
from gpupipe.core.spec import TensorSpec
from gpupipe.devices.cpu.copies import pad_into
from gpupipe.storage.blocks.buffers import Buffer, PagedBuffer, WholeBuffer
from gpupipe.storage.datasets.column_writer import row_size, unit_size
from gpupipe.storage.forms import decode_value, spec_from_json
from gpupipe.storage.manifest import distrusting

_OFFSET = TensorSpec((), np.int64)
_OBJECT_BYTES = 64


def _is_run(ids: Ids) -> bool:
    return isinstance(ids, range) and (ids.step == 1 or len(ids) == 1) and len(ids) > 0


class _Stored(Column):
    def __init__(self, rows: int, spec: TensorSpec | None, row_bytes: float) -> None:
        self._rows, self._spec, self._row_bytes = rows, spec, row_bytes

    def __len__(self) -> int:
        return self._rows

    @property
    def spec(self) -> TensorSpec | None:
        return self._spec

    @property
    def row_bytes(self) -> float:
        return self._row_bytes


class StoredDense(_Stored):
    def __init__(self, values: Buffer, rows: int, spec: TensorSpec) -> None:
        self._values, self._size, self._like = values, row_size(spec), spec
        if spec.is_text or values.blocks.size != rows * self._size:
            raise ValueError(f"{values.blocks.file.name} does not hold {rows} rows of {spec}")
        super().__init__(rows, spec, self._size)
        self._whole = self._typed(values.array, rows) if isinstance(values, WholeBuffer) else None

    def _typed(self, data: np.ndarray, rows: int) -> Dense:
        return Dense(data.view(self._like.dtype).reshape(rows, *(self._like.shape or ())))

    def resolve(self, ids: Ids) -> tuple[Dense, Ids]:
        values, size = self._values, self._size
        if _is_run(ids):
            first = int(ids[0])  # type: ignore[index, arg-type]
            return self._typed(values.span(first * size, (first + len(ids)) * size), len(ids)), range(len(ids))
        if isinstance(values, PagedBuffer):
            data, _, places = values.pack(as_array(ids) * size, np.full(len(ids), size))
            return self._typed(data, len(ids)), places
        assert self._whole is not None
        if not values.complete():
            ids = as_array(ids)
            values.touch(values.blocks.covering(ids * size, np.full(len(ids), size)))
        return self._whole, ids

    def at(self, ids: Ids) -> np.ndarray:
        column, places = self.resolve(ids)
        return column.array[as_array(places)]


class _Spans:
    """Rows of bytes, whose offsets count in `unit`s. Offsets are checked each time, because kernels trust them."""

    def __init__(self, values: Buffer, offsets: Buffer, rows: int, unit: int) -> None:
        self.values, self._unit = values, unit
        self._offset_buffer, self._offsets = offsets, StoredDense(offsets, rows + 1, _OFFSET)
        if values.blocks.size % unit:
            raise ValueError(f"{values.blocks.file.name} does not hold whole rows")

    def _check(self, starts: np.ndarray, stops: np.ndarray) -> None:
        if ((starts < 0) | (stops < starts) | (stops > self.values.blocks.size // self._unit)).any():
            raise DataLossError(f"{self._offset_buffer.blocks.file.name} is damaged: an offset is out of order")

    def resolve(self, ids: Ids) -> tuple[np.ndarray, np.ndarray, Ids]:
        """Bytes, offsets into them, and which of those rows are the ones asked for."""
        values, unit = self.values, self._unit
        if isinstance(ids, range) and _is_run(ids):
            offsets = self._offsets.at(range(ids[0], ids[-1] + 2))
            self._check(offsets[:-1], offsets[1:])
            return values.span(int(offsets[0]) * unit, int(offsets[-1]) * unit), offsets - offsets[0], range(len(ids))
        ids = as_array(ids)
        starts, stops = self._offsets.at(np.concatenate([ids, ids + 1])).reshape(2, -1)
        self._check(starts, stops)
        if isinstance(values, PagedBuffer):
            data, offsets, places = values.pack(starts * unit, (stops - starts) * unit)
            return data, offsets // unit, places
        if not values.complete():
            values.touch(values.blocks.covering(starts * unit, (stops - starts) * unit))
        if isinstance(self._offset_buffer, WholeBuffer):
            return values.array, self._offset_buffer.array.view(np.int64), ids
        data, offsets = _copy_spans(values.array, starts * unit, (stops - starts) * unit)
        return data, offsets // unit, range(len(ids))

    def rows(self, ids: Ids) -> list[np.ndarray]:
        data, offsets, places = self.resolve(ids)
        starts, lengths = Jagged(data, offsets).spans(places)
        spans = zip((starts * self._unit).tolist(), (lengths * self._unit).tolist(), strict=True)
        return [data[start : start + length] for start, length in spans]


def _copy_spans(data: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    offsets = offsets_of(lengths)
    out = np.empty(offsets[-1], np.uint8)
    pad_into(out, data, starts, lengths, offsets, None)
    return out, offsets


class StoredJagged(_Stored):
    def __init__(self, spans: _Spans, rows: int, usual: TensorSpec) -> None:
        self._spans, self._usual, self._tail = spans, usual, (usual.shape or ())[1:]
        if bool(usual.shape) == usual.is_text or 0 in self._tail:
            raise ValueError(f"rows like {usual} cannot vary in length")
        spec = usual if usual.is_text else TensorSpec((None, *self._tail), usual.dtype)
        super().__init__(rows, spec, 8 + spans.values.blocks.size / (rows or 1))

    def resolve(self, ids: Ids) -> tuple[Column, Ids]:
        data, offsets, places = self._spans.resolve(ids)
        if self._usual.is_text:
            return Jagged(data, offsets, text=True), places
        return Jagged(data.view(self._usual.dtype).reshape(-1, *self._tail), offsets), places


class StoredMixed(_Stored):
    """Rows that each may have a form of their own."""

    def __init__(self, values: _Spans, forms: _Spans, rows: int, usual: TensorSpec, spec: TensorSpec | None) -> None:
        self._values, self._forms, self._usual = values, forms, usual
        self._text = spec is not None and spec.is_text
        static = spec if spec is not None and spec.is_static else None
        super().__init__(rows, static, _OBJECT_BYTES + values.values.blocks.size / (rows or 1))

    @property
    def host_only(self) -> bool:
        return self._text

    def resolve(self, ids: Ids) -> tuple[Column, Ids]:
        pairs = zip(self._forms.rows(ids), self._values.rows(ids), strict=True)
        with distrusting(self._forms.values.blocks.file.name):
            values = [self._decode(form, data) for form, data in pairs]
            if self._spec is None:
                return Objects(values), range(len(values))
            shape: Any = self._spec.shape
            array = np.array(values, object if self._text else self._spec.dtype).reshape(len(values), *shape)
        return Dense(array), range(len(values))

    def _decode(self, form: np.ndarray, data: np.ndarray) -> Any:
        usual: Any = self._usual
        if len(form):
            value = decode_value(json.loads(form.tobytes()), data)
        elif usual.is_text:
            value = data.tobytes()
        else:
            value = data.view(usual.dtype).reshape(
                usual.shape if len(data) == row_size(usual) else (-1, *usual.shape[1:])
            )
        return value[()] if isinstance(value, np.ndarray) else value


class Reordered(_Stored):
    """Some rows of a stored column, in another order."""

    def __init__(self, base: Column, rows: int, locate: Callable[[np.ndarray], np.ndarray]) -> None:
        super().__init__(rows, base.spec, base.row_bytes)
        self._base, self._locate = base, locate

    @property
    def host_only(self) -> bool:
        return self._base.host_only

    def resolve(self, ids: Ids) -> tuple[Column, Ids]:
        return self._base.resolve(self._locate(as_array(ids)))


def stored_column(entry: dict[str, Any], buffers: dict[str, Buffer], rows: int) -> Column:
    usual = spec_from_json(entry["usual"])
    if type(usual) is not TensorSpec or not usual.is_static:
        raise ValueError("a column's usual row has no shape")
    if entry.keys() != {"layout", "usual", "spec", *buffers}:
        raise ValueError("a column's files do not fit its layout")
    if entry["layout"] == "dense":
        return StoredDense(buffers["values"], rows, usual)
    values = _Spans(buffers["values"], buffers["offsets"], rows, unit_size(usual))
    if entry["layout"] == "jagged":
        return StoredJagged(values, rows, usual)
    forms = _Spans(buffers["forms"], buffers["form_offsets"], rows, 1)
    return StoredMixed(values, forms, rows, usual, spec_from_json(entry["spec"]))
