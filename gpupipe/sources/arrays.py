"""`from_tensor_slices`, `from_tensors` and `from_list`."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import to_host
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects
from gpupipe.core.errors import SpecError
from gpupipe.core.node import data
from gpupipe.core.ragged import Ragged
from gpupipe.core.values import NestedDataset, as_value, owned
from gpupipe.devices.loading import load_column
from gpupipe.ops.slots import column_of
from gpupipe.sources import tabular
from gpupipe.sources.table import Table


class TensorSlice(Table):
    tensors: Any = data()

    @property
    def label(self) -> str:
        return "from_tensor_slices"

    def build_table(self) -> Chunk:
        leaves, structure = nest.flatten(nest.map_leaves(tabular.convert, nest.plain(self.tensors)))
        if not leaves:
            raise SpecError("from_tensor_slices needs at least one array")
        try:
            columns = [_sliced(leaf) for leaf in leaves]
        except SpecError:
            columns = [
                _labelled(self.label, *pair, _sliced) for pair in zip(nest.labels(structure), leaves, strict=True)
            ]
        if len(set(map(len, columns))) > 1:
            lengths = zip(nest.labels(structure), map(len, columns), strict=True)
            raise SpecError(
                "from_tensor_slices: every component must have the same length along its first axis, but "
                + ", ".join(f"{label} has {length}" for label, length in lengths)
                + "; trim them to one length"
            )
        return Chunk(structure, columns, len(columns[0]))


class Tensor(Table):
    tensors: Any = data()

    @property
    def label(self) -> str:
        return "from_tensors"

    def build_table(self) -> Chunk:
        return _table_of(self.label, [self.tensors])


class List(Table):
    elements: list[Any] = data()

    @property
    def label(self) -> str:
        return "from_list"

    def build_table(self) -> Chunk:
        if not self.elements:
            raise SpecError("from_list needs at least one element, to know what the elements are like")
        return _table_of(self.label, self.elements)


def _labelled(operation: str, label: str, leaf: Any, build: Any) -> Column:
    try:
        return build(leaf)
    except SpecError as error:
        raise SpecError(f"{operation}: {label}: {error}") from None


def _sliced(leaf: Any) -> Column:
    if isinstance(leaf, Column):
        return leaf
    if isinstance(leaf, list) and leaf and isinstance(leaf[0], NestedDataset):
        return Objects(list(leaf))
    value = as_value(leaf)
    if isinstance(value, Ragged):
        return Jagged(value.values, np.ascontiguousarray(to_host(value.offsets), np.int64))
    if not getattr(value, "ndim", 0):
        raise SpecError("a scalar has no axis to slice along; use from_tensors, or put it in a list")
    return Dense(value)


def _table_of(operation: str, elements: Iterable[Any]) -> Chunk:
    structure = None
    rows = []
    for index, element in enumerate(elements):
        if structure is None or (isinstance(element, Mapping) and not isinstance(element, dict)):
            element = nest.plain(element)
        leaves, found = nest.flatten(element)
        if structure is None:
            structure = found
        elif found != structure:
            expected = nest.outline(structure)
            raise SpecError(f"{operation}: element {index} is {nest.outline(found)}, but the first is {expected}")
        rows.append(leaves)
    assert structure is not None
    by_component = zip(nest.labels(structure), zip(*rows, strict=True), strict=True)
    return Chunk(structure, [_labelled(operation, *pair, _listed) for pair in by_component], len(rows))


def _listed(leaves: Any) -> Column:
    """One column with one dtype, as a list of these values would have in NumPy."""
    if set(map(type, leaves)) <= {int, float, bool}:
        return Dense(as_value(list(leaves)))
    values = list(map(as_value, leaves))
    arrays = [value for value in values if hasattr(value, "ndim")]
    texts = sum(isinstance(value, bytes) or getattr(value, "dtype", None) == "O" for value in values)
    # An empty list arrives as float64, and has no say.
    dtypes = {array.dtype for array in arrays if array.size} or {array.dtype for array in arrays}
    if texts and any(dtype != "O" for dtype in dtypes):
        raise SpecError("it is text in some elements and numbers in others")
    if len(arrays) == len(values):
        dtype = np.result_type(*dtypes)
        values = [array.astype(dtype, copy=False) for array in arrays]
    if len(values) == len(arrays) == 1 and arrays[0].ndim:
        return Dense(values[0][None])
    return load_column(column_of([owned(value) if getattr(value, "ndim", None) == 0 else value for value in values]))
