"""Rows of different lengths in one array."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from gpupipe.core.arrays import Array, array_module, is_device_array, to_host
from gpupipe.core.errors import SpecError

_CHECK_BLOCK = 1 << 20


def offsets_of(lengths: Any) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def _as_row(row: Any) -> Array:
    if is_device_array(row):
        return row
    array = np.asarray(row)
    # NumPy's own bytes drop the zeros at their end.
    return np.asarray(row, object) if array.dtype.kind == "S" and array is not row else array


class Ragged:
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`. Neither array is copied."""

    __slots__ = ("offsets", "values")

    def __init__(self, values: Any, offsets: Any) -> None:
        self.values: Array = values if hasattr(values, "dtype") else np.asarray(values)
        self.offsets: Array = offsets if hasattr(offsets, "dtype") else np.asarray(offsets)
        if isinstance(self.offsets, np.ndarray) or is_device_array(self.offsets):
            self._check(to_host(self.offsets))

    @classmethod
    def unchecked(cls, values: Array, offsets: Array) -> Self:
        ragged = object.__new__(cls)
        ragged.values, ragged.offsets = values, offsets
        return ragged

    @classmethod
    def from_rows(cls, rows: Iterable[Any]) -> Self:
        arrays = [_as_row(row) for row in rows]
        # An empty list would turn integers into floats.
        filled = [array for array in arrays if len(array)] or arrays or [np.empty(0)]
        return cls.unchecked(array_module(filled[0]).concatenate(filled), offsets_of(list(map(len, arrays))))

    def _check(self, offsets: np.ndarray) -> None:
        if self.values.ndim == 0 or offsets.ndim != 1 or not len(offsets) or offsets.dtype.kind not in "iu":
            raise SpecError("Ragged: values must be an array, and offsets one integer per row plus one")
        if offsets[0] < 0 or offsets[-1] > len(self.values):
            raise SpecError(
                f"Ragged: offsets run from {offsets[0]} to {offsets[-1]}, but there are {len(self.values)} values"
            )
        for start in range(0, len(offsets), _CHECK_BLOCK):
            block = offsets[start : start + _CHECK_BLOCK + 1]
            if (falls := block[1:] < block[:-1]).any():
                raise SpecError(f"Ragged: offsets decrease at row {start + falls.argmax()}")

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def shape(self) -> tuple[int | None, ...]:
        return (len(self), None, *self.values.shape[1:])

    @property
    def nbytes(self) -> int:
        return int(self.values.nbytes + self.offsets.nbytes)

    def row_lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def copy(self) -> Self:
        return self.unchecked(self.values.copy(), self.offsets.copy())

    def to_list(self) -> list[Any]:
        return [row.tolist() for row in self]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        row = range(len(self))[row]
        return self.values[int(self.offsets[row]) : int(self.offsets[row + 1])]

    def __iter__(self) -> Iterator[Array]:
        return (self.values[start:stop] for start, stop in itertools.pairwise(self.offsets.tolist()))

    def __repr__(self) -> str:
        return f"Ragged(values={self.values!r}, offsets={self.offsets!r})"
