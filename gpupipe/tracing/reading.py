"""Getting at what a lifted function reads from a column, and no more."""

import numpy as np

from gpupipe.core.arrays import Array
from gpupipe.core.columns import Column, Dense, Jagged, Rows, as_rows
from gpupipe.core.ids import Ids
from gpupipe.core.text import text_array
from gpupipe.devices.loading import load_column


def resolved(column: Column) -> tuple[Column, Ids]:
    rows = as_rows(column)
    return rows.base.resolve(rows.ids)


def without_copy(column: Column) -> Column:
    """A view of the source, only for reading, where the rows lie side by side in it. Otherwise resolved `Rows`."""
    if type(column) is not Rows:
        return column
    base, ids = column.base.resolve(column.ids)
    if isinstance(ids, range) and (ids.step == 1 or len(ids) == 1) and base.device == column.device:
        if isinstance(base, Dense) and _is_plain(array := base.array[ids.start : ids.start + len(ids)]):
            return Dense(array.reshape(len(column), *column.group, *array.shape[1:]))
        if isinstance(base, Jagged) and _is_plain(base.values):
            return base.slice(ids.start, ids.start + len(ids))
    return Rows(base, ids, column.group, column.device)


def _is_plain(array: Array) -> bool:
    return array.flags.c_contiguous and array.dtype.isnative and getattr(array.flags, "aligned", True)


def loaded(column: Column) -> Array:
    """A dense column's array, or the items of a ragged one."""
    if type(column) is Rows:
        column = load_column(column)
    assert isinstance(column, Dense | Jagged)
    array = column.array if isinstance(column, Dense) else column.trimmed().values
    # Results would inherit a subclass such as `np.memmap`.
    return np.asarray(array) if isinstance(array, np.ndarray) else array


def lengths(column: Column) -> np.ndarray:
    base, ids = resolved(column)
    if isinstance(base, Jagged):
        return base.spans(ids)[1]
    return np.fromiter(map(len, loaded(base.take(ids))), np.int64, len(ids))


def equals(column: Column, text: bytes) -> np.ndarray:
    base, ids = resolved(column)
    if not isinstance(base, Jagged):
        return loaded(base.take(ids)) == text_array([text])
    starts, sizes = base.spans(ids)
    same = sizes == len(text)
    candidates = base.values[starts[same, None] + np.arange(len(text))]
    same[same] = (candidates == np.frombuffer(text, np.uint8)).all(axis=1)
    return same
