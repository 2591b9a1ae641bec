"""Writing one component. Values go end to end whatever their shapes, so a layout widens without a rewrite."""

import json
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gpupipe.core.columns import Column, Dense, Jagged
from gpupipe.core.errors import SpecError
from gpupipe.core.spec import TEXT, TensorSpec, common_spec
from gpupipe.storage.blocks.buffer_file import BufferWriter
from gpupipe.storage.forms import (
    byte_pieces,
    dtype_to_json,
    encode_value,
    form_spec,
    join_texts,
    spec_from_json,
    spec_to_json,
)

# The buffers of each layout: rows of one shape; rows that differ along the first axis, or texts; anything.
LAYOUTS = {
    "dense": ("values",),
    "jagged": ("values", "offsets"),
    "mixed": ("values", "offsets", "forms", "form_offsets"),
}
_BACKFILL_ROWS = 1 << 20


def row_size(usual: TensorSpec) -> int:
    return math.prod(usual.shape or ()) * usual.dtype.itemsize  # type: ignore[arg-type]


def unit_size(usual: TensorSpec) -> int:
    """The bytes that offsets count in: one step along a usual row's first axis."""
    return math.prod((usual.shape or ())[1:]) * usual.dtype.itemsize or 1  # type: ignore[arg-type]


class ColumnWriter:
    def __init__(self, new_buffer: Callable[[str, int], BufferWriter]) -> None:
        self._new_buffer = new_buffer
        self._buffers: dict[str, BufferWriter] = {}
        # The first row's shape and dtype. A row that is like it, but for its length, needs no form of its own.
        self._usual = TensorSpec((), TEXT)
        # What all rows have in common; None if not even a dtype.
        self.spec: TensorSpec | None = None
        self._rows = 0

    def append(self, column: Column) -> None:
        """`column` is loaded, on any device."""
        if isinstance(column, Dense) and column.array.dtype.hasobject and column.array.ndim == 1:
            column = Jagged(*join_texts(column.array.tolist()), text=True)
        if isinstance(column, Dense) and not column.array.dtype.hasobject:
            shape = column.array.shape[1:]
            lengths = np.broadcast_to(shape[0] if shape else 1, len(column))
            written = self._append_usual(column.array, lengths, column.spec, column.spec)
        elif isinstance(column, Jagged) and not column.values.dtype.hasobject:
            column, lengths = column.trimmed(), np.diff(column.offsets)
            first = (
                column.spec if column.text else TensorSpec((lengths[0], *column.values.shape[1:]), column.spec.dtype)
            )
            written = self._append_usual(
                column.values, lengths, first, first if (lengths == lengths[0]).all() else column.spec
            )
        else:
            written = False
        if not written:
            for value in column.values_by_row():
                self._append_one(value)

    def _append_usual(self, values: Any, lengths: np.ndarray, first: TensorSpec, spec: TensorSpec) -> bool:
        """Append rows that lie end to end in `values`, unless they need forms of their own."""
        if not self._buffers:
            self._start(first)
        ours, theirs = self._usual.shape or (), spec.shape or ()
        if spec != self._usual or spec.is_text:
            alike = spec.dtype == self._usual.dtype and len(ours) == len(theirs) and ours[1:] == theirs[1:]
            if not alike or 0 in ours[1:]:
                return False
            self._widen("jagged")
        self._record(values.nbytes and lengths, len(lengths), spec)
        for piece in byte_pieces(values):
            self._buffers["values"].append(piece)
        return True

    def _append_one(self, value: Any) -> None:
        form, parts = encode_value(value)
        spec = form_spec(form)
        if type(spec) is TensorSpec and not (spec.is_text and spec.shape):
            length = len(value) if spec.shape or spec.is_text else 1
            if self._append_usual(parts[0], np.array([length]), spec, spec):
                return
        if not self._buffers:
            self._start(TensorSpec((), TEXT))
        self._widen("mixed")
        size, unit = sum(part.nbytes for part in parts), unit_size(self._usual)
        self._buffers["forms"].append(np.frombuffer(json.dumps({**form, "length": size}).encode(), np.uint8))
        self._record(-(-size // unit), 1, spec)
        for part in (*parts, np.zeros(-size % unit, np.uint8)):
            for piece in byte_pieces(part):
                self._buffers["values"].append(piece)

    def _start(self, usual: TensorSpec) -> None:
        dtype_to_json(usual.dtype)  # refuses one that cannot be stored
        self._usual = usual
        self._buffers["values"] = self._new_buffer("values", row_size(usual))

    def _record(self, units: Any, rows: int, spec: TensorSpec) -> None:
        """Count rows of these lengths, whose forms have been written and whose values have not."""
        if offsets := self._buffers.get("offsets"):
            start = self._buffers["values"].size // unit_size(self._usual)
            offsets.append(np.cumsum(np.broadcast_to(units, rows), dtype=np.int64) + start)
        if offsets := self._buffers.get("form_offsets"):
            offsets.append(np.full(rows, self._buffers["forms"].size, np.int64))
        if not self._rows:
            self.spec = spec
        elif self.spec is not None and self.spec != spec:
            try:
                self.spec = common_spec("save", self.spec, spec)
            except SpecError:
                self.spec = None
        self._rows += rows

    def _widen(self, layout: str) -> None:
        for role in LAYOUTS[layout]:
            if role in self._buffers:
                continue
            buffer = self._buffers[role] = self._new_buffer(role, 1)
            step = row_size(self._usual) // unit_size(self._usual) if role == "offsets" else 0
            for start in range(0, 0 if role == "forms" else self._rows + 1, _BACKFILL_ROWS):
                buffer.append(np.arange(start, min(start + _BACKFILL_ROWS, self._rows + 1)) * step)

    def _describe(self, buffers: dict[str, Any]) -> dict[str, Any]:
        layout = next(name for name, roles in LAYOUTS.items() if len(roles) == len(buffers))
        return {"layout": layout, "usual": spec_to_json(self._usual), "spec": spec_to_json(self.spec), **buffers}

    def finish(self) -> dict[str, Any]:
        """Complete the files, and return the column's entry for the manifest."""
        offsets = "int64", (self._rows + 1,)
        views: dict[str, Any] = {"offsets": offsets, "form_offsets": offsets}
        if "offsets" not in self._buffers:
            views["values"] = self._usual.dtype.name, (self._rows, *(self._usual.shape or ()))
        return self._describe({role: buffer.finish(*views.get(role, ())) for role, buffer in self._buffers.items()})

    def progress(self) -> dict[str, Any]:
        return self._describe({role: buffer.progress() for role, buffer in self._buffers.items()})

    def resume(self, progress: dict[str, Any], rows: int) -> None:
        self._usual = spec_from_json(progress["usual"]) or self._usual
        self.spec, self._rows = spec_from_json(progress["spec"]), rows
        for role in LAYOUTS[progress["layout"]]:
            self._buffers[role] = self._new_buffer(role, 1)
            self._buffers[role].resume(progress[role])
