"""From the values that a user's function returns, one at a time, to chunks."""

import functools
import operator
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import HOST, is_device_array
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column
from gpupipe.core.errors import SpecError, with_position
from gpupipe.core.nest import Structure
from gpupipe.core.text import encode
from gpupipe.core.values import as_value, owned
from gpupipe.devices.loading import load_column
from gpupipe.devices.registry import get_device
from gpupipe.ops.collecting_loop import Kept, loop_for
from gpupipe.ops.slots import INT64, NUMBERS, Anything, Numbers, Slot, column_of, slot_for

_FIRST_LOOPS = {iterates: loop_for(None, (), iterates) for iterates in (False, True)}


class Collector:
    """Values are copied as they come, because a function may refill and return one array.

    Elements must have the `declared` structure, else that of the first. Without `uniform`, another structure
    starts another chunk, and checking is left to the caller. A source is a function that returns the next
    element, or with `iterates` an iterator whose `__iter__` does nothing.
    """

    def __init__(
        self,
        operation: str,
        device: str = HOST,
        declared: Structure = None,
        uniform: bool = True,
        iterates: bool = False,
    ) -> None:
        self._operation = operation
        self._device = device
        self._declared = declared is not None
        self._uniform = uniform
        self._iterates = iterates
        self._expect(declared)

    def _expect(self, structure: Structure) -> None:
        labels = () if structure is None else nest.labels(structure)
        self._structure = structure
        self._converters = [functools.partial(_convert, f"{self._operation}: {at}", self._declared) for at in labels]
        self._slots: list[Slot] | None = None
        self._loop = _FIRST_LOOPS[self._iterates]

    def _use(self, slots: list[Slot]) -> None:
        self._slots = slots
        self._builders = [slot.column for slot in slots]
        self._loop = loop_for(self._structure, slots, self._iterates)

    def collect(self, source: Any, positions: Sequence[int]) -> list[Chunk]:
        """An element for each position. Where `source` raises, the error takes the element's place."""
        chunks: list[Chunk] = []
        while positions:
            made, rows, error = self.until_error(source, positions)
            chunks += made
            if error is None:
                break
            chunks.append(Chunk.failure(with_position(error, self._operation, positions[rows])))
            positions = positions[rows + 1 :]
        return chunks

    def until_error(self, source: Any, positions: Sequence[int]) -> tuple[list[Chunk], int, Exception | None]:
        """The chunks for `positions`, or up to an iterator's end or an error; their rows; and that error."""
        chunks: list[Chunk] = []
        done, left = 0, len(positions)
        kept, stop = self._loop(source, left, left, None)
        while type(stop) is tuple:
            try:
                leaves, structure = self._flatten(*stop)
                if not self._fits(leaves, structure):
                    rows, full, kept = len(kept[0]), kept, ([],)
                    chunks += self._chunks(full, positions[done:])
                    done, left = done + rows, left - rows
                    self._make_room(leaves, structure)
            except Exception as error:
                stop = error
                break
            again = self._source_of([structure.unflatten(leaves)])
            kept, stop = self._loop(again, 1, left, kept if kept[0] else None)
            if stop is None:
                kept, stop = self._loop(source, left - len(kept[0]), left, kept)
        return chunks + self._chunks(kept, positions[done:] if done else positions), done + len(kept[0]), stop

    def _source_of(self, elements: Sequence[Any]) -> Any:
        return iter(elements) if self._iterates else iter(elements).__next__

    def _flatten(self, value: Any) -> tuple[list[Any], Structure]:
        if self._declared:
            return _leaves_up_to(self._operation, self._structure, value), self._structure
        if value is None:
            raise SpecError(f"{self._operation}: the function returned None; it must return the new element")
        leaves, structure = nest.flatten(nest.plain(value))
        if self._uniform and self._structure is not None and structure != self._structure:
            raise structure_error(self._operation, self._structure, structure)
        return leaves, structure

    def _fits(self, leaves: list[Any], structure: Structure) -> bool:
        if self._slots is None or structure != self._structure:
            return False
        fits = True
        for slot, leaf, convert in zip(self._slots, leaves, self._converters, strict=True):
            if not slot.fits(leaf):
                convert(leaf)  # raises for a bad value, which is no reason to slow down the good ones
                fits = False
        return fits

    def _make_room(self, leaves: list[Any], structure: Structure) -> None:
        if structure != self._structure:
            self._expect(structure)
        if self._slots is None:
            self._use(list(map(slot_for, leaves, self._converters)))
        else:
            each = zip(self._slots, leaves, self._converters, strict=True)
            self._use([slot if slot.fits(leaf) else slot.widened(leaf, convert) for slot, leaf, convert in each])

    def _chunks(self, kept: Kept, positions: Sequence[int]) -> list[Chunk]:
        rows = len(kept[0])
        if not rows:
            return []
        try:
            columns = list(map(operator.call, self._builders, kept))
        except OverflowError:
            return self._with_wide_integers(kept, positions[:rows])
        return [Chunk(self._structure, columns if self._device == HOST else self._admitted(columns), rows)]

    def _with_wide_integers(self, kept: Kept, positions: Sequence[int]) -> list[Chunk]:
        """Collect these elements again, converting or refusing each integer by itself."""
        slots, values = list(self._slots or ()), []
        for at, slot in enumerate(slots):
            if type(slot) is Numbers and slot.a is int:
                slots[at] = Anything(self._converters[at])
                values.append(kept[at])
            else:
                values.append(list(load_column(slot.column(kept[at])).values_by_row()))
        self._use(slots)
        return self.collect(self._source_of(nest.unflatten_rows(self._structure, values, len(positions))), positions)

    def _admitted(self, columns: list[Column]) -> list[Column]:
        device, labels = get_device(self._device), nest.labels(self._structure)
        return [device.admit(column, label, False) for column, label in zip(columns, labels, strict=True)]

    def one(self, value: Any) -> Chunk:
        """The chunk of a single element, without the cost of building a loop for more. Raises if it is bad."""
        leaves, structure = self._flatten(value)
        self._expect(structure)
        columns = [column_of([leaf]) for leaf in map(operator.call, self._converters, leaves)]
        return Chunk(structure, columns if self._device == HOST else self._admitted(columns), 1)


def structure_error(operation: str, expected: Structure, found: Structure) -> SpecError:
    return SpecError(f"{operation}: expected the structure {nest.outline(expected)}, found {nest.outline(found)}")


def _leaves_up_to(operation: str, structure: Structure, element: Any) -> list[Any]:
    """Any tuple or mapping will do for a declared one, and a tuple in a leaf's place is an array."""
    leaves: list[Any] = [None] * structure.num_leaves
    if not _fill(leaves, structure.unflatten(range(len(leaves))), element):
        raise structure_error(operation, structure, nest.flatten(element)[1])
    return leaves


def _fill(leaves: list[Any], part: Any, value: Any) -> bool:
    """Put each leaf of `value` at the place that `part` has for it. False if they are nested differently."""
    if isinstance(part, tuple):
        alike = isinstance(value, tuple) and len(value) == len(part)
        return alike and all(_fill(leaves, *pair) for pair in zip(part, value, strict=True))
    if isinstance(part, dict):
        alike = isinstance(value, Mapping) and set(value) == set(part)
        return alike and all(_fill(leaves, part[key], value[key]) for key in part)
    if part is None:
        return value is None
    leaves[part] = list(value) if isinstance(value, tuple) else value
    return value is not None and not isinstance(value, Mapping)


def _convert(subject: str, declared: bool, leaf: Any) -> Any:
    """A value that a column can hold and its maker cannot change. None if `leaf` is not a leaf."""
    kind = type(leaf)
    if kind is np.ndarray and leaf.ndim and leaf.dtype.char in "fdlqihbBe?" and leaf.dtype.isnative:
        return leaf.copy()
    if kind is bytes or kind in NUMBERS or (kind is int and leaf in INT64):
        return leaf
    if kind is str:
        return encode(leaf)
    if kind is getattr(sys.modules.get("torch"), "Tensor", None):
        try:
            array = leaf.numpy()
            return array.copy() if array.ndim else array[()]
        except (TypeError, RuntimeError):  # on a GPU, with a gradient, or of a dtype that NumPy lacks
            pass
    if leaf is None or (kind is not list and _is_nest(leaf)):
        return None
    try:
        if kind is list and leaf and not declared and (_is_array(leaf[0]) or _is_array(leaf[-1])):
            raise SpecError("a list of arrays is ambiguous; return a tuple for components, or np.stack them")
        return owned(as_value(leaf))
    except SpecError as error:
        raise SpecError(f"{subject}: {error}") from None


def _is_nest(value: Any) -> bool:
    return isinstance(value, Mapping) or (isinstance(value, tuple) and nest.flatten(value)[1] != nest.LEAF)


def _is_array(value: Any) -> bool:
    """Also a tensor or a Pillow image."""
    if isinstance(value, np.generic | int | float | str):
        return False
    return is_device_array(value) or hasattr(value, "__dlpack__") or hasattr(value, "__array_interface__")
