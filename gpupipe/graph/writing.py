"""From a dataset to JSON. It works from each node's fields, so it knows no operation."""

import math
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import optree

from gpupipe.core import nest
from gpupipe.core.classes import class_path, fields_of
from gpupipe.core.node import Node, walk
from gpupipe.core.ragged import Ragged
from gpupipe.core.random import Stream
from gpupipe.core.values import NestedDataset
from gpupipe.dataset.base import DatasetBase, node_of
from gpupipe.graph import document
from gpupipe.graph.document import TAG
from gpupipe.graph.names import GraphNode, UniqueNames, name_or_str, named
from gpupipe.iteration.codec import StateCodec

# Arrays and lists with more bytes than this go by name.
MAX_INLINE_BYTES = 16 << 10
# So do longer tuples, such as the paths of a large image folder.
MAX_INLINE_TUPLE = 1 << 15
_SCALAR_BYTES = 8
_ARRAYS = StateCodec(())


def to_json(dataset: DatasetBase, externals: Mapping[str, Any] | None = None) -> str:
    """The graph as JSON. Functions, large arrays and other objects go by name; `externals` chooses the names."""
    return document.dumps(Writer(node_of("graph.to_json", dataset), externals or {}).body)


def externals(dataset: DatasetBase, externals: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """What `to_json`, given the same arguments, writes by name, and so `from_json` needs."""
    return Writer(node_of("graph.externals", dataset), externals or {}).needed


def describe_external(value: Any) -> str:
    """What a supplied value must agree on with the one that was written."""
    if isinstance(value, Ragged):
        return f"a Ragged of {len(value)} rows of {value.dtype.name}"
    if isinstance(value, list | tuple):
        return f"a sequence of {len(value)} items"
    if callable(value):
        return "a function or class"
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        return f"an array of shape {tuple(value.shape)} and dtype {str(value.dtype).removeprefix('torch.')}"
    return "a dataset" if isinstance(value, NestedDataset) else f"a {type(value).__name__}"


class Writer:
    def __init__(self, root: Node, chosen: Mapping[str, Any]) -> None:
        graph = named(root)
        self._references = {entry.node: name_or_str(entry) for entry in graph}
        self._chosen = {id(value): name for name, value in chosen.items()}
        self._names = dict(self._chosen)
        self._unique = UniqueNames(chosen)
        self._streams: dict[Stream, int] = {}
        # A captured dataset comes with the function that captures it, so its values are not asked for.
        self._rebuilt = set(walk(root, captured=False))
        self._written: dict[str, Any] = {}
        self.needed: dict[str, Any] = {}
        nodes = list(map(self._node, graph))
        self.body = {
            "nodes": nodes,
            "streams": list(map(_stream, self._streams)),
            "externals": {name: describe_external(value) for name, value in self.needed.items()},
        }

    def _node(self, entry: GraphNode) -> dict[str, Any]:
        self._is_rebuilt = entry.node in self._rebuilt
        kind = type(entry.node)
        return {
            "name": entry.name,
            "op": entry.op,
            "class": class_path(kind) or self._external(kind, entry.name),
            "inputs": list(entry.inputs),
            "parameters": self._fields(entry.node, entry.name),
        }

    def _fields(self, value: Any, path: str) -> dict[str, Any]:
        return {key: self._encode(part, f"{path}/{key}") for key, part in fields_of(value).items()}

    def _encode(self, value: Any, path: str) -> Any:
        if value is None or type(value) in (bool, int, str):
            return value
        if id(value) in self._chosen or _is_large(value):
            return self._external(value, path)
        for encode in (_constant, self._container, self._description):
            if (encoded := encode(value, path)) is not None:
                return encoded
        return self._external(value, path)

    def _container(self, value: Any, path: str) -> Any:
        kind = type(value)
        if kind in (dict, OrderedDict):
            items = [[self._encode(key, path), self._encode(part, f"{path}/{key}")] for key, part in value.items()]
            return {TAG: kind.__name__, "items": items}
        if isinstance(value, np.ndarray) and value.dtype.kind in "SUOT":
            return {TAG: "objects", "shape": list(value.shape), "items": self._encode(value.ravel().tolist(), path)}
        if kind is Ragged:
            return {TAG: "ragged", "items": [self._encode(part, path) for part in (value.values, value.offsets)]}
        if kind not in (list, tuple) and not optree.is_namedtuple_class(kind):
            return None
        items = [self._encode(part, f"{path}/{index}") for index, part in enumerate(value)]
        if kind in (list, tuple):
            return items if kind is list else {TAG: "tuple", "items": items}
        outline = nest.flatten(tuple.__new__(kind, [0] * len(items)))[1]
        nest.remember_named_tuples(outline)
        return {TAG: "namedtuple", "type": nest.to_json(outline), "items": items}

    def _description(self, value: Any, path: str) -> Any:
        if isinstance(value, Node):
            return {TAG: "node", "reference": self._references[value]} if value in self._references else None
        if isinstance(value, Stream):
            return {TAG: "stream", "index": self._streams.setdefault(value, len(self._streams))}
        if isinstance(value, optree.PyTreeSpec):
            return {TAG: "structure", "like": self._encode(value.unflatten([0] * value.num_leaves), path)}
        if kind := class_path(type(value)):
            return {TAG: "setting", "class": kind, "fields": self._fields(value, path)}
        return None

    def _external(self, value: Any, path: str) -> dict[str, str]:
        if id(value) not in self._names:
            own = getattr(value, "__name__", None) if callable(value) else None
            self._names[id(value)] = self._unique.take(own if isinstance(own, str) and own.isidentifier() else path)
        name = self._names[id(value)]
        # Also keeps the value alive, so that no other takes its id.
        self._written[name] = value
        if self._is_rebuilt:
            self.needed[name] = value
        return {TAG: "external", "name": name}


def _constant(value: Any, path: str) -> Any:
    if type(value) is float:
        return value if math.isfinite(value) else {TAG: "float", "text": repr(value)}
    if type(value) is complex:
        return {TAG: "complex", "text": repr(value)}
    if isinstance(value, str | bytes):
        return value[:] if isinstance(value, str) else {TAG: "literal", "value": _ARRAYS.encode(value)}
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "SUOT" and not value.dtype.names:
        return {TAG: "literal", "value": _ARRAYS.encode(value)}
    if isinstance(value, np.dtype) and not value.names and value.kind != "T":
        return {TAG: "dtype", "name": value.str if value.kind in "SU" else value.name}
    if isinstance(value, PurePath):
        return {TAG: "path", "text": str(value)}
    if type(value) is range:
        return {TAG: "range", "items": [value.start, value.stop, value.step]}
    return {TAG: "ellipsis"} if value is ... else None


def _stream(stream: Stream) -> dict[str, Any]:
    """Without the count of passes, which belongs to a run, and without entropy that a seed overrides."""
    unwanted = ("next_pass",) if stream.seed is None else ("next_pass", "entropy")
    return {key: value for key, value in fields_of(stream).items() if key not in unwanted}


def _is_large(value: Any) -> bool:
    """A nest is judged leaf by leaf, and a list as a whole."""
    if isinstance(value, tuple | dict):
        return len(value) > MAX_INLINE_TUPLE
    total, pending = 0, [value]
    while pending and total <= MAX_INLINE_BYTES:
        part = pending.pop()
        if isinstance(part, Ragged):
            pending += [part.values, part.offsets]
        elif isinstance(part, np.ndarray):
            total += part.nbytes
            if part.dtype.hasobject and total <= MAX_INLINE_BYTES:
                pending += part.ravel().tolist()
        elif isinstance(part, list | tuple | dict):
            total += _SCALAR_BYTES * len(part)
            if total <= MAX_INLINE_BYTES:
                pending += part.values() if isinstance(part, dict) else part
        elif isinstance(part, str | bytes):
            total += len(part)
    return total > MAX_INLINE_BYTES
