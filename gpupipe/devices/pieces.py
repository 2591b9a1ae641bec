"""Gathering the last step of a pass a little at a time, as the user asks for it.

Pieces that fit the cores' own caches are copied fastest, but are too small to pay for a trip through the cursors. So
the cursors make a long chunk of ids, and each piece of it costs only its allocation and its copy.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Fresh, Rows
from gpupipe.core.ids import Ids, as_array
from gpupipe.core.spec import TensorSpec
from gpupipe.devices.cpu import memory
from gpupipe.devices.cpu.copies import RowCopier
from gpupipe.devices.cpu.pool import cpu_count
from gpupipe.devices.loading import load_columns
from gpupipe.devices.registry import CPU

_BYTES_PER_CORE = 3 << 18
# A column with less than this share of the bytes is not worth a call for each piece.
_LEAST_SHARE = 1 / 8


class Deferred(Column):
    """Rows on the host that are worked out as they are gathered, by a kernel that refuses none."""

    def __init__(self, rows: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self._rows, self.shape, self.dtype = rows, shape, dtype

    @abstractmethod
    def copy(self, ids: Ids, out: np.ndarray) -> None: ...

    def __len__(self) -> int:
        return self._rows

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec(self.shape, self.dtype)

    @property
    def row_bytes(self) -> float:
        return math.prod(self.shape) * self.dtype.itemsize

    def resolve(self, ids: Ids) -> tuple[Column, Ids]:
        out = memory.empty((len(ids), *self.shape), self.dtype)
        self.copy(ids, out)
        return Fresh(out), range(len(ids))


def load_but_pieces(chunk: Chunk) -> tuple[Chunk, float]:
    """`chunk` with all loaded but what is left to `pieces`, and the bytes that a row has in that."""
    least = chunk.row_bytes * _LEAST_SHARE
    left = {index: column for index, column in enumerate(chunk.columns) if _can_wait(column, least)}
    loaded = iter(load_columns([column for index, column in enumerate(chunk.columns) if index not in left]))
    columns = [left[index] if index in left else next(loaded) for index in range(len(chunk.columns))]
    return chunk.with_columns(columns), sum([column.row_bytes for column in left.values()])


def host_source(rows: Rows) -> np.ndarray | None:
    """The array, if these rows are of a source on the host and stay there. Waiting for them keeps no memory alive."""
    base = rows.base
    return base.array if type(base) is Dense and base.lasting and rows.device == base.device == HOST else None


def _can_wait(column: Column, least_bytes: float) -> bool:
    if type(column) is not Rows or column.device != HOST or (size := column.row_bytes) <= least_bytes:
        return False
    source = host_source(column)
    return isinstance(column.base, Deferred) if source is None else RowCopier.suits(source, size * len(column))


def pieces(chunk: Chunk) -> Iterator[Chunk]:
    """Loaded chunks that make up one from `load_but_pieces`."""
    slicers = [_gatherer(column) if type(column) is Rows else column.slice for column in chunk.columns]
    step = int(min(_BYTES_PER_CORE * cpu_count(), CPU.chunk_bytes) / chunk.row_bytes) or 1
    for start in range(0, chunk.rows, step):
        stop = min(start + step, chunk.rows)
        yield Chunk(chunk.structure, [slicer(start, stop) for slicer in slicers], stop - start)


def _gatherer(rows: Rows) -> Callable[[int, int], Column]:
    base: Any = rows.base
    copier, width = base if isinstance(base, Deferred) else RowCopier(base.array), len(rows.ids) // len(rows)
    shape, dtype = (*rows.group, *base.spec.shape), base.spec.dtype
    ids = rows.ids if isinstance(rows.ids, range) else as_array(rows.ids)

    def gather(start: int, stop: int) -> Column:
        out = memory.empty((stop - start, *shape), dtype)
        copier.copy(ids[start * width : stop * width], out)
        return Dense(out)

    return gather
