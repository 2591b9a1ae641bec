"""From JSON to a dataset. Only descriptions are made: no function is called and no file is opened."""

from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.classes import find_class
from gpupipe.core.node import Node, walk
from gpupipe.core.ragged import Ragged
from gpupipe.core.random import Stream
from gpupipe.core.spec import as_dtype
from gpupipe.core.text import text_array
from gpupipe.dataset import Dataset
from gpupipe.graph import document
from gpupipe.graph.document import TAG
from gpupipe.graph.names import CONTROL, bare_name
from gpupipe.graph.writing import Writer, describe_external
from gpupipe.iteration.codec import StateCodec

_ARRAYS = StateCodec(())


def from_json(text: str | bytes, externals: Mapping[str, Any] | None = None) -> Dataset:
    """The dataset that `to_json` wrote. `externals` supplies whatever went by name."""
    if not isinstance(text, str | bytes):
        raise TypeError(f"graph.from_json needs the text that to_json returned, not {type(text).__name__}")
    supplied = dict(externals or {})
    try:
        graph = document.loads(text)
        _check_supplied(graph["externals"], supplied)
        built = _Reader(graph, supplied, {}).nodes
        if shared := _captured_inputs(graph, built):
            built = _Reader(graph, supplied, shared).nodes
        return Dataset(built[graph["nodes"][-1]["name"]])
    except (LookupError, TypeError, AttributeError, OverflowError) as error:
        raise ValueError(f"the graph is damaged, or from another version of gpupipe: {error!r}") from error


def _check_supplied(wanted: dict[str, str], supplied: dict[str, Any]) -> None:
    if missing := [f"{name!r} ({what})" for name, what in wanted.items() if name not in supplied]:
        raise ValueError(f"the graph refers by name to {', '.join(missing)}; pass externals={{name: value}}")
    for name, what in wanted.items():
        if (found := describe_external(supplied[name])) != what:
            raise ValueError(f"externals[{name!r}] is {found}, but the graph was written with {what}")


def _upstream(graph: dict[str, Any], names: set[str]) -> set[str]:
    """These nodes and all that they read."""
    found = set(names)
    for node in reversed(graph["nodes"]):
        if node["name"] in found:
            found.update(bare_name(each) for each in node["inputs"] if not each.startswith(CONTROL))
    return found


def _captured_inputs(graph: dict[str, Any], built: dict[str, Node]) -> dict[str, Node]:
    """For each node that was both an input and captured, the supplied function's own, if it is the same."""
    captures = {bare_name(each) for node in graph["nodes"] for each in node["inputs"] if each.startswith(CONTROL)}
    names = _upstream(graph, captures) & built.keys()
    if not names:
        return {}
    held = [each for node in built.values() for captured in node.captured for each in walk(captured)]
    return {name: node for name in names for node in held if _same(node, built[name])}


def _same(first: Node, second: Node) -> bool:
    if type(first) is not type(second):
        return False
    one, other = Writer(first, {}), Writer(second, {})
    return one.body == other.body and all(value is other.needed[name] for name, value in one.needed.items())


class _Reader:
    def __init__(self, graph: dict[str, Any], supplied: dict[str, Any], ready: dict[str, Node]) -> None:
        self._supplied = supplied
        self._streams = [Stream(**fields) for fields in graph["streams"]]
        self.nodes = dict(ready)
        rebuilt = _upstream(graph, {graph["nodes"][-1]["name"]})
        for described in graph["nodes"]:
            if described["name"] in rebuilt and described["name"] not in ready:
                self.nodes[described["name"]] = self._node(described)

    def _node(self, described: dict[str, Any]) -> Node:
        name, path = described["name"], described["class"]
        kind = find_class(path) if isinstance(path, str) else self._decode(path)
        if not (isinstance(kind, type) and issubclass(kind, Node)):
            raise ValueError(f"the class of node {name!r} is not an operation")
        node = kind(**self._fields(described["parameters"]))
        listed = [self.nodes[bare_name(each)] for each in described["inputs"] if not each.startswith(CONTROL)]
        if listed != list(node.inputs):
            raise ValueError(f"the inputs of node {name!r} are not those in its parameters")
        return node

    def _fields(self, described: dict[str, Any]) -> dict[str, Any]:
        return {key: self._decode(value) for key, value in described.items()}

    def _decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._decode, value))
        if not isinstance(value, dict):
            return value
        items = self._decode(value.get("items"))
        match value[TAG]:
            case "tuple":
                return tuple(items)
            case "namedtuple":
                # A subclass may have a constructor of its own.
                return tuple.__new__(nest.from_json(value["type"]).type, items)
            case "dict":
                return dict(items)
            case "OrderedDict":
                return OrderedDict(items)
            case "objects":
                return text_array(items).reshape(value["shape"])
            case "ragged":
                return Ragged(*items)
            case "range":
                return range(*items)
            case "structure":
                return nest.flatten(self._decode(value["like"]))[1]
            case "node":
                return self.nodes[bare_name(value["reference"])]
            case "stream":
                return self._streams[value["index"]]
            case "setting":
                return self._setting(value)
            case "external":
                return self._supplied[value["name"]]
        return _constant(value)

    def _setting(self, described: dict[str, Any]) -> Any:
        kind = find_class(described["class"])
        if issubclass(kind, Node):
            raise ValueError(f"the graph holds a {kind.__name__} that is not among its nodes")
        return kind(**self._fields(described["fields"]))


def _constant(value: dict[str, Any]) -> Any:
    match value[TAG]:
        case "literal" if value["value"][TAG] in ("bytes", "array"):
            return _ARRAYS.decode(value["value"])
        case "float":
            return float(value["text"])
        case "complex":
            return complex(value["text"])
        case "dtype":
            return as_dtype("bfloat16") if value["name"] == "bfloat16" else np.dtype(value["name"])
        case "path":
            return Path(value["text"])
        case "ellipsis":
            return ...
    raise ValueError(f"the graph holds an unknown kind of value, {value[TAG]!r:.50}")
