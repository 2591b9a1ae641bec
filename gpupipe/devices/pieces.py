"""Gathering the last step of a pass a little at a time, as the user asks for it.

Pieces that fit the cores' own caches are copied fastest, but are too small to pay for a trip through the cursors. So
the cursors make a long chunk of ids, and each piece of it costs only its allocation and its copy.
"""

from collections.abc import Callable, Iterator

from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Rows
from gpupipe.core.ids import as_array
from gpupipe.devices.cpu import memory
from gpupipe.devices.cpu.copies import RowCopier
from gpupipe.devices.loading import load_columns

_PIECE_BYTES = 3 << 19
# A column with less than this share of the bytes is not worth a call for each piece.
_LEAST_SHARE = 1 / 8


def load_but_pieces(chunk: Chunk) -> tuple[Chunk, float]:
    """`chunk` with all loaded but what is left to `pieces`, and the bytes that a row has in that."""
    least = chunk.row_bytes * _LEAST_SHARE
    left = {index: column for index, column in enumerate(chunk.columns) if _can_wait(column, least)}
    loaded = iter(load_columns([column for index, column in enumerate(chunk.columns) if index not in left]))
    columns = [left[index] if index in left else next(loaded) for index in range(len(chunk.columns))]
    return chunk.with_columns(columns), sum([column.row_bytes for column in left.values()])


def _can_wait(column: Column, least_bytes: float) -> bool:
    if type(column) is not Rows or type(column.base) is not Dense or not column.device == column.base.device == HOST:
        return False
    size = column.row_bytes
    return column.base.lasting and size > least_bytes and RowCopier.suits(column.base.array, size * len(column))


def pieces(chunk: Chunk) -> Iterator[Chunk]:
    """Loaded chunks that make up one from `load_but_pieces`."""
    slicers = [_gatherer(column) if type(column) is Rows else column.slice for column in chunk.columns]
    step = int(_PIECE_BYTES / chunk.row_bytes) or 1
    for start in range(0, chunk.rows, step):
        stop = min(start + step, chunk.rows)
        yield Chunk(chunk.structure, [slicer(start, stop) for slicer in slicers], stop - start)


def _gatherer(rows: Rows) -> Callable[[int, int], Column]:
    assert isinstance(rows.base, Dense)
    source, width = rows.base.array, len(rows.ids) // len(rows)
    copier, shape, dtype = RowCopier(source), (*rows.group, *source.shape[1:]), source.dtype
    ids = rows.ids if isinstance(rows.ids, range) else as_array(rows.ids)

    def gather(start: int, stop: int) -> Column:
        out = memory.empty((stop - start, *shape), dtype)
        copier.copy(ids[start * width : stop * width], out)
        return Dense(out)

    return gather
