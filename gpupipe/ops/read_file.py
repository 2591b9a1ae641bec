"""`gp.read_file`."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Rows
from gpupipe.core.errors import SpecError
from gpupipe.core.ids import as_array
from gpupipe.core.text import text_array
from gpupipe.devices.loading import load_column
from gpupipe.ops.function import ChunkFunction
from gpupipe.storage import filesystem


class FileContents(Dense):
    """An object array of `bytes`, and beside it the path that each came from, for error messages."""

    def __init__(self, array: np.ndarray, paths: np.ndarray) -> None:
        super().__init__(array)
        self.paths = paths

    @property
    def row_bytes(self) -> float:
        return 8 + sum(map(len, self.array.flat)) / (len(self) or 1)

    def slice(self, start: int, stop: int) -> "FileContents":
        return FileContents(self.array[start:stop], self.paths[start:stop])

    def grouped(self, size: int) -> "FileContents":
        array = super().grouped(size).array
        return FileContents(array, self.paths.reshape(array.shape))


def paths_of(column: Column) -> list[str] | None:
    """The file that each text of a column was read from, in flat order, if that is known."""
    base = column.base if isinstance(column, Rows) else column
    if not isinstance(base, FileContents):
        return None
    paths = base.paths[as_array(column.ids)] if isinstance(column, Rows) else base.paths
    return list(map(os.fsdecode, paths.flat))


@dataclass(frozen=True)
class ReadFile(ChunkFunction):
    """The contents of the file at a path or URL, or of each file in a batch of them."""

    def result_spec(self, element_spec: Any) -> Any:
        return element_spec

    def apply(self, chunk: Chunk) -> Sequence[Chunk]:
        rows: Any = load_column(chunk.columns[0]).values_by_row() if chunk.structure == nest.LEAF else [None]
        if all(isinstance(row, bytes) for row in rows):
            return self._read(text_array(rows))
        if all(isinstance(row, np.ndarray) and row.dtype == object for row in rows):
            return [result for row in rows for result in self._read_batch(row)]
        message = "read_file needs a path as text; for one component of an element, use map(gp.read_file, on=key)"
        return [Chunk.failure(SpecError(message)) for _ in range(chunk.rows)]

    def _read(self, paths: np.ndarray) -> list[Chunk]:
        chunks: list[Chunk] = []
        start = 0
        for read, group in itertools.groupby(filesystem.read_many(paths.tolist()), lambda each: type(each) is bytes):
            run: list[Any] = list(group)
            if read:
                chunks.append(Chunk.of(FileContents(text_array(run), paths[start : start + len(run)])))
            else:
                chunks += map(Chunk.failure, run)
            start += len(run)
        return chunks

    def _read_batch(self, paths: np.ndarray) -> list[Chunk]:
        contents: list[Any] = filesystem.read_many(paths.ravel().tolist())
        errors = [each for each in contents if isinstance(each, Exception)]
        if errors:
            return [Chunk.failure(errors[0])]
        return [Chunk.of(FileContents(text_array(contents).reshape(1, *paths.shape), paths[None]))]

    def __repr__(self) -> str:
        return "gpupipe.read_file"


read_file = ReadFile()
