"""Where the `Collector` keeps one component of the elements that it has seen.

A slot is made for the kind of value that came first. It gives the collector's loop a quick test for more
of that kind and a statement that stores one; when another kind comes, it gives way to a wider slot.
"""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np

from gpupipe.core.arrays import HOST, array_module, device_of, is_device_array
from gpupipe.core.columns import Column, Dense, Jagged, Objects, as_rows
from gpupipe.core.ragged import Ragged, offsets_of
from gpupipe.core.text import text_array
from gpupipe.devices.registry import CPU, get_device

NUMBERS = frozenset({float, bool, *(np.dtype(code).type for code in "?bhilqBHILQefdFD")})
INT64 = range(-(1 << 63), 1 << 63)
# Below this size, copying twice through `bytes` is quicker than one assignment to an array's row.
_SMALL_BYTES = 1024
_SAME_DTYPE = "type(v#) is ndarray and (v#.dtype is a# or v#.dtype == a#)"
_shape, _dtype = attrgetter("shape"), attrgetter("dtype")


class Slot(ABC):
    # Python source over the value `v#`, this slot's `a#`, `b#` and `keep#`, and `row`. `#` is the slot's number.
    test: ClassVar[str]
    store: ClassVar[str] = "keep#(v#)"

    def __init__(self, a: Any = None, b: Any = None) -> None:
        self.a, self.b = a, b
        self.items: list[Any] = []

    def operands(self, capacity: int) -> tuple[Any, Any, Any]:
        """`a`, `b` and `keep`, for a chunk of at most `capacity` rows."""
        return self.a, self.b, self.items.append

    def fits(self, value: Any) -> bool:
        return bool(_compiled(self.test)(value, self.a, self.b))

    def take(self, rows: int) -> Column:
        """Everything stored since the last time, which is `rows` values."""
        items, self.items = self.items, []
        return self._column(items, rows)

    @abstractmethod
    def _column(self, items: list[Any], rows: int) -> Column: ...

    def widened(self, value: Any, rows: int, convert: Callable[[Any], Any]) -> "Slot":
        """A slot that holds this one's `rows` values and that `value` fits too."""
        earlier = list(self.take(rows).values_by_row()) if rows else []
        if isinstance(self, _SmallArrays | _LargeArrays) and math.prod(self.b[1:]):
            uneven = _UnevenArrays(self.a, self.b[1:])
            if uneven.fits(value):
                uneven.items = [array.tobytes() for array in earlier]
                return uneven
        anything = Anything(convert)
        anything.items = earlier
        return anything


@functools.cache
def _compiled(test: str) -> Callable[..., Any]:
    return eval(f"lambda v, a, b: {test.replace('#', '')}", {"ndarray": np.ndarray})


class _Numbers(Slot):
    test = "type(v#) is a#"

    def _column(self, items: list[Any], rows: int) -> Column:
        return Dense(np.fromiter(items, self.a, rows))


class _Integers(_Numbers):
    # Python compares small integers fastest.
    test = f"type(v#) is a# and (0 <= v# < {(1 << 30) - 1} or {INT64.start} <= v# < {INT64.stop})"


class _SmallArrays(Slot):
    test = _SAME_DTYPE + " and v#.shape == b#"
    store = "keep#(v#.tobytes())"

    def _column(self, items: list[Any], rows: int) -> Column:
        return Dense(np.ndarray((rows, *self.b), self.a, bytearray().join(items)))


class _LargeArrays(Slot):
    test = _SmallArrays.test
    store = "keep#[row] = v#"

    def operands(self, capacity: int) -> tuple[Any, Any, Any]:
        if not self.items:
            self.items.append(CPU.empty((capacity, *self.b), self.a))
        return self.a, self.b, self.items[0]

    def _column(self, items: list[Any], rows: int) -> Column:
        (array,) = items
        # A few rows must not keep the room for many alive.
        return Dense(array[:rows] if 2 * rows > len(array) else array[:rows].copy())


class _UnevenArrays(Slot):
    test = _SAME_DTYPE + " and v#.ndim and v#.shape[1:] == b#"
    store = _SmallArrays.store

    def _column(self, items: list[Any], rows: int) -> Column:
        lengths = np.fromiter(map(len, items), np.int64, rows) // (math.prod(self.b) * self.a.itemsize)
        offsets = offsets_of(lengths)
        values = np.ndarray((offsets[-1], *self.b), self.a, bytearray().join(items))
        if (lengths == lengths[0]).all():
            return Dense(values.reshape(rows, lengths[0], *self.b))
        return Jagged(values, offsets)


class Anything(Slot):
    """`a` converts and copies a value, or raises."""

    test = "(c# := a#(v#)) is not None"
    store = "keep#(c#)"

    def fits(self, value: Any) -> bool:
        return True

    def _column(self, items: list[Any], rows: int) -> Column:
        return column_of(items)


def slot_for(value: Any, convert: Callable[[Any], Any]) -> Slot:
    kind = type(value)
    if kind in NUMBERS:
        return _Numbers(kind)
    if kind is int and value in INT64:
        return _Integers(int)
    if kind is np.ndarray and value.ndim and value.dtype.kind in "biufc" and value.dtype.isnative:
        return (_SmallArrays if value.nbytes < _SMALL_BYTES else _LargeArrays)(value.dtype, value.shape)
    return Anything(convert)


def column_of(values: list[Any]) -> Column:
    """The tightest column that keeps each value's shape and dtype. It may share memory with a lone value."""
    kinds = set(map(type, values))
    first = values[0]
    if len(kinds) == 1:
        if isinstance(first, bytes):
            return Dense(text_array(values))
        if type(first) in NUMBERS or type(first) is int:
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
