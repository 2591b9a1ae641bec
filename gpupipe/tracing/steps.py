"""The operations that are not elementwise, on arrays with a leading row axis. `xp` is NumPy or CuPy.

Sums see contiguous rows and products are taken row by row, so that the size of a chunk cannot change a rounding.
"""

from types import ModuleType
from typing import Any

import numpy as np

from gpupipe.core.arrays import Array, to_host


def reshape(xp: ModuleType, rows: Array, shape: tuple[int, ...]) -> Array:
    return rows.reshape(len(rows), *shape)


def transpose(xp: ModuleType, rows: Array, axes: tuple[int, ...]) -> Array:
    return rows.transpose(0, *(axis + 1 for axis in axes))


def index(xp: ModuleType, rows: Array, basic: tuple[Any, ...]) -> Array:
    return rows[(slice(None), *basic)]


def broadcast(xp: ModuleType, rows: Array, shape: tuple[int, ...]) -> Array:
    aligned = rows.reshape(len(rows), *(1,) * (len(shape) + 1 - rows.ndim), *rows.shape[1:])
    return xp.broadcast_to(aligned, (len(rows), *shape))


def for_each_row(xp: ModuleType, constant: Array, like: Array) -> Array:
    return xp.broadcast_to(constant, (len(like), *constant.shape))


# Their results may share memory with an operand.
VIEWS = frozenset({reshape, transpose, index, broadcast, for_each_row})


def along(xp: ModuleType, rows: Array, name: str, axis: Any, options: dict[str, Any]) -> Array:
    """A function such as `sum` or `sort`. `axis` counts the row axis."""
    return getattr(xp, name)(xp.ascontiguousarray(rows), axis=axis, **options)


def concatenate(xp: ModuleType, *parts_and_axis: Any) -> Array:
    return xp.concatenate(parts_and_axis[:-1], axis=parts_and_axis[-1] + 1)


def take(xp: ModuleType, rows: Array, indices: Array, axis: int) -> Array:
    return xp.take(rows, indices, axis=axis + 1)


def look_up(xp: ModuleType, table: Array, indices: Array) -> Array:
    return xp.take(table, indices, axis=0)


def pick(xp: ModuleType, rows: Array, indices: Array) -> Array:
    """From each row, the items that the same row of `indices` names."""
    return rows[xp.arange(len(rows)).reshape(len(rows), *(1,) * (indices.ndim - 1)), indices]


def search(xp: ModuleType, ordered: Array, values: Array, side: str) -> Array:
    return xp.searchsorted(ordered, xp.ascontiguousarray(values), side=side)


def assign(xp: ModuleType, rows: Array, values: Array, basic: tuple[Any, ...]) -> Array:
    changed = rows.copy()
    changed[(slice(None), *basic)] = values
    return changed


def matmul(xp: ModuleType, left: Array, right: Array) -> Array:
    return xp.matmul(xp.ascontiguousarray(left), xp.ascontiguousarray(right))


def for_each_item(xp: ModuleType, rows: Array, lengths: Array) -> Array:
    """Each row once for each item of the same row of a ragged value."""
    if xp is np:
        return np.repeat(rows, lengths, axis=0)
    return xp.take(rows, xp.asarray(np.repeat(np.arange(len(rows)), to_host(lengths))), axis=0)
