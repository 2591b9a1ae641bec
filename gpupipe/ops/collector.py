"""From the values that a user's function returns, one at a time, to chunks."""

import functools
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from gpupipe.devices.registry import get_device
from gpupipe.ops.slots import INT64, NUMBERS, Slot, column_of, slot_for

# Why a run of elements stopped.
_FULL, _MISFIT, _RAISED = range(3)


class Collector:
    """Values are copied as they come, because a function may refill and return one array.

    Elements must have the `declared` structure, else that of the first. Without `uniform`, another structure
    starts another chunk, and checking is left to the caller.
    """

    def __init__(self, operation: str, device: str = HOST, declared: Structure = None, uniform: bool = True) -> None:
        self._operation = operation
        self._device = device
        self._declared = declared is not None
        self._uniform = uniform
        self._expect(declared)

    def _expect(self, structure: Structure) -> None:
        labels = () if structure is None else nest.labels(structure)
        self._structure = structure
        self._converters = [functools.partial(_convert, f"{self._operation}: {at}", self._declared) for at in labels]
        self._slots: list[Slot] | None = None
        self._loop: Callable[..., tuple[int, int, Any]] = _first_element

    def collect(self, pull: Callable[[], Any], positions: Sequence[int]) -> list[Chunk]:
        """Call `pull` once for each position. Where it raises, the error takes the element's place."""
        chunks: list[Chunk] = []
        done = 0
        while done < len(positions):
            made, error = self.until_error(pull, len(positions) - done)
            chunks += made
            for chunk in made:
                done += chunk.rows
            if error is not None:
                chunks.append(Chunk.failure(with_position(error, self._operation, positions[done])))
                done += 1
        return chunks

    def until_error(self, pull: Callable[[], Any], count: int) -> tuple[list[Chunk], Exception | None]:
        """The results of `count` calls, or of those before the first error, `StopIteration` included."""
        chunks: list[Chunk] = []
        for slot in self._slots or ():
            slot.items.clear()
        rows, why, value = self._loop(pull, 0, count, count, self._slots)
        while why == _MISFIT:
            try:
                leaves, structure = self._flatten(value)
                if structure != self._structure:
                    chunks += self._take(rows)
                    rows, count = 0, count - rows
                    self._expect(structure)
                self._make_room(leaves, rows)
            except Exception as error:
                why, value = _RAISED, error
                break
            again = iter([self._structure.unflatten(leaves)]).__next__
            rows, why, value = self._loop(again, rows, rows + 1, count, self._slots)
            if why == _FULL and rows < count:
                rows, why, value = self._loop(pull, rows, count, count, self._slots)
        return chunks + self._take(rows), value

    def _flatten(self, value: Any) -> tuple[list[Any], Structure]:
        if self._declared:
            return _leaves_up_to(self._operation, self._structure, value), self._structure
        if value is None:
            raise SpecError(f"{self._operation}: the function returned None; it must return the new element")
        leaves, structure = nest.flatten(nest.plain(value))
        if self._uniform and self._structure is not None and structure != self._structure:
            raise structure_error(self._operation, self._structure, structure)
        return leaves, structure

    def _make_room(self, leaves: list[Any], rows: int) -> None:
        """Make the slots, which hold `rows` elements, fit these leaves too."""
        if self._slots is None:
            self._slots = list(map(slot_for, leaves, self._converters))
            self._loop = _loop_for(self._structure, self._slots)
        for index, (slot, leaf, convert) in enumerate(zip(self._slots, leaves, self._converters, strict=True)):
            if not slot.fits(leaf):
                convert(leaf)  # a bad value is no reason to slow down the good ones
                self._slots[index] = slot.widened(leaf, rows, convert)
                self._loop = _loop_for(self._structure, self._slots)

    def _take(self, rows: int) -> list[Chunk]:
        return [self._chunk([slot.take(rows) for slot in self._slots or ()], rows)] if rows else []

    def _chunk(self, columns: list[Column], rows: int) -> Chunk:
        if self._device != HOST:
            device, labels = get_device(self._device), nest.labels(self._structure)
            columns = [device.admit(column, label, False) for column, label in zip(columns, labels, strict=True)]
        return Chunk(self._structure, columns, rows)

    def one(self, value: Any) -> Chunk:
        """The chunk of a single element, without the cost of building a loop for more. Raises if it is bad."""
        leaves, structure = self._flatten(value)
        self._expect(structure)
        return self._chunk([column_of([leaf]) for leaf in map(operator.call, self._converters, leaves)], 1)


def structure_error(operation: str, expected: Structure, found: Structure) -> SpecError:
    return SpecError(f"{operation}: expected the structure {nest.outline(expected)}, found {nest.outline(found)}")


def _leaves_up_to(operation: str, structure: Structure, element: Any) -> list[Any]:
    """Any tuple or mapping will do for a declared one, and a tuple in a leaf's place is an array."""
    leaves: list[Any] = [None] * structure.num_leaves

    def visit(part: Any, value: Any) -> bool:
        if isinstance(part, tuple):
            return isinstance(value, tuple) and len(value) == len(part) and all(map(visit, part, value))
        if isinstance(part, dict):
            same_keys = isinstance(value, Mapping) and set(value) == set(part)
            return same_keys and all(visit(part[key], value[key]) for key in part)
        if part is None:
            return value is None
        leaves[part] = list(value) if isinstance(value, tuple) else value
        return value is not None and not isinstance(value, Mapping)

    if not visit(structure.unflatten(range(len(leaves))), element):
        raise structure_error(operation, structure, nest.flatten(element)[1])
    return leaves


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


def _first_element(pull: Callable[[], Any], row: int, stop: int, capacity: int, slots: Any) -> tuple[int, int, Any]:
    try:
        return row, _MISFIT, pull()
    except Exception as error:
        return row, _RAISED, error


def _loop_for(structure: Structure, slots: list[Slot]) -> Callable[..., tuple[int, int, Any]]:
    """A loop that stores elements `row` to `stop`, with no calls of ours while they fit the slots.

    Only names go into its source; users' keys and types are passed as arguments.
    """
    constants: dict[str, Any] = {}
    misfit = f"return row, {_MISFIT}, element"

    def constant(value: Any) -> str:
        constants[name := f"k{len(constants)}"] = value
        return name

    def unpack(part: Any, name: str) -> Iterator[str]:
        if part is None:
            yield f"if {name} is not None: {misfit}"
        elif isinstance(part, int):
            if name != f"v{part}":
                yield f"v{part} = {name}"
        else:
            children = list(part.values() if isinstance(part, dict) else part)
            names = [f"v{child}" if isinstance(child, int) else f"{name}_{at}" for at, child in enumerate(children)]
            yield f"if type({name}) is not {constant(type(part))} or len({name}) != {len(part)}: {misfit}"
            if isinstance(part, dict):
                for key, child_name in zip(map(constant, part), names, strict=True):
                    yield f"if {key} not in {name}: {misfit}"
                    yield f"{child_name} = {name}[{key}]"
            else:
                yield f"[{', '.join(names)}] = {name}"
            for child, child_name in zip(children, names, strict=True):
                yield from unpack(child, child_name)

    body = list(unpack(structure.unflatten(range(len(slots))), "element"))
    body += [f"if not ({slot.test}): {misfit}".replace("#", str(at)) for at, slot in enumerate(slots)]
    body += [slot.store.replace("#", str(at)) for at, slot in enumerate(slots)]
    lines = [
        f"def collect({''.join(name + ', ' for name in constants)}pull, row, stop, capacity, slots):",
        *(f"    a{at}, b{at}, keep{at} = slots[{at}].operands(capacity)" for at in range(len(slots))),
        "    try:",
        "        for row in range(row, stop):",
        *(f"            {line}" for line in ["element = pull()", *body]),
        "    except Exception as error:",
        f"        return row, {_RAISED}, error",
        f"    return stop, {_FULL}, None",
    ]
    return functools.partial(_compile("\n".join(lines)), *constants.values())


@functools.lru_cache(maxsize=256)
def _compile(source: str) -> Callable[..., Any]:
    scope: dict[str, Any] = {"ndarray": np.ndarray}
    exec(compile(source, "<gpupipe collector>", "exec"), scope)
    return scope["collect"]
