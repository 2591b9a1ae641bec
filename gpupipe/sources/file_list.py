"""`list_files`."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import xxhash

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense
from gpupipe.core.node import data
from gpupipe.core.text import text_array
from gpupipe.sources.table import Table
from gpupipe.storage import filesystem


class ListFiles(Table):
    paths: tuple[str, ...] = data()

    def build_table(self) -> Chunk:
        return Chunk(nest.LEAF, [Dense(text_array(list(map(os.fsencode, self.paths))))], len(self.paths))

    def signature(self) -> str:
        return f"{self.op} of {describe_paths(self.paths)}"


def describe_paths(paths: Sequence[str], sizes: Sequence[int | None] = ()) -> str:
    """What a state must agree on. Folders are left out, so that data may move between runs."""
    names = "/".join(map(os.path.basename, paths))
    described = f"{len(paths)} files (names {xxhash.xxh3_64_hexdigest(os.fsencode(names))})"
    if not sizes:
        return described
    return f"{described} of {sum(filter(None, sizes))} bytes (sizes {xxhash.xxh3_64_hexdigest(repr(sizes).encode())})"


def as_paths(operation: str, names: Any) -> tuple[str, ...]:
    """From one path, or any list or array of them."""
    if isinstance(names, np.ndarray):
        names = names.ravel().tolist()
    elif isinstance(names, set | frozenset):
        names = sorted(names)  # a set's order differs between processes
    try:
        one = isinstance(names, str | bytes | os.PathLike) or not isinstance(names, Iterable)
        return tuple(map(filesystem.as_path, [names] if one else names))
    except TypeError as error:
        raise TypeError(f"{operation} needs a path or a list of paths: {error}") from None


def matching(operation: str, patterns: Sequence[str]) -> list[str]:
    """The matches of each pattern in turn."""
    if not patterns:
        raise ValueError(f"{operation} needs at least one path or pattern")
    paths = []
    for pattern in patterns:
        found = filesystem.glob(pattern)
        if not found:
            relative = not (filesystem.is_remote(pattern) or os.path.isabs(pattern))
            raise FileNotFoundError(f"{operation}: nothing matches {pattern!r}" + f" in {os.getcwd()}" * relative)
        paths += found
    return paths
