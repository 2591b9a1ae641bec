"""Fused elementwise operations in NumPy, block by block, so that everything between input and output stays in cache."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpupipe.core.arrays import HOST
from gpupipe.core.columns import Dense, Rows, as_rows
from gpupipe.core.forking import cached_property
from gpupipe.core.ids import as_array
from gpupipe.devices.cpu.copies import gather_into
from gpupipe.devices.cpu.pool import parallel_for
from gpupipe.devices.registry import CPU
from gpupipe.tracing.chain import Chain
from gpupipe.tracing.expression import Expr
from gpupipe.tracing.program import Fused
from gpupipe.tracing.reading import loaded

_BLOCK_BYTES = 1 << 19
# NumPy pays for each inner loop, so a short constant is repeated to at least this many items.
_TILE_ITEMS = 1 << 13


class _Gather(NamedTuple):
    source: np.ndarray
    ids: np.ndarray


def _callable(expr: Expr) -> Callable[..., Any]:
    """Takes the operands and `out`."""
    if expr.detail == "cast":
        return _cast
    if expr.detail == "where":
        return lambda condition, yes, no, out: np.copyto(out, np.where(condition, yes, no))
    if expr.detail is np.remainder and expr.dtype.kind in "iu":
        divisor = expr.args[1]
        if divisor.op == "constant" and not divisor.shape and divisor.detail > 0:
            return _remainder_by_constant
    return expr.detail


def _cast(value: np.ndarray, out: np.ndarray) -> None:
    out[...] = value


def _remainder_by_constant(value: np.ndarray, divisor: np.ndarray, out: np.ndarray) -> None:
    """NumPy divides by one integer with SIMD multiplications, but takes remainders with a division each."""
    multiple = value // divisor
    multiple *= divisor
    np.subtract(value, multiple, out=out)


class CpuKernel:
    def __init__(self, fused: Fused) -> None:
        self._fused = fused
        self._shape = shape = fused.result.shape
        self._shapes = [fused.aligned(operand) for operand in fused.operands]
        self._constant = [operand.op == "constant" for operand in fused.operands]
        self._item_bytes = max(expr.dtype.itemsize for expr in (*fused.operands, *fused.operations))
        # How many leading axes can be treated as more rows.
        self._mergeable = 0
        while self._mergeable < len(shape) and all(
            own[self._mergeable] == (1 if constant else shape[self._mergeable])
            for own, constant in zip(self._shapes, self._constant, strict=True)
        ):
            self._mergeable += 1
        self._schedules: dict[tuple[int, ...], tuple[list[np.dtype], list[int], list[Any]]] = {}
        self._tiles: dict[int, tuple[int, dict[int, np.ndarray]]] = {}

    def __call__(self, operands: Sequence[Any]) -> np.ndarray:
        """An operand is a constant, an array with a row axis, or `Rows` that have been resolved."""
        count = len(operands[self._constant.index(False)])
        out = CPU.empty((count, *self._shape), self._fused.result.dtype)
        arrays = list(operands)
        if out.size < 2 * _TILE_ITEMS:
            for index, operand in enumerate(operands):
                if not self._constant[index]:
                    array = loaded(operand) if type(operand) is Rows else operand
                    arrays[index] = array.reshape(count, *self._shapes[index])
            dtypes, _, operations = self._schedule(())
            _evaluate(operations, [*arrays, out, *map(np.empty, itertools.repeat(out.shape), dtypes)])
        elif not self._as_chain(operands[self._constant.index(False)], out):
            self._in_blocks(arrays, out)
        return out

    @cached_property
    def _chain(self) -> Chain | None:
        return Chain.of(self._fused)

    def _as_chain(self, rows: Any, out: np.ndarray) -> bool:
        rows = rows if type(rows) is Rows else as_rows(Dense(rows))
        if not Chain.suits(rows, out) or (chain := self._chain) is None:
            return False
        if not (finite := chain.run(rows, out)):
            self._chain = None  # data with NaNs in it would be computed twice
        return finite

    def _in_blocks(self, arrays: list[Any], out: np.ndarray) -> None:
        merged = self._choose_gathers(arrays)
        item = self._shape[merged:]
        count = out.size // math.prod(item)
        out = out.reshape(count, *item)
        gathers = tuple(index for index, array in enumerate(arrays) if type(array) is _Gather)
        sliced = [index for index, constant in enumerate(self._constant) if not constant and index not in gathers]
        for index in sliced:
            arrays[index] = arrays[index].reshape(count, *self._shapes[index][merged:])
        dtypes, targets, operations = self._schedule(gathers)
        period, tiles = self._tiled(merged)
        row_bytes = math.prod(item) * self._item_bytes
        block = max(1, _BLOCK_BYTES // (row_bytes * period)) * period
        whole = count - count % period
        bounds = [(start, min(start + block, whole), period) for start in range(0, whole, block)]
        bounds += [(whole, count, count - whole)] * (whole < count)
        errors = np.geterr()

        def work(first: int, last: int) -> None:
            scratch = [CPU.empty((min(block, count), *item), dtype) for dtype in dtypes]
            with np.errstate(**errors):
                for start, stop, rows in bounds[first:last]:
                    buffers = [out[start:stop], *[buffer[: stop - start] for buffer in scratch]]
                    values = [*arrays, *[buffer.reshape(-1, rows, *item) for buffer in buffers]]
                    for index, target in zip(gathers, targets, strict=True):
                        gather_into(buffers[target - len(arrays)], arrays[index].source, arrays[index].ids[start:stop])
                    for index in sliced:
                        values[index] = arrays[index][start:stop].reshape(-1, rows, *arrays[index].shape[1:])
                    for index, tile in tiles.items():
                        values[index] = tile[:rows]
                    _evaluate(operations, values)

        parallel_for(len(bounds), count * row_bytes, work, 1)

    def _choose_gathers(self, arrays: list[Any]) -> int:
        """Replaces `Rows` by what a block gathers for itself, or by arrays. Returns how many axes join the rows."""
        merged = None
        for index, rows in enumerate(arrays):
            if type(rows) is Rows:
                depth = len(rows.group)
                fits = math.prod(self._shape[depth:]) * self._item_bytes <= _BLOCK_BYTES
                same = self._fused.operands[index].shape == self._shape and merged in (None, depth)
                base = rows.base
                if fits and same and depth <= self._mergeable and isinstance(base, Dense) and base.device == HOST:
                    arrays[index], merged = _Gather(base.array, as_array(rows.ids)), depth
                else:
                    arrays[index] = loaded(rows)
        return self._mergeable if merged is None else merged

    def _tiled(self, merged: int) -> tuple[int, dict[int, np.ndarray]]:
        if merged not in self._tiles:
            item = self._shape[merged:]
            constants = {
                index: operand.detail.reshape(self._shapes[index][merged:])
                for index, operand in enumerate(self._fused.operands)
                if self._constant[index] and operand.detail.size > 1 and math.prod(item) <= _BLOCK_BYTES
            }
            period = -(-_TILE_ITEMS // math.prod(item)) if constants else 1
            tiles = {index: np.broadcast_to(array, (period, *item)).copy() for index, array in constants.items()}
            self._tiles[merged] = period, tiles
        return self._tiles[merged]

    def _schedule(self, gathers: tuple[int, ...]) -> tuple[list[np.dtype], list[int], list[Any]]:
        """The dtypes of the scratch buffers, the slot that each gather fills, and the operations on slots.

        The slots are the operands, the output and the scratch buffers. The output serves as scratch until the end.
        """
        if gathers not in self._schedules:
            fused = self._fused
            output = len(fused.operands)
            slots = {operand: index for index, operand in enumerate(fused.operands)}
            last_use = {arg: expr for expr in fused.operations for arg in expr.args}
            dtypes: list[np.dtype] = []
            free = {fused.result.dtype: [output]}

            def claim(expr: Expr) -> int:
                if not free.get(expr.dtype):
                    dtypes.append(expr.dtype)
                    free[expr.dtype] = [output + len(dtypes)]
                slots[expr] = free[expr.dtype].pop()
                return slots[expr]

            targets = [claim(fused.operands[index]) for index in gathers]
            operations = []
            for expr in fused.operations:
                inputs = [slots[arg] for arg in expr.args]
                for arg in dict.fromkeys(expr.args):
                    if last_use[arg] is expr and slots[arg] >= output:
                        free.setdefault(arg.dtype, []).append(slots[arg])
                operations.append((_callable(expr), inputs, output if expr is fused.result else claim(expr)))
            self._schedules[gathers] = dtypes, targets, operations
        return self._schedules[gathers]


def _evaluate(operations: list[Any], values: list[Any]) -> None:
    for function, inputs, target in operations:
        function(*map(values.__getitem__, inputs), out=values[target])
