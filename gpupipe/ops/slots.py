"""How the `Collector` keeps one component of the elements that it has seen.

A slot is chosen for the kind of value that came first. It gives the collector's loop a quick test for more
of that kind and a statement that adds one to a list; when another kind comes, it gives way to a wider slot.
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
# The global names in the slots' source.
SCOPE = {"ndarray": np.ndarray, "CPU": CPU}
# Below this size, copying twice through `bytes` is quicker than one assignment to an array's row.
_SMALL_BYTES = 1024
_SAME_DTYPE = "type(v#) is ndarray and (v#.dtype is a# or v#.dtype == a#)"
_shape, _dtype = attrgetter("shape"), attrgetter("dtype")


class Slot(ABC):
    # Python source over the value `v#`, this slot's `a#` and `b#`, the list `kept#` and the most rows that it
    # will get, `capacity`. `#` is the slot's number. `store` must not fail, or the lists would differ in length.
    setup: ClassVar[str] = ""
    test: ClassVar[str] = "type(v#) is a#"
    store: ClassVar[str] = "kept#.append(v#)"

    def __init__(self, a: Any, b: Any = None) -> None:
        self.a, self.b = a, b

    def fits(self, value: Any) -> bool:
        return bool(_compiled(self.test)(value, self.a, self.b))

    @abstractmethod
    def column(self, kept: list[Any]) -> Column: ...

    def widened(self, value: Any, convert: Callable[[Any], Any]) -> "Slot":
        """A slot for this one's kind of value and for `value` too."""
        return Anything(convert)


@functools.cache
def _compiled(test: str) -> Callable[..., Any]:
    return eval(f"lambda v, a, b: {test.replace('#', '')}", dict(SCOPE))


class Numbers(Slot):
    def column(self, kept: list[Any]) -> Column:
        """Raises `OverflowError` for an `int` beyond int64: numbers cannot change, so that check can wait."""
        return Dense(np.fromiter(kept, self.a, len(kept)))


class _Bytes(Slot):
    def column(self, kept: list[Any]) -> Column:
        return Dense(text_array(kept))


class _Strings(_Bytes):
    test = "type(v#) is a# and (c# := v#.encode('utf-8', 'surrogateescape')) is not None"
    store = "kept#.append(c#)"


class _SmallArrays(Slot):
    test = _SAME_DTYPE + " and v#.shape == b#"
    store = "kept#.append(v#.tobytes())"

    def column(self, kept: list[Any]) -> Column:
        return Dense(np.ndarray((len(kept), *self.b), self.a, bytearray().join(kept)))

    def widened(self, value: Any, convert: Callable[[Any], Any]) -> Slot:
        uneven = _UnevenArrays(self.a, self.b[1:])
        return uneven if math.prod(uneven.b) and uneven.fits(value) else Anything(convert)


class _SmallVectors(_SmallArrays):
    """`shape` makes a tuple, which takes a sixth of the time."""

    setup = "[length#] = b#"
    test = _SAME_DTYPE + " and v#.ndim == 1 and len(v#) == length#"

    def fits(self, value: Any) -> bool:
        return _SmallArrays(self.a, self.b).fits(value)


class _LargeArrays(_SmallArrays):
    """Each value goes straight to its row of one array, which the list holds once for each."""

    setup = "room# = kept#[0] if kept# else CPU.empty((capacity, *b#), a#)"
    store = "room#[len(kept#)] = v#; kept#.append(room#)"

    def column(self, kept: list[Any]) -> Column:
        array = kept[0][: len(kept)]
        # A few rows must not keep the room for many alive.
        return Dense(array if 2 * len(kept) > len(kept[0]) else array.copy())


class _UnevenArrays(Slot):
    test = _SAME_DTYPE + " and v#.ndim and v#.shape[1:] == b#"
    store = _SmallArrays.store

    def column(self, kept: list[Any]) -> Column:
        lengths = np.fromiter(map(len, kept), np.int64, len(kept)) // (math.prod(self.b) * self.a.itemsize)
        offsets = offsets_of(lengths)
        values = np.ndarray((offsets[-1], *self.b), self.a, bytearray().join(kept))
        if (lengths == lengths[0]).all():
            return Dense(values.reshape(len(kept), lengths[0], *self.b))
        return Jagged(values, offsets)


class Anything(Slot):
    """`a` converts and copies a value, or raises."""

    test = "(c# := a#(v#)) is not None"
    store = "kept#.append(c#)"

    def fits(self, value: Any) -> bool:
        return True

    def column(self, kept: list[Any]) -> Column:
        return column_of(kept)


def slot_for(value: Any, convert: Callable[[Any], Any]) -> Slot:
    kind = type(value)
    if kind in NUMBERS or kind is int:
        return Numbers(kind)
    if kind is bytes or kind is str:
        return (_Bytes if kind is bytes else _Strings)(kind)
    if kind is np.ndarray and value.ndim and value.dtype.kind in "biufc" and value.dtype.isnative:
        small = _SmallVectors if value.ndim == 1 else _SmallArrays
        return (small if value.nbytes < _SMALL_BYTES else _LargeArrays)(value.dtype, value.shape)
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
