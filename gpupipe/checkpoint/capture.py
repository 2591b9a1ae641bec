"""From a graph of objects to a tree and its arrays."""

from collections.abc import Mapping
from typing import Any

from gpupipe.checkpoint.objects import (
    attributes_of,
    is_converted,
    is_plain_object,
    is_tracked,
    is_value,
    naming_of,
    simplified,
    stateful,
)
from gpupipe.core.errors import CheckpointError
from gpupipe.storage.checkpoints.tree import Encoder, Tree, is_plain
from gpupipe.storage.libraries import library_of


class Capture:
    def __init__(self) -> None:
        self.encoder = Encoder()
        # An object that is reached twice is stored once, under the key of the first time.
        self._seen: dict[int, tuple[str, Any]] = {}

    def top(self, root: Any, objects: Mapping[str, Any]) -> Tree:
        """The root's parts and the named objects, side by side."""
        named = self.encoder.parent("object", "", objects.items(), self._given)
        if root is None:
            return named
        tree = self._given(root, "")
        if "children" not in tree:
            raise CheckpointError(f"root must have named parts, and a {type(root).__name__} has none; give it a name")
        if both := {name for name, _ in tree["children"] if isinstance(name, str)} & objects.keys():
            raise CheckpointError(f"the root has its own {min(both)!r}; give the other object another name")
        return {**tree, "children": tree["children"] + named["children"]}

    def _given(self, value: Any, key: str) -> Tree:
        if not is_tracked(value):
            raise CheckpointError(
                f"cannot store {key or 'root'!r}, a {type(value).__name__}: it has no state_dict and no attributes to "
                "restore" + "; pass iter(dataset), not the dataset" * hasattr(value, "element_spec")
            )
        return self._capture(value, key)

    def _capture(self, value: Any, key: str) -> Tree:
        if is_value(value):
            return self.encoder.encode(value, key)
        if is_converted(value):
            return {**self.encoder.encode(simplified(value), key), "own": True}
        if not is_tracked(value):
            return {"type": "object", "key": key, "children": []}
        if id(value) in self._seen:
            return {"type": "alias", "key": key, "of": self._seen[id(value)][0]}
        if not isinstance(value, tuple):
            self._seen[id(value)] = key, value
        if (level := naming_of(type(value)).level) is not None:
            return self.encoder.parent("object", key, [(level, value)], self._contents)
        return self._contents(value, key)

    def _contents(self, value: Any, key: str) -> Tree:
        if own := stateful(value):
            return {**self.encoder.encode(own.get(), key), "own": True}
        if library_of(value) or (type(value) is list and all(map(is_plain, value))):
            return self.encoder.encode(value, key)
        if isinstance(value, Mapping | list | tuple) or not is_plain_object(value):
            return self.encoder.container(value, key, self._capture)
        parts = ((name, getattr(value, attribute)) for name, attribute in attributes_of(value).items())
        return self.encoder.parent("object", key, parts, self._capture)
