"""`read_checkpoint`."""

from pathlib import Path
from typing import Any

import numpy as np

from gpupipe.storage.checkpoints.files import index_of, open_checkpoint, prefix_of
from gpupipe.storage.checkpoints.rotation import Rotation
from gpupipe.storage.checkpoints.tree import CONTAINERS, Tree, children_of


class CheckpointReader:
    """A checkpoint's contents, with no objects at hand. Values that are not arrays have shape () and dtype object."""

    def __init__(self, prefix: Path) -> None:
        self.path = str(prefix)
        self._decoder = open_checkpoint(prefix, as_numpy=True)
        specs = self._decoder.file.specs
        self.shapes: dict[str, Any] = {}
        self.dtypes: dict[str, np.dtype] = {}
        for key, node in self._decoder.nodes.items():
            if node["type"] == "array":
                self.shapes[key], self.dtypes[key] = specs[key].shape, specs[key].dtype
            elif node["type"] not in (*CONTAINERS, "alias"):
                number = float if node["type"] == "float" else type(node.get("value"))
                self.shapes[key], self.dtypes[key] = (), np.dtype(number if number in (bool, int, float) else object)

    def keys(self) -> list[str]:
        return list(self.shapes)

    @property
    def tree(self) -> dict[Any, Any]:
        """The objects as nested dicts, with the key of each value, or of the object that it is the same as."""

        def outline(node: Tree) -> Any:
            if node["type"] not in CONTAINERS:
                return node.get("of", node["key"])
            return {name: outline(child) for name, child in children_of(node).items()}

        return dict(outline(self._decoder.tree))

    def read(self, key: str) -> Any:
        """One array or other value, or everything under a key as a nest."""
        if key not in self._decoder.nodes:
            raise KeyError(f"{self.path} has no key {key!r}; see keys()")
        return self._decoder.decode(self._decoder.nodes[key])

    __getitem__ = read

    def __contains__(self, key: str) -> bool:
        return key in self._decoder.nodes

    def verify(self) -> None:
        self._decoder.file.verify()
        self.read("")


def read_checkpoint(path: Any) -> CheckpointReader:
    """Open a checkpoint, or the latest in a manager's directory."""
    prefix = prefix_of("read_checkpoint", path)
    latest = None
    if prefix.is_dir() and not index_of(prefix).exists():
        latest = Rotation(prefix, None, "read_checkpoint").latest(CheckpointReader)
    return latest or CheckpointReader(prefix)
