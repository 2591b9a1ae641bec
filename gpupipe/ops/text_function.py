"""The base of map functions that work on the bytes of many texts at once, before or after `batch`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects, as_rows
from gpupipe.core.ragged import offsets_of
from gpupipe.core.text import text_array
from gpupipe.devices.loading import load_column
from gpupipe.ops.function import ChunkFunction


class Texts(NamedTuple):
    """Text `i` is `lengths[i]` bytes of `data` from `starts[i]`. An element is an array of them, of shape `group`."""

    data: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    group: tuple[int, ...]

    @classmethod
    def of(cls, data: np.ndarray, starts: np.ndarray, lengths: np.ndarray, group: tuple[int, ...]) -> "Texts":
        # Numba would compile each kernel again for data that is writable.
        data = np.ascontiguousarray(data).view()
        data.flags.writeable = False
        return cls(data, starts, lengths, group)

    @classmethod
    def joined(cls, array: np.ndarray) -> "Texts":
        """From an object array with a row for each element."""
        items = array.ravel().tolist()
        lengths = np.fromiter(map(len, items), np.int64, len(items))
        return cls.of(np.frombuffer(b"".join(items), np.uint8), offsets_of(lengths)[:-1], lengths, array.shape[1:])


class TextFunction(ChunkFunction):
    @abstractmethod
    def on_texts(self, texts: Texts, rows: int) -> Sequence[Chunk]:
        """One result or failure for each of `rows` elements."""

    @abstractmethod
    def on_other(self, chunk: Chunk) -> Sequence[Chunk]:
        """The same for elements that are not text."""

    def apply(self, chunk: Chunk) -> Sequence[Chunk]:
        if chunk.structure != nest.LEAF:
            return self.on_other(chunk)
        rows = as_rows(chunk.columns[0])
        if rows.spec is not None and not rows.spec.is_text:
            return self.on_other(chunk)
        base, ids = rows.base.resolve(rows.ids)
        if isinstance(base, Jagged) and base.text:
            return self.on_texts(Texts.of(base.values, *base.spans(ids), rows.group), chunk.rows)
        return self._on_loaded(load_column(chunk.columns[0]))

    def _on_loaded(self, column: Column) -> Sequence[Chunk]:
        if isinstance(column, Dense):
            return self.on_texts(Texts.joined(column.array), len(column))
        values = column.values_by_row()
        if all(isinstance(value, bytes) for value in values):
            return self.on_texts(Texts.joined(text_array(values)), len(values))
        results: list[Chunk] = []
        for value in values:
            if isinstance(value, bytes) or (isinstance(value, np.ndarray) and value.dtype == object):
                results += self.on_texts(Texts.joined(np.array([value], object)), 1)
            else:
                results += self.on_other(Chunk.of(Objects([value], column.device)))
        return results
