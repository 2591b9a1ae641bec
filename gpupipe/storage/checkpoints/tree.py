"""Nests of Python values and arrays as a JSON tree, whose arrays go to a tensor file under their paths."""

import json
import math
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from gpupipe.core import nest
from gpupipe.core.errors import CheckpointError, SpecError
from gpupipe.core.values import owned
from gpupipe.storage.libraries import as_array, as_torch, library_of
from gpupipe.storage.manifest import distrusting
from gpupipe.storage.tensor_file import TensorFile

# {"type": ..., ...}. Every node has a "key"; those of containers have "children", a list of [name, node].
Tree: TypeAlias = dict[str, Any]
MOST_DEPTH = 64
_INLINE_CHARACTERS = 1024
_MAPPINGS: dict[str, Any] = {"counter": Counter, "ordered_dict": OrderedDict, "dict": dict}
_SEQUENCES: dict[str, Any] = {"tuple": tuple, "list": list, "set": set, "frozenset": frozenset, "deque": deque}
CONTAINERS = {"object", *_MAPPINGS, *_SEQUENCES}
LEAVES = {"array", "value", "float", "json", "bytes", "alias"}


def join_key(key: str, name: Any) -> str:
    step = str(name).replace("%", "%25").replace("/", "%2F")
    return f"{key}/{step}" if key else step or "%"


def is_plain(value: Any) -> bool:
    """Whether JSON holds this value exactly."""
    return value is None or type(value) in (bool, int, str) or (type(value) is float and math.isfinite(value))


class Encoder:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self._depth = 0

    def encode(self, value: Any, key: str) -> Tree:
        if library := library_of(value):
            try:
                return self._stored("array", key, as_array(value), library=library)
            except (SpecError, TypeError, BufferError) as error:
                raise CheckpointError(f"cannot store {key!r}: {error}") from error
        if isinstance(value, bytes):
            return self._stored("bytes", key, bytes(value))
        if _is_json(value):
            text = json.dumps(value)
            if len(text) > _INLINE_CHARACTERS or isinstance(value, dict):
                return self._stored("json", key, text.encode())
            return {"type": "value", "key": key, "value": json.loads(text)}
        if type(value) is float:
            return {"type": "float", "key": key, "value": repr(value)}
        return self.container(value, key, self.encode)

    def container(self, value: Any, key: str, encode: Callable[[Any, str], Tree]) -> Tree:
        if isinstance(value, Mapping):
            kind = next((name for name, kind in _MAPPINGS.items() if isinstance(value, kind)), "dict")
            # PyTorch keeps its modules' versions on the side, and joins their names with dots.
            versions = getattr(value, "_metadata", None) if kind == "ordered_dict" else None
            node = self.parent(kind, key, value.items(), encode, dotted=versions is not None)
            return node if versions is None else {**node, "metadata": dict(versions)}
        for kind, sequence in _SEQUENCES.items():
            if isinstance(value, sequence):
                node = self.parent(kind, key, zip(names_of(value), value, strict=True), encode)
                if hasattr(value, "_fields"):
                    structure = nest.flatten(value._make(range(len(value))))[1]
                    nest.remember_named_tuples(structure)
                    node["named"] = nest.to_json(structure)
                return {**node, "maxlen": value.maxlen} if kind == "deque" else node
        raise CheckpointError(
            f"cannot store {key!r}, a {type(value).__name__}: use arrays, numbers, text, and containers of them"
        )

    def parent(
        self, kind: str, key: str, parts: Iterable[Any], encode: Callable[[Any, str], Tree], dotted: bool = False
    ) -> Tree:
        if self._depth >= MOST_DEPTH:
            raise CheckpointError(f"cannot store {key[:200]!r}: it is nested more than {MOST_DEPTH} deep")
        self._depth += 1
        children, keys = [], set()
        for name, part in parts:
            name = name.item() if isinstance(name, np.generic) else name
            below = join_key(key, name)
            below = key + below[len(key) :].replace(".", "/") if dotted else below
            if below in keys:
                raise CheckpointError(f"two values would be stored as {below!r}; give one another name")
            keys.add(below)
            children.append([_name_to_json(name, key), encode(part, below)])
        self._depth -= 1
        return {"type": kind, "key": key, "children": children}

    def _stored(self, kind: str, key: str, value: Any, **details: Any) -> Tree:
        self.arrays[key] = value
        return {"type": kind, "key": key, **details}


def names_of(sequence: Any) -> Iterable[Any]:
    return getattr(sequence, "_fields", None) or range(len(sequence))


def _is_json(value: Any) -> bool:
    if type(value) is dict:
        return isinstance(value.get("format"), str) and value["format"] == "gpupipe.iterator"
    return is_plain(value) or (type(value) is list and all(map(is_plain, value)))


def _name_to_json(name: Any, key: str) -> Any:
    if isinstance(name, tuple):
        return [_name_to_json(part, key) for part in name]
    if isinstance(name, bytes):
        return {"bytes": name.hex()}
    if not is_plain(name):
        raise CheckpointError(f"cannot store {key!r}: it has a {type(name).__name__} as a key; use text or numbers")
    return name


def _name_from_json(name: Any) -> Any:
    if isinstance(name, dict):
        return bytes.fromhex(name["bytes"])
    return tuple(map(_name_from_json, name)) if isinstance(name, list) else name


def children_of(node: Tree) -> dict[Any, Tree]:
    return {_name_from_json(name): child for name, child in node["children"]}


def nodes_of(node: Tree, depth: int = 0) -> Iterable[Tree]:
    """Every node, parents first. Raises `ValueError` or the like for a tree that is malformed."""
    if depth > MOST_DEPTH or not isinstance(node["key"], str) or node["type"] not in CONTAINERS | LEAVES:
        raise ValueError("its tree is malformed or too deep")
    yield node
    for child in children_of(node).values() if node["type"] in CONTAINERS else ():
        yield from nodes_of(child, depth + 1)


class Decoder:
    """With `as_numpy`, every library's arrays come back as NumPy's."""

    def __init__(self, tree: Tree, file: TensorFile, name: object, as_numpy: bool = False) -> None:
        self.tree, self.file, self.name, self._as_numpy = tree, file, name, as_numpy
        with distrusting(name):
            self.nodes = {node["key"]: node for node in nodes_of(tree)}
            if tree["type"] not in CONTAINERS:
                raise ValueError("its tree has no named parts")
            for node in self.nodes.values():
                if node["type"] in ("array", "json", "bytes") and node["key"] not in file.specs:
                    raise ValueError(f"{file.path} has no {node['key']!r:.200}")
                if node["type"] == "alias" and self.nodes[node["of"]]["type"] == "alias":
                    raise ValueError("an alias names another")

    def resolve(self, node: Tree) -> Tree:
        return self.nodes[node["of"]] if node["type"] == "alias" else node

    def decode(self, node: Tree) -> Any:
        """A value that shares no memory with the file. Objects come back as dicts."""
        with distrusting(self.name):
            return self._once(node, {})

    def _once(self, node: Tree, decoded: dict[str, Any]) -> Any:
        node = self.resolve(node)
        if node["key"] not in decoded:
            decoded[node["key"]] = None  # what an object's reference to its own parent becomes
            decoded[node["key"]] = self._decode(node, decoded)
        return decoded[node["key"]]

    def _decode(self, node: Tree, decoded: dict[str, Any]) -> Any:
        match kind := node["type"]:
            case "value":
                return node["value"]
            case "float":
                return float(node["value"])
            case "bytes":
                return bytes(self.file.read(node["key"]))
            case "json":
                return json.loads(self.file.read(node["key"]))
            case "array":
                return self._array(self.file.read(node["key"]), node["library"])
        parts = {name: self._once(child, decoded) for name, child in children_of(node).items()}
        if "named" in node:
            return nest.from_json(node["named"]).unflatten(parts.values())
        if kind in _SEQUENCES:
            return deque(parts.values(), node["maxlen"]) if kind == "deque" else _SEQUENCES[kind](parts.values())
        mapping = _MAPPINGS.get(kind, dict)(parts)
        if "metadata" in node:
            mapping._metadata = OrderedDict(node["metadata"])
        return mapping

    def _array(self, view: Any, library: str) -> Any:
        if library == "scalar":
            return np.array(view)[()]
        if library == "numpy" or self._as_numpy:
            return np.array(view) if isinstance(view, np.ndarray) else owned(view)
        if library == "torch":
            return as_torch(view)
        import jax

        array = jax.numpy.array(view)
        if array.dtype != view.dtype:
            raise CheckpointError(f"JAX would narrow a saved {view.dtype} array; turn on jax_enable_x64")
        return jax.random.wrap_key_data(array) if library == "jax_key" else array
