"""A dataset that an iterator holds as an element, as values that a state can store."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import optree

from gpupipe.core import nest
from gpupipe.core.classes import class_path, fields_of, find_class
from gpupipe.core.errors import CheckpointError
from gpupipe.core.node import Node, walk
from gpupipe.core.random import Stream
from gpupipe.core.spec import as_dtype
from gpupipe.sources.arrays import List, Tensor, TensorSlice
from gpupipe.sources.table import ChunkTable

_STREAM = "stream"
_PACKAGES = ("gpupipe.core.", "gpupipe.ops.", "gpupipe.sources.", "gpupipe.image.")


def pipeline_nodes(root: Node) -> list[Node]:
    """The nodes that any pipeline which takes the state has too, in the same order."""
    nodes = walk(root)
    nodes += [each for node in nodes for held in node.held_datasets for each in walk(held)]
    return [node for node in nodes if node.signature() is not None]


def _is_storable(kind: type) -> bool:
    """Not a cache, whose contents are no part of its description, nor anything that starts a cluster."""
    if not (class_path(kind) or "").startswith(_PACKAGES):
        return False
    return not any("runtime" in each.metadata for each in dataclasses.fields(kind))


class Describer:
    """A description is a kind and its contents. `parts` lists nodes and settings, each after those that it uses."""

    def __init__(self, known: Sequence[Node]) -> None:
        self._known = {node: index for index, node in enumerate(known)}
        self._places: dict[int, int] = {}
        self.parts: list[Any] = []

    def describe(self, value: Any) -> list[Any]:
        if isinstance(value, Node) and value in self._known:
            return ["known", self._known[value]]
        if isinstance(value, Node | Stream) or _is_storable(type(value)):
            if id(value) not in self._places:
                self.parts.append(self._part(value))
                self._places[id(value)] = len(self.parts) - 1
            return ["part", self._places[id(value)]]
        if isinstance(value, optree.PyTreeSpec):
            nest.remember_named_tuples(value)
            return ["structure", nest.to_json(value)]
        if isinstance(value, np.dtype) and value.kind in "biufcmMO":
            return ["dtype", value.name]
        if isinstance(value, tuple | dict):
            leaves, structure = nest.flatten(value)
            return ["nest", self.describe(structure), list(map(self.describe, leaves))]
        if callable(value):
            raise _refusal("has a function")
        return ["value", value]

    def _part(self, value: Any) -> list[Any]:
        if isinstance(value, Stream):  # a dataset that is an element draws from its reader's seed, not from entropy
            return [_STREAM, {name: ["value", getattr(value, name)] for name in ("kind", "seed", "role", "each_pass")}]
        if isinstance(value, ChunkTable | TensorSlice | Tensor | List):
            return [class_path(ChunkTable), {"rows": ["value", value.table]}]
        if not _is_storable(type(value)):
            raise _refusal(f"uses {value.label}")
        return [class_path(type(value)), {name: self.describe(part) for name, part in fields_of(value).items()}]


def _refusal(problem: str) -> CheckpointError:
    return CheckpointError(
        f"the iterator holds a dataset that {problem}, which cannot be stored in a state; "
        "build that dataset inside flat_map or interleave, from plain elements"
    )


def _storable_class(path: str) -> type:
    if not path.startswith(_PACKAGES) or not _is_storable(kind := find_class(path)):
        raise ValueError(f"a buffered dataset cannot have a {path!r:.80}")
    return kind


def rebuild(described: list[Any], parts: list[Any], known: Sequence[Node]) -> Node:
    """Makes only gpupipe's own descriptions, so no code of the state's choosing runs."""
    built: list[Any] = []

    def value_of(described: list[Any]) -> Any:
        match described:
            case ["known", index]:
                return known[index]
            case ["part", index]:
                return built[index]
            case ["structure", structure]:
                return nest.from_json(structure)
            case ["dtype", name]:
                return as_dtype(name)
            case ["nest", structure, leaves]:
                return value_of(structure).unflatten(map(value_of, leaves))
            case ["value", value]:
                return value
        raise ValueError("a buffered dataset has an unknown kind of part")

    for path, fields in parts:
        kind = Stream if path == _STREAM else _storable_class(path)
        built.append(kind(**{name: value_of(part) for name, part in fields.items()}))
    if not isinstance(node := value_of(described), Node):
        raise ValueError("a buffered dataset is not one")
    return node
