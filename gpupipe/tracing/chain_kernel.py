"""The loop of `Chain`."""

from typing import Any

import numpy as np

from gpupipe.core.jit import kernel
from gpupipe.devices.cpu.crew import on_all_cores, shared
from gpupipe.devices.cpu.instructions import AHEAD_BYTES, AHEAD_ROWS, prefetch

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
def _compute_units(arguments: Any, first_unit: int, last_unit: int) -> bool:
    """`source[ids]`, flat and cast, then each of `codes` with its row of `constants`, which repeats.

    It works a period of the constants at a time, so the arithmetic runs while the next rows are on their way.
    With `halves`, the source holds the bits of float16 values. Returns whether every result is finite.
    """
    out, source, halves, ids, codes, constants, unit = arguments
    width, period = source.shape[1], constants.shape[1]
    out, ids = out[first_unit * unit * width : last_unit * unit * width], ids[first_unit * unit : last_unit * unit]
    row, column, flaws = 0, 0, False
    is_long = source.strides[0] > 4 * AHEAD_BYTES
    rows_ahead = 0 if is_long else min(-(-AHEAD_BYTES // source.strides[0]), AHEAD_ROWS)
    items_ahead = AHEAD_BYTES // source.itemsize if is_long else 0
    for start in range(0, len(out), period):
        values = out[start : start + period]
        filled = 0
        while filled < len(values):
            count = min(width - column, len(values) - filled)
            # The bytes that will be wanted a fixed distance on, in this row or a later one.
            coming = ids[min(row + rows_ahead, len(ids) - 1)] * width + column + items_ahead
            prefetch(np.int64(source.ctypes.data) + coming * source.itemsize, count * source.itemsize)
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


_compute_shared = shared(_compute_units)


@on_all_cores
def gather_and_compute(board: np.ndarray, pieces: int, count: int, arguments: Any) -> bool:
    return _compute_shared(board, pieces, count, arguments)
