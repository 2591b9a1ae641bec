"""The CPU image kernel: the loops around `blocks`. `kernels/image.cu` computes the same values."""

from typing import Any

import numpy as np

from gpupipe.core.jit import kernel
from gpupipe.devices.cpu.crew import on_all_cores, shared
from gpupipe.devices.cpu.instructions import CACHE_LINE, move_bytes, prefetch
from gpupipe.image import blocks
from gpupipe.image.blocks import GROUP, PIXELS, VALUES
from gpupipe.image.geometry import (
    COLUMNS,
    EXTENT,
    FIRST,
    HIGH,
    LOW,
    MOST_CHANNELS,
    REDUCTION,
    ROWS,
    SCALED,
    SIZE,
    START,
    STEP,
)

# Small images are requested this many ahead, so that their cache misses overlap with work.
_AHEAD = 2
_PREFETCH_BYTES = 16384


# It allocates, and would otherwise take "no reference counts" from its caller.
@kernel(_nrt=True)
def _transform_images(arguments: Any, first: int, last: int) -> bool:
    """The sources are each image's address, and the row stride, height and width that they share."""
    format, (table, (addresses, stride, height, width), targets, affine) = arguments
    source_bytes, _, _, channels, resizes, _, _ = blocks.facts(format)
    row_bytes = width * channels * source_bytes
    for index in range(first, last):
        source = addresses[index]
        # Reading past a row is harmless only between rows that leave no gap.
        end = source + height * stride if stride == row_bytes else source
        if resizes:
            _resize(format, table[index], source, stride, end, targets[index], affine)
            continue
        ahead = addresses[min(index + _AHEAD, last - 1)] if 0 < end - source <= _PREFETCH_BYTES else 0
        rows, columns = _window(table[index], ROWS), _window(table[index], COLUMNS)
        line_bytes = row_bytes
        if end > source and rows == _whole(height) and columns == _whole(width):
            # As one long row, it has one part-filled block instead of one in each row.
            rows, columns, line_bytes = _whole(1), _whole(height * width), end - source
        for row in range(rows[4]):
            if ahead:
                prefetch(ahead + row * stride, line_bytes)
            start = source + (rows[0] + rows[1] * row) * stride
            _finish_row(format, rows, columns, row, start, (source, end), targets[index], affine)
    return True


@kernel(inline="always")
def _whole(size: int) -> tuple[Any, ...]:
    return np.int64(0), np.int64(1), np.int64(0), np.int64(size), np.int64(size)


@kernel(inline="always")
def _window(numbers: np.ndarray, axis: int) -> tuple[Any, ...]:
    first, step, size = np.int64(numbers[axis + FIRST]), np.int64(numbers[axis + STEP]), np.int64(numbers[axis + SIZE])
    return first, step, np.int64(numbers[axis + LOW]), np.int64(numbers[axis + HIGH]), size


@kernel(inline="always")
def _finish_row(
    format: Any, rows: Any, columns: Any, row: int, source: int, readable: Any, image: int, affine: Any
) -> None:
    source_bytes, _, target_bytes, channels, _, normalizes, planar = blocks.facts(format)
    first, step, low, high, width = columns
    if not rows[2] <= row < rows[3]:
        # All padding: any pixels that can be read will do.
        source, first, step, high = readable[0], 0, 1, low
    pixel_bytes, advance = channels * source_bytes, target_bytes if planar else target_bytes * channels
    plane_bytes, mirrored = rows[4] * width * target_bytes, step < 0
    if not (normalizes or planar or mirrored) and low <= 0 and high >= width > PIXELS:
        move_bytes((image + row * width * advance, source + first * pixel_bytes, width * pixel_bytes))
        return
    for column in range(0, width, PIXELS):
        begin, stop = min(max(low - column, 0), PIXELS), min(max(high - column, 0), PIXELS)
        pixel = first + column
        if mirrored:
            pixel, begin, stop = first - column - (PIXELS - 1), PIXELS - stop, PIXELS - begin
        address = source + pixel * pixel_bytes
        inside = (stop - begin == PIXELS) | (readable[0] <= address) & (address + PIXELS * pixel_bytes <= readable[1])
        # A whole block is stored faster than part of one, and the next row overwrites what is too much.
        place = row * width + column
        target, count = image + place * advance, min(rows[4] * width - place, PIXELS)
        blocks.finish(format, (address, begin, stop, inside, mirrored, affine, target, plane_bytes, count))


@kernel(inline="always")
def _most_taps(numbers: np.ndarray, axis: int) -> int:
    pitch = np.int64(numbers[axis + SCALED]) * numbers[REDUCTION]
    return -(-2 * max(np.int64(numbers[axis + EXTENT]), pitch) // pitch)


@kernel
def _taps(format: Any, numbers: np.ndarray, axis: int, output: int, weights: int, stride: int) -> tuple[Any, Any]:
    """Store the weights of a triangle filter around an output pixel; give its first source pixel and their count.

    Lengths are in units that make every one of them an integer.
    """
    start, extent = np.int64(numbers[axis + START]), np.int64(numbers[axis + EXTENT])
    scaled, reduction = np.int64(numbers[axis + SCALED]), np.int64(numbers[REDUCTION])
    pitch = scaled * reduction
    centre = 2 * start * scaled + (2 * (numbers[axis + FIRST] + numbers[axis + STEP] * output) + 1) * extent
    reach = 2 * max(extent, pitch)
    first = max((centre - reach + pitch) // (2 * pitch), start // reduction)
    stop = min((centre + reach + pitch - 1) // (2 * pitch), (start + extent + reduction - 1) // reduction)
    total = 0
    for pixel in range(first, stop):
        total += reach - abs((2 * pixel + 1) * pitch - centre)
    for pixel in range(first, stop):
        weight = reach - abs((2 * pixel + 1) * pitch - centre)
        blocks.store_weight(format, (weights + (pixel - first) * stride, weight, total))
    return first, stop - first


@kernel
def _resize(format: Any, numbers: np.ndarray, source: int, stride: int, end: int, target: int, affine: Any) -> None:
    """Each output row is blended from source rows, then along itself, then finished like a row that needs neither."""
    source_bytes, work_bytes, _, channels, _, _, _ = blocks.facts(format)
    rows, (_, _, low, high, width) = _window(numbers, ROWS), _window(numbers, COLUMNS)
    groups, taps = (max(high - low, 0) + GROUP - 1) // GROUP, _most_taps(numbers, COLUMNS)
    weight_bytes, pixel_bytes = MOST_CHANNELS * work_bytes, channels * source_bytes
    tap_bytes = GROUP * weight_bytes
    # One allocation, kept alive by its use in the last line.
    sizes = (
        groups * taps * tap_bytes,
        (numbers[COLUMNS + EXTENT] + taps + 2 + VALUES) * weight_bytes,
        (groups * GROUP + PIXELS) * MOST_CHANNELS * source_bytes,
        _most_taps(numbers, ROWS) * weight_bytes,
    )
    scratch = np.zeros(sizes[0] + sizes[1] + sizes[2] + sizes[3] + 4 * CACHE_LINE, np.uint8)
    column_weights = _aligned(np.int64(scratch.ctypes.data))
    blended = _aligned(column_weights + sizes[0])
    resized = _aligned(blended + sizes[1])
    row_weights = _aligned(resized + sizes[2])

    starts = np.empty(groups * GROUP, np.int64)
    left, right = 1 << 62, 0
    for index in range(len(starts)):
        weights = column_weights + index // GROUP * taps * tap_bytes + index % GROUP * weight_bytes
        first, count = _taps(format, numbers, COLUMNS, min(low + index, high - 1), weights, tap_bytes)
        starts[index], left, right = first, min(left, first), max(right, first + count)
    for index in range(len(starts)):
        starts[index] = blended + (starts[index] - left) * channels * work_bytes

    columns, values = (-low, 1, low, high, width), (right - left) * channels
    for row in range(rows[4]):
        if groups and rows[2] <= row < rows[3]:
            first, count = _taps(format, numbers, ROWS, row, row_weights, weight_bytes)
            for value in range(0, values, VALUES):
                address = source + first * stride + left * pixel_bytes + value * source_bytes
                wanted, into = min(values - value, VALUES), blended + value * work_bytes
                inside = (wanted == VALUES) | (address + (count - 1) * stride + VALUES * source_bytes <= end)
                blocks.blend_rows(format, (address, stride, wanted, inside, row_weights, weight_bytes, count, into))
            for group in range(groups):
                places, into = np.int64(starts.ctypes.data) + 8 * GROUP * group, resized + group * GROUP * pixel_bytes
                blocks.blend_columns(format, (places, column_weights + group * taps * tap_bytes, taps, into))
        _finish_row(format, rows, columns, row, resized, (resized, resized + sizes[2]), target, affine)
    scratch[0] = 0


@kernel(inline="always")
def _aligned(address: int) -> int:
    return (address + CACHE_LINE - 1) & -CACHE_LINE


_transform_shared = shared(_transform_images)


@on_all_cores
def transform(board: np.ndarray, pieces: int, count: int, format: Any, arguments: Any) -> bool:
    """Inside a tuple, `format` would send each call through Numba's slow typing in Python."""
    return _transform_shared(board, pieces, count, (format, arguments))
