"""Datasets from files that other programs wrote."""

from typing import Any, Self

from gpupipe.core.node import Node
from gpupipe.core.random import Stream
from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.shuffle import Shuffle


class Files(DatasetBase):
    @classmethod
    def list_files(
        cls, file_pattern: Any, shuffle: bool | None = None, seed: int | None = None, name: str | None = None
    ) -> Self:
        """The paths that match one or several patterns: shuffled anew each pass, or sorted with `shuffle=False`."""
        from gpupipe.sources.file_list import ListFiles, as_paths, matching

        paths = tuple(sorted(matching("list_files", as_paths("list_files", file_pattern))))
        node: Node = ListFiles(paths, name=name)
        if shuffle is None or shuffle:
            node = Shuffle(node, len(paths), Stream("list_files", seed, "order"))
        return cls._of(node)
