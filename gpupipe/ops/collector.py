"""From the values that a user's function returns, one at a time, to chunks."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import HOST, array_module, device_of, is_device_array
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects, as_rows
from gpupipe.core.errors import SpecError, with_position
from gpupipe.core.nest import Structure
from gpupipe.core.ragged import Ragged, offsets_of
from gpupipe.core.text import text_array
from gpupipe.core.values import as_value, owned
from gpupipe.devices.registry import get_device

_IMMUTABLE = frozenset({float, bool, bytes, *(np.dtype(code).type for code in "?bhilqBHILQefdFD")})
_INT64 = range(-(1 << 63), 1 << 63)
_shape, _dtype = attrgetter("shape"), attrgetter("dtype")


class Collector:
    """Values are copied as they come, because a function may refill and return one array."""

    def __init__(self, operation: str, device: str = HOST) -> None:
        self._operation = operation
        self._device = device
        self._structure: Structure = None

    def collect(self, pull: Callable[[], Any], positions: Sequence[int]) -> list[Chunk]:
        """Call `pull` once for each position. Where it raises, the error takes the element's place."""
        chunks: list[Chunk] = []
        leaves: list[Any] = []
        rows = 0
        for position in positions:
            try:
                leaves += self.flatten(pull())
                rows += 1
            except Exception as error:
                chunks += self.chunks(leaves, rows)
                chunks.append(Chunk.failure(with_position(error, self._operation, position)))
                leaves, rows = [], 0
        return chunks + self.chunks(leaves, rows)

    def flatten(self, value: Any) -> list[Any]:
        """The leaves of one element, checked and safe from later writes."""
        try:
            leaves = self._structure.flatten_up_to(value)
        except (AttributeError, ValueError):
            leaves = self._flatten_unusual(value)
        for index, leaf in enumerate(leaves):
            kind = type(leaf)
            if kind is np.ndarray and leaf.ndim and leaf.dtype.char in "fdlqihbBe?":
                leaves[index] = leaf.copy()
            elif kind not in _IMMUTABLE and not (kind is int and leaf in _INT64):
                leaves[index] = self._convert(leaf, index, value)
        return leaves

    def _flatten_unusual(self, value: Any) -> list[Any]:
        leaves, structure = nest.flatten(nest.plain(value))
        if structure.num_nodes == 1 and not leaves and value is None:
            raise SpecError(f"{self._operation}: the function returned None; it must return the new element")
        if self._structure is None:
            self._structure = structure
        elif structure != self._structure:
            raise self._structure_error(value)
        return leaves

    def _structure_error(self, value: Any) -> SpecError:
        expected, found = nest.outline(self._structure), nest.outline(nest.flatten(value)[1])
        return SpecError(f"{self._operation}: expected the structure of earlier elements, {expected}, found {found}")

    def _convert(self, leaf: Any, index: int, value: Any) -> Any:
        if leaf is None or isinstance(leaf, tuple | dict):
            raise self._structure_error(value)
        try:
            if isinstance(leaf, list) and leaf and any(map(_is_array, (leaf[0], leaf[-1]))):
                raise SpecError("a list of arrays is ambiguous; return a tuple for components, or np.stack them")
            return owned(as_value(leaf))
        except SpecError as error:
            raise SpecError(f"{self._operation}: {nest.labels(self._structure)[index]}: {error}") from None

    def chunks(self, leaves: list[Any], rows: int) -> list[Chunk]:
        """The chunk, if any, of `rows` elements whose leaves are end to end in `leaves`."""
        if not rows:
            return []
        width = self._structure.num_leaves
        columns = [column_of(leaves[index::width]) for index in range(width)]
        if self._device != HOST:
            device, labels = get_device(self._device), nest.labels(self._structure)
            columns = [device.admit(column, label, False) for column, label in zip(columns, labels, strict=True)]
        return [Chunk(self._structure, columns, rows)]


def _is_array(value: Any) -> bool:
    return isinstance(value, np.ndarray) or is_device_array(value)


def column_of(values: list[Any]) -> Column:
    """The tightest column that keeps each value's shape and dtype. It may share memory with a lone value."""
    kinds = set(map(type, values))
    first = values[0]
    if len(kinds) == 1:
        if isinstance(first, bytes):
            return Dense(text_array(values))
        if type(first) in _IMMUTABLE or type(first) is int:
            return Dense(np.array(values, type(first)))
        if isinstance(first, np.ndarray | np.generic) or is_device_array(first):
            column = _stacked(values)
            if column is not None:
                return column
    if kinds & {int, float, bool}:
        return column_of([np.array(value)[()] if type(value) in (int, float, bool) else value for value in values])
    devices = {device_of(value.values if isinstance(value, Ragged) else value) for value in values}
    if len(devices) == 1:
        return Objects(values, devices.pop())
    device = get_device(max(devices - {HOST}))
    return as_rows(Objects([device.asarray(value) for value in values], device.name))


def _stacked(arrays: list[Any]) -> Column | None:
    first = arrays[0]
    if len(arrays) == 1 and first.dtype.isnative:
        return Dense(first[None])
    if len(set(map(_dtype, arrays))) > 1:
        return None
    xp = array_module(first)
    shapes = set(map(_shape, arrays))
    if len(shapes) == 1:
        return Dense(np.array(arrays, first.dtype.newbyteorder("=")) if xp is np else xp.stack(arrays))
    if () not in shapes and len({shape[1:] for shape in shapes}) == 1:
        return Jagged(xp.concatenate(arrays), offsets_of(list(map(len, arrays))))
    return None
