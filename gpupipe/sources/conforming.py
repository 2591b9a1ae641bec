"""Holding a generator's elements to the signature that was declared for them."""

from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import array_module, to_host
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged
from gpupipe.core.errors import SpecError
from gpupipe.core.ragged import Ragged
from gpupipe.core.spec import DatasetSpec, RaggedSpec, TensorSpec
from gpupipe.core.values import NestedDataset, spec_of
from gpupipe.devices.loading import load_column
from gpupipe.ops.failures import isolating_failures
from gpupipe.ops.slots import column_of


class _MismatchError(Exception):
    """Its text, if any, says what a conversion would lose."""


class Signature:
    def __init__(self, operation: str, specs: Any) -> None:
        self._operation = operation
        self.specs, self.structure = nest.flatten(specs)
        self._layouts = [(spec.dtype, spec.shape) if type(spec) is TensorSpec else None for spec in self.specs]

    def conform(self, chunks: list[Chunk], position: int) -> list[Chunk]:
        """The elements in the declared dtypes, with a failure for each that does not fit."""
        conformed: list[Chunk] = []
        for chunk in chunks:
            layouts = []
            for column in chunk.columns:
                layouts.append(type(column) is Dense and (column.array.dtype, column.array.shape[1:]))
            if layouts == self._layouts or chunk.error:
                conformed.append(chunk)
            else:
                conformed += isolating_failures(self._converted, chunk, position, self._operation)
            position += chunk.rows
        return conformed

    def _converted(self, chunk: Chunk, position: int) -> list[Chunk]:
        columns: list[Column] = []
        try:
            for column, spec in zip(chunk.columns, self.specs, strict=True):
                columns.append(_conformed_column(column, spec))
        except _MismatchError as mismatch:
            # Only the error of a single element is ever seen.
            (value,) = load_column(chunk.columns[len(columns)].slice(0, 1)).values_by_row()
            found = "a dataset" if isinstance(value, NestedDataset) else spec_of(value)
            label = nest.labels(self.structure)[len(columns)]
            raise SpecError(f"{self._operation}: {label}: expected {spec}, found {found}{mismatch}") from None
        return [Chunk(chunk.structure, columns, chunk.rows)]


def _conformed_column(column: Column, spec: Any) -> Column:
    if type(spec) is TensorSpec:
        if type(column) is Dense:
            array = column.array
            if (shape := array.shape[1:]) != spec.shape and not spec.allows(shape):
                raise _MismatchError
            return column if array.dtype is spec.dtype else Dense(_cast(array, spec))
        if type(column) is Jagged and (not spec.shape or spec.shape[0] is None):
            if not spec.allows((None, *column.values.shape[1:])):
                raise _MismatchError
            column = column.trimmed()
            return Jagged(_cast(column.values, spec), column.offsets)
    return column_of([_conformed_value(value, spec) for value in load_column(column).values_by_row()])


def _conformed_value(value: Any, spec: Any) -> Any:
    if isinstance(spec, DatasetSpec) or isinstance(value, NestedDataset):
        fits = isinstance(spec, DatasetSpec) and isinstance(value, NestedDataset)
    elif isinstance(value, bytes):
        fits = spec.is_text and spec.allows(())
    elif isinstance(spec, RaggedSpec) == isinstance(value, Ragged) and spec.allows(value.shape):
        if isinstance(value, Ragged):
            return Ragged.unchecked(_cast(value.values, spec), value.offsets)
        return _cast(value, spec)
    else:
        fits = False
    if not fits:
        raise _MismatchError
    return value


def _cast(array: Any, spec: TensorSpec) -> Any:
    """`array` in the declared dtype. Only the rounding of floats may change a value."""
    have, want = array.dtype, np.dtype(object) if spec.is_text else spec.dtype
    if have == want:
        return array
    xp = array_module(array)
    if not array.size:
        return xp.empty(array.shape, want)
    if not (_is_number(have) and _is_number(want)):
        if have.kind == want.kind and have.kind in "mM":
            cast = array.astype(want)
            if np.array_equal(cast, array, equal_nan=True):
                return cast
        raise _MismatchError
    real = array.real if have.kind == "c" and want.kind != "c" else array
    with np.errstate(all="ignore"):
        cast = real.astype(want)
        if want.kind in "biu":
            # Comparing alone would let 2.0**63 pass for int64's largest value.
            lost = (cast != real) | (cast.astype(real.dtype) != real)
            if have.kind not in "biu" and want.kind != "b":
                lost |= real >= np.float64(np.iinfo(want.name).max + 1)
        elif xp.isfinite(cast).all() and real is array:
            return cast
        else:
            lost = xp.isfinite(real) & ~xp.isfinite(cast)
        if real is not array:
            lost |= array.imag != 0
    if lost.any():
        raise _MismatchError(f"; {np.ravel(to_host(array))[np.ravel(to_host(lost))][0]} does not fit {want}")
    return cast


def _is_number(dtype: np.dtype) -> bool:
    return dtype.kind in "biufc" or dtype.name == "bfloat16"
