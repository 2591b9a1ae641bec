"""Datasets from files that other programs wrote."""

from collections.abc import Sequence
from typing import Any, Self

from gpupipe.core.node import Node
from gpupipe.core.random import Stream
from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.shuffle import Shuffle
from gpupipe.sources import tabular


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

    @classmethod
    def from_parquet(
        cls, files: Any, columns: Sequence[str] | None = None, fill_nulls: Any = None, name: str | None = None
    ) -> Self:
        """A dict for each row of Parquet files, given as paths, patterns or folders.

        `fill_nulls` is a dict from column to value, or one value for every column that can hold it.
        """
        tabular.require_pyarrow("from_parquet")
        from gpupipe.sources.file_list import as_paths
        from gpupipe.sources.parquet import Parquet
        from gpupipe.sources.parquet_files import find

        paths, partitions = find(as_paths("from_parquet", files))
        names = None if columns is None else (columns,) if isinstance(columns, str) else tuple(columns)
        node = Parquet(tuple(paths), partitions, fill_nulls, names, name=name)
        node.spec  # noqa: B018 - bad input is refused now, not at the first element
        return cls._of(node)
