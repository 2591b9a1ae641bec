"""Putting a checkpoint into live objects. Everything is checked and verified before anything is changed."""

import copy
from collections.abc import Callable, Mapping, MutableMapping
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from gpupipe.checkpoint.arrays import check_array, copies_into, jax_replacement
from gpupipe.checkpoint.objects import (
    Stateful,
    attributes_of,
    converted,
    is_converted,
    is_tracked,
    is_value,
    naming_of,
    stateful,
)
from gpupipe.checkpoint.states import check_state
from gpupipe.core.errors import CheckpointError
from gpupipe.core.ragged import Ragged
from gpupipe.storage.checkpoints.tree import CONTAINERS, Decoder, Tree, children_of, join_key, names_of, nodes_of
from gpupipe.storage.libraries import is_instance, library_of

_KEPT: Any = object()


class Restore:
    """Each step returns what must take the place of its value in the parent, or `_KEPT`."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._states: list[tuple[Any, Stateful, Any]] = []
        self._writes: list[Callable[[], object]] = []
        self._done: dict[int, tuple[Any, Any]] = {}
        self._used: set[str] = set()
        # Keys of the program's values that the checkpoint lacks.
        self.missing: list[str] = []

    def plan(self, root: Any, objects: dict[str, Any]) -> None:
        tree = self._decoder.tree
        self._parts(objects, children_of(tree), "", objects.__setitem__)
        if root is not None:
            rest = {**tree, "children": [pair for pair in tree["children"] if pair[0] not in list(objects)]}
            if self._restore(root, rest, "") is not _KEPT:
                raise CheckpointError(
                    f"a {type(root).__name__} cannot be changed in place; pass it by name, not as root"
                )

    def unused(self) -> list[str]:
        """Keys of the saved values that nothing took."""
        leaves = (node for node in self._decoder.nodes.values() if node["type"] not in (*CONTAINERS, "alias"))
        return [node["key"] for node in leaves if node["key"] not in self._used]

    def apply(self) -> None:
        """An object's own `load_state_dict` may still refuse; those before it are then put back as they were."""
        with ExitStack() as undo:
            for value, own, state in sorted(self._states, key=lambda entry: _is_module(entry[0])):
                if not _is_module(value):
                    with suppress(CheckpointError):  # a closed iterator has no state to go back to
                        undo.callback(_put_back, own, _snapshot(value, own))
                own.put(state)
            undo.pop_all()
        for write in self._writes:
            write()

    def _take(self, node: Tree) -> Any:
        self._used.update(part["key"] for part in nodes_of(node))
        self._used.update(part["of"] for part in nodes_of(node) if part["type"] == "alias")
        return self._decoder.decode(node)

    def _restore(self, value: Any, node: Tree, key: str) -> Any:
        node = self._decoder.resolve(node)
        if is_value(value):
            return self._value(value, node, key)
        if is_converted(value):
            return self._converted(value, node, key)
        if not is_tracked(value):
            return _KEPT
        if id(value) in self._done and not isinstance(value, tuple):
            return self._done[id(value)][1]
        self._done[id(value)] = value, _KEPT
        if (level := naming_of(type(value)).level) is not None:
            key, below = join_key(key, level), self._children(value, node, key).get(level)
            if below is None:
                self.missing.append(key)
                return _KEPT
            node = self._decoder.resolve(below)
        self._done[id(value)] = value, self._contents(value, node, key)
        return self._done[id(value)][1]

    def _contents(self, value: Any, node: Tree, key: str) -> Any:
        if own := stateful(value):
            state = self._take(node)
            check_state(value, own, state, key)
            self._states.append((value, own, state))
            return _KEPT
        if library_of(value):
            return self._array(value, node, key)
        if isinstance(value, list | dict) and key and self._is_refilled(value, node):
            saved = self._take(node)
            if not isinstance(saved, dict if isinstance(value, dict) else list | tuple):
                raise self._mismatch(value, node, key)
            self._writes += [value.clear, partial(_refill, value, saved)]
            return _KEPT
        children = self._children(value, node, key)
        if isinstance(value, list | MutableMapping):
            parts = dict(enumerate(value) if isinstance(value, list) else value)
            self._parts(parts, children, key, value.__setitem__)
        elif isinstance(value, tuple | Mapping):
            return self._rebuilt(value, children, key)
        else:
            attributes = attributes_of(value)
            parts = {name: getattr(value, attribute) for name, attribute in attributes.items()}
            # Past a frozen dataclass's guard, as its own __init__ goes.
            self._parts(parts, children, key, lambda name, new: object.__setattr__(value, attributes[name], new))
        return _KEPT

    def _is_refilled(self, value: list[Any] | dict[Any, Any], node: Tree) -> bool:
        """A container with nothing to restore in place, such as a history of losses, takes the saved contents."""
        empty = not value or (isinstance(value, list) and all(map(is_value, value)))
        return empty and not self._holds_objects(node)

    def _holds_objects(self, node: Tree) -> bool:
        return any(self._decoder.resolve(part)["type"] == "object" or part.get("own") for part in nodes_of(node))

    def _children(self, value: Any, node: Tree, key: str) -> dict[Any, Tree]:
        if node["type"] not in CONTAINERS:
            if isinstance(value, list) and node["type"] in ("value", "json"):
                return {}
            raise self._mismatch(value, node, key)
        return children_of(node)

    def _parts(self, parts: Mapping[Any, Any], children: dict[Any, Tree], key: str, put: Callable[..., object]) -> None:
        changed = self._replacements(parts, children, key)
        self._writes += [partial(put, name, new) for name, new in changed]

    def _replacements(self, parts: Mapping[Any, Any], children: dict[Any, Tree], key: str) -> list[tuple[Any, Any]]:
        changed = []
        for name, part in parts.items():
            if name not in children:
                # A checkpoint need not hold an enum member or a complex number.
                self.missing += [] if is_converted(part) else [join_key(key, name)]
            elif (new := self._restore(part, children[name], join_key(key, name))) is not _KEPT:
                changed.append((name, new))
        return changed

    def _rebuilt(self, value: Any, children: dict[Any, Tree], key: str) -> Any:
        parts = dict(zip(names_of(value), value, strict=True) if isinstance(value, tuple) else value)
        changed = self._replacements(parts, children, key)
        if not changed:
            return _KEPT
        parts.update(changed)
        if isinstance(value, Mapping):
            return type(value)(parts)  # type: ignore[call-arg]
        return value._make(parts.values()) if hasattr(value, "_make") else type(value)(parts.values())

    def _value(self, value: Any, node: Tree, key: str) -> Any:
        if self._holds_objects(node):
            return _KEPT  # there is no object to put it in, so it stays unused
        saved = self._take(node)
        if library_of(value) and library_of(saved):
            check_array(value, saved.shape, saved.dtype, key)
        elif value is not None and not is_value(saved) and getattr(saved, "shape", None) != ():
            raise self._mismatch(value, node, key)
        return saved

    def _converted(self, value: Any, node: Tree, key: str) -> Any:
        if node["type"] == "object":  # left out when it was written
            return _KEPT
        saved = self._take(node)
        try:
            return converted(value, saved) if node.get("own") else saved
        except (KeyError, ValueError, TypeError):
            raise CheckpointError(
                f"{key!r} is {saved!r:.80} in the checkpoint, which is no {type(value).__name__}"
            ) from None

    def _array(self, value: Any, node: Tree, key: str) -> Any:
        saved = self._decoder.file.read(node["key"]) if node["type"] == "array" else None
        if saved is None or isinstance(value, Ragged) != isinstance(saved, Ragged):
            raise self._mismatch(value, node, key)
        self._used.add(node["key"])
        if library_of(value) in ("jax", "jax_key"):
            return jax_replacement(value, saved, key)
        self._writes += copies_into(value, saved, key)
        return _KEPT

    def _mismatch(self, value: Any, node: Tree, key: str) -> CheckpointError:
        saved = self._decoder.file.specs[node["key"]] if node["type"] == "array" else f"a {node['type']}"
        return CheckpointError(f"{key!r} is {saved} in the checkpoint, but a {type(value).__name__} in the program")


def _refill(container: Any, saved: Any) -> None:
    if isinstance(container, list):
        container.extend(saved)
    else:
        for name, part in saved.items():
            container[name] = part


def _is_module(value: Any) -> bool:
    """PyTorch's modules are checked in full beforehand, so they go last and need no copy to go back to."""
    return is_instance(value, "torch.nn", "Module")


def _snapshot(value: Any, own: Stateful) -> Any:
    # An optimiser replaces its tensors rather than write to them.
    return own.get() if is_instance(value, "torch.optim", "Optimizer") else copy.deepcopy(own.get())


def _put_back(own: Stateful, state: Any) -> None:
    with suppress(Exception):  # the error that led here is the one to report
        own.put(state)
