"""The rows and batch sizes that the sweep runs on. The sizes are odd, so that nothing is aligned or tuned to them."""

import math
from typing import NamedTuple

import numpy as np

# Rows in each window, and in each dataset that a function builds. Every length is a multiple of it.
GROUP = 6
_MOST_BATCHES = 1000


class Row(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    def __str__(self) -> str:
        unit, name = next(each for each in ((10**6, "MB"), (1000, "kB"), (1, "B")) if self.nbytes >= each[0])
        return f"{self.nbytes if unit == 1 else format(self.nbytes / unit, '.2g')} {name} {self.dtype}"


class Point(NamedTuple):
    row: Row
    batch: int


class Limit(NamedTuple):
    """The most that a dataset holds, so that the slowest peer's pass stays short. It still exceeds one batch."""

    rows: int
    nbytes: int = 32 << 20

    def count(self, point: Point, scale: float) -> int:
        fitting = min(self.rows, self.nbytes // point.row.nbytes, point.batch * _MOST_BATCHES)
        return GROUP * max(math.ceil(max(fitting, point.batch + 1) * scale / GROUP), 2)


# By how the peers work: on whole batches, on each element in C++, or with a call or a file for each element.
LONG, MEDIUM, SHORT = Limit(1 << 20), Limit(40_000), Limit(2_000)
GRID_LIMIT = Limit(1 << 18, 64 << 20)

NUMBER, VECTOR, HALVES = Row("int64", ()), Row("float32", (13,)), Row("float16", (347,))
THUMBNAIL, MATRIX, HUGE = Row("uint8", (37, 29, 3)), Row("float64", (71, 79)), Row("int16", (709, 739))
TOKENS, ICON, PHOTOGRAPH = Row("int32", (13,)), Row("uint8", (7, 5, 3)), Row("uint8", (571, 593, 3))

GRID = tuple(
    Point(row, batch)
    for row in (NUMBER, VECTOR, HALVES, THUMBNAIL, MATRIX, HUGE)
    for batch in (1, 24, 300, 8192)
    if 2 * batch * row.nbytes <= GRID_LIMIT.nbytes
)
# Each set spans the extremes of what its cases can take.
EXTREMES = (Point(NUMBER, 1), Point(VECTOR, 8192), Point(THUMBNAIL, 300), Point(HUGE, 5))
INTEGERS = (Point(NUMBER, 1), Point(TOKENS, 8192), Point(THUMBNAIL, 300), Point(HUGE, 5))
IMAGES = (Point(ICON, 1), Point(ICON, 8192), Point(THUMBNAIL, 300), Point(PHOTOGRAPH, 5))
NUMBERS = (Point(NUMBER, 1), Point(NUMBER, 300), Point(NUMBER, 8192))
