"""The immutable description of one operation."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform

from gpupipe.core.arrays import HOST
from gpupipe.core.columns import Column
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.forking import cached_property
from gpupipe.core.random import Stream

if TYPE_CHECKING:
    from gpupipe.core.context import Context

INFINITE_CARDINALITY = -1
UNKNOWN_CARDINALITY = -2
# What `infer_spec` returns when only running the pipeline can tell.
UNKNOWN_SPEC: Any = ...


def tuning(*, default: Any) -> Any:
    """A field that changes how a node runs but not what it yields, so a state need not agree on it."""
    return field(default=default, metadata={"tuning": True})


def data() -> Any:
    """A field that holds a user's values, which may be large, so a state does not spell them out."""
    return field(metadata={"data": True})


def runtime(*, default_factory: Callable[[], Any]) -> Any:
    """A field for what passes leave behind, such as a cache. Rewrites keep it; it is no part of the description."""
    return field(default_factory=default_factory, kw_only=True, metadata={"runtime": True})


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field, tuning, data, runtime))
class _Description:
    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)


class Node(_Description, ABC):
    """Subclasses are frozen dataclasses. Fields that hold nodes are the inputs."""

    name: str | None = field(default=None, kw_only=True, metadata={"tuning": True})

    # Element i comes from input element i alone.
    one_to_one: ClassVar[bool] = False
    # It only picks, repeats or reorders its input's elements, at next to no cost.
    keeps_elements: ClassVar[bool] = False

    @abstractmethod
    def open(self, context: "Context", state: State) -> Cursor:
        """Start, or resume from a cursor's state. Open inputs with `context.open`."""

    @property
    def op(self) -> str:
        return type(self).__name__ + "Dataset"

    @property
    def label(self) -> str:
        """How errors and `explain` name this operation."""
        return _snake_case(type(self).__name__) + (f" {self.name!r}" if self.name else "")

    @cached_property
    def inputs(self) -> "tuple[Node, ...]":
        return tuple(self._fields_of_type(Node))

    @property
    def captured(self) -> "Sequence[Node]":
        """Datasets that this node's function refers to."""
        return ()

    @property
    def held_datasets(self) -> "Sequence[Node]":
        """Datasets that are elements of this source."""
        return ()

    @cached_property
    def streams(self) -> Sequence[Stream]:
        return self._fields_of_type(Stream)

    @property
    def tables(self) -> Sequence[Column]:
        """Lasting columns that this node emits `Rows` of. A state stores ids into them, not values."""
        return ()

    def owns(self, column: Column) -> bool:
        """Whether `column` lives as long as this node."""
        return column in self.tables

    def infer_spec(self, *input_specs: Any) -> Any:
        """The nest of specs of an element, found without running anything, or `UNKNOWN_SPEC`."""
        return input_specs[0] if input_specs else UNKNOWN_SPEC

    @property
    def cardinality(self) -> int:
        return self.inputs[0].cardinality if self.one_to_one else UNKNOWN_CARDINALITY

    @property
    def element_bytes(self) -> float | None:
        """The mean size of an element, where that is known before any is read. It only sizes the first chunk."""
        return self.inputs[0].element_bytes if self.keeps_elements else None

    def is_pure(self) -> bool:
        """Whether, given pure inputs, nobody can tell if this node runs ahead or twice. Asked each pass."""
        return True

    def is_stored(self) -> bool:
        """Whether the elements are kept somewhere, so that this pass will not run the inputs."""
        return False

    def can_run_later(self) -> bool:
        """Whether the planner may pick rows first and run this node on those alone."""
        return False

    @property
    def device(self) -> str:
        """The GPU that any component is delivered on, else "cpu"."""
        return next((device for node in self.inputs if (device := node.device) != HOST), HOST)

    @property
    def lane(self) -> tuple[int, int]:
        """(stride, offset) from this shard's positions to those of the whole dataset."""
        return self.inputs[0].lane if self.inputs else (1, 0)

    def parameters(self, without: Collection[str] = ()) -> dict[str, Any]:
        return {
            each.name: getattr(self, each.name)
            for each in dataclasses.fields(self)
            if each.metadata.keys().isdisjoint(("runtime", *without))
        }

    def signature(self) -> str | None:
        """What a state must agree on to be restored here. None for a node that leaves no trace in states."""
        texts = ((name, _plain(value)) for name, value in self.parameters(without=("tuning", "data")).items())
        return f"{self.op}({', '.join(f'{name}={text}' for name, text in texts if text)})"

    def explain(self, *input_specs: Any) -> str:
        """How this node will run, in a few words. A spec may be `UNKNOWN_SPEC`."""
        return ""

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def map_inputs(self, change: "Callable[[Node], Node]") -> Self:
        """This node over changed inputs; itself if none changed."""
        new = {node: change(node) for node in self.inputs}
        if all(node is replacement for node, replacement in new.items()):
            return self
        changes: dict[str, Any] = {}
        for name, value in self.parameters().items():
            if isinstance(value, Node):
                changes[name] = new[value]
            elif isinstance(value, tuple) and value and isinstance(value[0], Node):
                changes[name] = tuple(new[node] for node in value)
        return self.replace(**changes)

    def _fields_of_type(self, kind: type) -> list[Any]:
        found = []
        for name in self.__dataclass_fields__:
            value = getattr(self, name)
            if isinstance(value, kind):
                found.append(value)
            elif type(value) is tuple and value and isinstance(value[0], kind):
                found.extend(value)
        return found


def endless_or_unknown(source: Node) -> int:
    """The cardinality of an operation that makes any number of elements of those of `source`."""
    return INFINITE_CARDINALITY if source.cardinality == INFINITE_CARDINALITY else UNKNOWN_CARDINALITY


def length_of(node: Node, what: str) -> int:
    """For the `__len__` of a dataset or a loader."""
    count = node.cardinality
    if count < 0:
        raise TypeError(f"the {what}'s length is {'infinite' if count == INFINITE_CARDINALITY else 'unknown'}")
    return count


@cache
def _snake_case(name: str) -> str:
    return "".join(f"_{letter}" if letter.isupper() else letter for letter in name).lower().lstrip("_")


def _plain(value: Any) -> str | None:
    """Text for a value that reads the same in every process; None for functions, nodes and the like."""
    if isinstance(value, Stream):
        return f"(seed {value.seed}, each pass {value.each_pass})"
    if isinstance(value, tuple | list):
        parts = [_plain(part) for part in value]
        return None if None in parts else f"({', '.join(map(str, parts))})"
    return repr(value) if isinstance(value, int | float | str | bytes) else None


def walk(root: Node, captured: bool = True) -> list[Node]:
    """Every node once, inputs first."""
    found: dict[Node, None] = {}
    _visit(root, captured, found)
    return list(found)


# Not a closure: one that calls itself is a reference cycle, which would keep a dropped dataset's GPU memory.
def _visit(node: Node, captured: bool, found: dict[Node, None]) -> None:
    if node not in found:
        for before in (*node.inputs, *node.captured) if captured else node.inputs:
            _visit(before, captured, found)
        found[node] = None
