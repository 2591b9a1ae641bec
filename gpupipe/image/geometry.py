"""What one pass over a run of images does to each of them. Both devices work from these numbers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpupipe.devices.cpu import memory


class Axis(NamedTuple):
    """One axis of a pass. Each field is one integer for all images or an array with one for each.

    `extent` source pixels from `start` are resized to `scaled`. Output `o` is pixel `first + step * o` of those
    if `low <= o < high`, and padding otherwise.
    """

    start: Any
    extent: Any
    scaled: Any
    first: Any
    step: Any
    low: Any
    high: Any
    size: Any

    @classmethod
    def whole(cls, size: Any) -> "Axis":
        return cls(0, size, size, 0, 1, 0, size, size)

    def cropped(self, offset: Any, size: Any) -> "Axis":
        low, high = np.maximum(self.low - offset, 0), np.minimum(self.high - offset, size)
        return self._replace(first=self.first + self.step * offset, low=low, high=high, size=size)

    def flipped(self, where: np.ndarray) -> "Axis":
        # Arithmetic, because `np.where` is slow on a condition that cannot be predicted.
        shift, turn = where * (self.size - self.high - self.low), where * self.step
        first, step = self.first + turn * (self.size - 1), self.step - 2 * turn
        return self._replace(first=first, step=step, low=self.low + shift, high=self.high + shift)

    def resized(self, size: Any) -> "Axis":
        """Only for an axis that has been cropped at most."""
        return Axis(self.first, self.size, size, 0, 1, 0, size, size)


# The columns of a table: an `Axis` for the rows, one for the columns, and by how much the decoder shrank the source.
START, EXTENT, SCALED, FIRST, STEP, LOW, HIGH, SIZE = range(8)
ROWS, COLUMNS, REDUCTION = 0, 8, 16
TABLE_WIDTH = 17
MOST_CHANNELS = 4


class Format(NamedTuple):
    """What a kernel is compiled for. The first three are names of dtypes."""

    source: str
    work: str
    target: str
    channels: int
    resizes: bool
    normalizes: bool
    planar: bool


@dataclass
class Pass:
    """Crop, resize, crop or pad, flip, normalise, cast and change of layout, as far as the steps so far need them."""

    rows: Axis
    columns: Axis
    channels: int
    source: np.dtype
    target: np.dtype
    only_crops: bool = True
    resizes: bool = False
    planar: bool = False
    # Four means, then four reciprocals of deviations.
    affine: tuple[float, ...] | None = None

    @classmethod
    def over(cls, height: Any, width: Any, channels: int, dtype: np.dtype) -> "Pass":
        return cls(Axis.whole(height), Axis.whole(width), channels, dtype, dtype)

    def compiled(self, count: int) -> "Job":
        table = memory.empty((count, TABLE_WIDTH), np.dtype(np.int32))
        fields = (*self.rows, *self.columns, 1)
        table[:] = [0 if isinstance(values, np.ndarray) else values for values in fields]
        for index, values in enumerate(fields):
            if isinstance(values, np.ndarray):
                table[:, index] = values
        sizes = [np.ravel(axis.size) for axis in (self.rows, self.columns)]
        alike = all((each == each[:1]).all() for each in sizes)
        size = tuple(int(each.max(initial=0)) for each in sizes) if alike else None
        return Job(table, self._format(), self.affine or (0.0,) * 2 * MOST_CHANNELS, self.target, size)

    def _format(self) -> Format:
        source, target = self.source.name.replace("bool", "uint8"), self.target.name
        if not self.resizes and self.affine is None:
            # Values that are only moved share one kernel for each size.
            source = target = f"uint{8 * self.source.itemsize}"
        narrow = self.source.itemsize <= 2 or self.source == np.float32
        work = "float32" if narrow and self.target != np.float64 else "float64"
        return Format(source, work, target, self.channels, self.resizes, self.affine is not None, self.planar)


class Job(NamedTuple):
    """A pass, ready for a kernel."""

    table: np.ndarray
    format: Format
    affine: tuple[float, ...]
    dtype: np.dtype
    # The height and width of the results, if they all have the same.
    size: tuple[int, ...] | None

    def part(self, rows: slice) -> "Job":
        return Job(self.table[rows], *self[1:])

    def shape(self, height: int, width: int) -> tuple[int, int, int]:
        channels = self.format.channels
        return (channels, height, width) if self.format.planar else (height, width, channels)

    def offsets(self) -> np.ndarray:
        """Where each result starts, and the last one ends, when they lie end to end."""
        if self.size is not None:
            return np.arange(len(self.table) + 1) * (self.size[0] * self.size[1] * self.format.channels)
        pixels = self.table[:, ROWS + SIZE].astype(np.int64) * self.table[:, COLUMNS + SIZE]
        return np.concatenate([[0], np.cumsum(pixels * self.format.channels)])

    def results(self, values: Any, offsets: np.ndarray) -> Any:
        """`values` as one array of images if they have one size, else as a list."""
        if self.size is not None:
            return values.reshape(len(self.table), *self.shape(*self.size))
        sizes, bounds = self.table[:, [ROWS + SIZE, COLUMNS + SIZE]].tolist(), offsets.tolist()
        return [values[bounds[row] : bounds[row + 1]].reshape(self.shape(*size)) for row, size in enumerate(sizes)]
