"""Gather and pad loops. Those that only copy take raw addresses, so one compiled version serves every dtype."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpupipe.core.jit import kernel

_LINE = 64
# Rows are requested this far ahead, so that their cache misses overlap.
_AHEAD = 16
_PREFETCH_BYTES = 512
_AHEAD_BYTES = 4096


@intrinsic
def _copy(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, to, start, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), int32(0), int32(3), int32(1)])

    return types.void(types.int64), generate


@kernel(inline="always")
def _request(address: int, size: int) -> None:
    for line in range(address & -_LINE, address + min(size, _PREFETCH_BYTES), _LINE):
        _prefetch(line)


@kernel(inline="always")
def _gather_small(target: int, source: int, stride: int, size: int, ids: np.ndarray) -> None:
    for row in range(len(ids)):
        _copy(target + row * size, source + ids[row] * stride, size)


@kernel
def gather(target: int, source: int, stride: int, size: int, ids: np.ndarray) -> None:
    # A constant size becomes one load and one store.
    if size == 8:
        _gather_small(target, source, stride, 8, ids)
    elif size == 4:
        _gather_small(target, source, stride, 4, ids)
    elif size == 1:
        _gather_small(target, source, stride, 1, ids)
    else:
        for row in range(len(ids)):
            if row + _AHEAD < len(ids):
                _request(source + ids[row + _AHEAD] * stride, size)
            _copy(target + row * size, source + ids[row] * stride, size)


@kernel
def pad(
    target: int,
    source: int,
    size: int,
    starts: np.ndarray,
    lengths: np.ndarray,
    offsets: np.ndarray,
    filler: int,
    filler_bytes: int,
) -> None:
    for row in range(len(starts)):
        if row + _AHEAD < len(starts):
            _request(source + starts[row + _AHEAD] * size, lengths[row + _AHEAD] * size)
        start, end = target + offsets[row] * size, target + offsets[row + 1] * size
        _copy(start, source + starts[row] * size, lengths[row] * size)
        for address in range(start + lengths[row] * size, end, filler_bytes):
            _copy(address, filler, min(filler_bytes, end - address))


ADD, SUBTRACT, SUBTRACT_FROM, MULTIPLY, DIVIDE = range(5)


@kernel(inline="always")
def _apply(code: int, values: np.ndarray, constants: np.ndarray) -> None:
    if code == ADD:
        for item in range(len(values)):
            values[item] += constants[item]
    elif code == SUBTRACT:
        for item in range(len(values)):
            values[item] -= constants[item]
    elif code == SUBTRACT_FROM:
        for item in range(len(values)):
            values[item] = constants[item] - values[item]
    elif code == MULTIPLY:
        for item in range(len(values)):
            values[item] *= constants[item]
    else:
        for item in range(len(values)):
            values[item] /= constants[item]


@kernel(inline="always")
def _from_half(number: Any) -> np.float32:
    """Numba has no float16. Infinities and NaNs all come out as infinite."""
    bits = np.uint32(number)
    moved = np.uint32((bits & np.uint32(0x8000)) << np.uint32(16) | (bits & np.uint32(0x7FFF)) << np.uint32(13))
    return moved.view(np.float32) * np.float32(2.0**112 if bits & np.uint32(0x7C00) != 0x7C00 else np.inf)


# The sum may be taken in any order, which vectorises it, but NaNs must be respected.
@kernel(fastmath={"reassoc"}, _nrt=False)
def _has_flaws(values: np.ndarray) -> bool:
    zero = total = values.dtype.type(0)
    for item in range(len(values)):
        total += values[item] * zero
    return total != 0


# Without reference counts, a slice costs nothing.
@kernel(_nrt=False)
def gather_and_compute(
    out: np.ndarray, source: np.ndarray, halves: bool, ids: np.ndarray, codes: np.ndarray, constants: np.ndarray
) -> bool:
    """`source[ids]`, flat and cast, then each of `codes` with its row of `constants`, which repeats.

    It works a period of the constants at a time, so the arithmetic runs while the next rows are on their way.
    With `halves`, the source holds the bits of float16 values. Returns whether every result is finite.
    """
    width, period = source.shape[1], constants.shape[1]
    row, column, flaws = 0, 0, False
    is_long = source.strides[0] > 4 * _AHEAD_BYTES
    rows_ahead = 0 if is_long else min(-(-_AHEAD_BYTES // source.strides[0]), _AHEAD)
    items_ahead = _AHEAD_BYTES // source.itemsize if is_long else 0
    for start in range(0, len(out), period):
        values = out[start : start + period]
        filled = 0
        while filled < len(values):
            count = min(width - column, len(values) - filled)
            # The bytes that will be wanted a fixed distance on, in this row or a later one.
            coming = ids[min(row + rows_ahead, len(ids) - 1)] * width + column + items_ahead
            first = np.int64(source.ctypes.data) + coming * source.itemsize
            for line in range(first & -_LINE, first + count * source.itemsize, _LINE):
                _prefetch(line)
            target, origin = values[filled:], source[ids[row], column:]
            if halves:
                for item in range(count):
                    target[item] = _from_half(origin[item])
            else:
                for item in range(count):
                    target[item] = origin[item]
            filled, column = filled + count, column + count
            if column == width:
                row, column = row + 1, 0
        for step in range(len(codes)):
            _apply(codes[step], values, constants[step])
        flaws |= _has_flaws(values)
    return not flaws
