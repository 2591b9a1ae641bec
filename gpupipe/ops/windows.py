"""A column of small datasets, held as ids until a function needs one of them."""

from collections.abc import Sequence

import numpy as np

from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Objects, Rows
from gpupipe.core.ids import Ids, as_array
from gpupipe.core.ragged import offsets_of
from gpupipe.core.values import NestedDataset
from gpupipe.sources.table import ChunkTable


class Windows(Column):
    """Window `i` has `lengths[i]` rows of `table`, `stride` apart from `starts[i]`. Nothing writes to `table`."""

    def __init__(self, table: Chunk, starts: np.ndarray, lengths: np.ndarray, stride: int = 1) -> None:
        self.table = table
        self._starts = starts
        self._lengths = lengths
        self._stride = stride

    def __len__(self) -> int:
        return len(self._starts)

    @property
    def spec(self) -> None:
        return None

    @property
    def row_bytes(self) -> float:
        return (self.table.row_bytes + 8) * int(self._lengths[0])

    @property
    def host_only(self) -> bool:
        return True

    def chunks(self, ids: Ids) -> list[Chunk]:
        rows = as_array(ids)
        spans = zip(self._starts[rows].tolist(), self._lengths[rows].tolist(), strict=True)
        return [self.table.take(range(start, start + length * self._stride, self._stride)) for start, length in spans]

    def resolve(self, ids: Ids) -> tuple[Column, Ids]:
        return Objects([NestedDataset.of(ChunkTable(chunk)) for chunk in self.chunks(ids)]), range(len(ids))

    def flattened(self, ids: Ids) -> tuple[Chunk, np.ndarray]:
        """The rows of these windows end to end, and how many each has."""
        rows = as_array(ids)
        lengths = self._lengths[rows]
        return self.table.take(runs(self._starts[rows], lengths, self._stride)), lengths


def runs(starts: np.ndarray, lengths: np.ndarray, stride: int = 1) -> np.ndarray:
    """`range(start, start + length * stride, stride)` for each pair, end to end."""
    if len(lengths) and (lengths == lengths[0]).all():
        return (starts[:, None] + np.arange(lengths[0]) * stride).ravel()
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) * stride + np.repeat(starts - offsets[:-1] * stride, lengths)


def window_tables(column: Column) -> Sequence[Chunk]:
    """The rows of each dataset in a column of windows, which a restore has turned into objects."""
    assert isinstance(column, Rows | Objects)
    if isinstance(column, Objects):
        return [dataset.node.table for dataset in column.items]
    assert isinstance(column.base, Windows)
    return column.base.chunks(column.ids)
