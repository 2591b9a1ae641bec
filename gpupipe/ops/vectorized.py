"""`gp.vectorized`."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpupipe.core import arguments, nest
from gpupipe.core.arrays import HOST, to_host
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged
from gpupipe.core.errors import SpecError
from gpupipe.core.ragged import Ragged
from gpupipe.core.values import as_value, owned
from gpupipe.devices.loading import load
from gpupipe.devices.registry import get_device
from gpupipe.ops.batch import stack_rows
from gpupipe.ops.calls import calls
from gpupipe.ops.function import ChunkFunction
from gpupipe.tracing.purity import impurity


class Vectorized(ChunkFunction):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @property
    def pure(self) -> bool:  # type: ignore[override]
        return impurity(self.function) is None

    def apply(self, chunk: Chunk) -> Sequence[Chunk]:
        device = get_device(chunk.device)
        try:
            # The function gets a copy, because it may write to it and then raise.
            rows = chunk.take(range(chunk.rows))
            stacked = rows.with_columns([stack_rows(rows, index, rows.rows) for index in range(len(rows.columns))], 1)
        except SpecError as error:
            return self._in_halves(chunk, error)
        call = calls(self.function, load(stacked))
        try:
            with device.active():
                results = [call()]
        except Exception as error:
            return self._in_halves(chunk, error)
        try:
            with device.active():
                return [_chunk_of(*_leaves_of(results.pop()), chunk.rows, device)]
        except SpecError as error:
            return [Chunk.failure(SpecError(f"vectorized: {error}")) for _ in range(chunk.rows)]

    def _in_halves(self, chunk: Chunk, error: Exception) -> Sequence[Chunk]:
        """Narrows an error down to its element, and rows of different shapes down to runs that stack."""
        if chunk.rows == 1:
            return [Chunk.failure(error)]
        middle = chunk.rows // 2
        return [*self.apply(chunk.slice(0, middle)), *self.apply(chunk.slice(middle, chunk.rows))]


def _leaves_of(result: Any) -> tuple[list[Any], nest.Structure]:
    if result is None:
        raise SpecError("the function returned None; it must return one row for each row that it is given")
    return nest.flatten(nest.plain(result))


def _is_new(leaves: list[Any], index: int) -> bool:
    """Whether this is a plain array that nothing but the list refers to. Pythons differ in what else they count."""
    alone = [np.empty(0)]
    if type(leaves[index]) is not np.ndarray or sys.getrefcount(leaves[index]) > sys.getrefcount(alone[0]):
        return False
    flags, dtype = leaves[index].flags, leaves[index].dtype
    return flags.owndata and flags.c_contiguous and flags.writeable and dtype.isnative and dtype.kind in "biufc"


def _chunk_of(leaves: list[Any], structure: nest.Structure, rows: int, device: Any) -> Chunk:
    columns, new = [], [_is_new(leaves, index) for index in range(len(leaves))]
    for leaf, label, is_new in zip(leaves, nest.labels(structure), new, strict=True):
        value = as_value(leaf)
        shape = getattr(value, "shape", ())
        if shape[:1] != (rows,):
            raise SpecError(
                f"the function was given {rows} rows, but {label} of its result has shape {shape}; "
                "it must return one row for each row, along the first axis"
            )
        # Otherwise the function may keep or refill it.
        value = value if is_new else owned(value)
        column: Column = (
            Jagged(value.values, to_host(value.offsets).astype("int64")) if isinstance(value, Ragged) else Dense(value)
        )
        columns.append(column if device.name == HOST else device.admit(column, label, False))
    return Chunk(structure, columns, rows)


def vectorized(fn: Callable[..., Any]) -> Vectorized:
    """Declares that `fn` works row by row along a leading axis, so that it can take many elements at once.

    Each component arrives with a new first axis of any length, and each result must have that axis too. If a call
    raises, its rows are tried again in halves, until the error belongs to one element.
    """
    return Vectorized(arguments.function("vectorized", "fn", fn))
