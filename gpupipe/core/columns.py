"""One component of many elements.

`Dense`, `Jagged` and `Objects` are loaded: whoever reads the chunk owns their memory and may write to it.
Data that outlives the chunk (a source, a cache, a shuffle buffer) is handed out as `Rows`, which loading copies.
"""

import functools
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core.arrays import HOST, Array, device_of
from gpupipe.core.forking import cached_property
from gpupipe.core.ids import Ids, as_array, select, spread
from gpupipe.core.spec import TEXT, TensorSpec

_OBJECT_BYTES = 64
_spec = functools.lru_cache(maxsize=1024)(TensorSpec)


class Column(ABC):
    # Where the values are delivered: "cpu" or "cuda:N".
    device: str = HOST
    # Set on a source's columns, which live as long as the dataset and so are worth keeping on a GPU.
    lasting = False
    # Set where no user can write to the values, so that a copy of them never needs checking.
    private = False
    # How often a `repeat` has gone back to it, so that a copy of it knows when to look for writes.
    repetitions = 0
    replica_of: "Column | None" = None

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    @abstractmethod
    def spec(self) -> TensorSpec | None:
        """What one row is, or None if the rows have nothing sure in common."""

    @property
    @abstractmethod
    def row_bytes(self) -> float:
        """The mean size of a loaded row."""

    @property
    def origin(self) -> "Column":
        """The source's column that this one is a copy of on a GPU, else itself."""
        return self if self.replica_of is None else self.replica_of

    @property
    def host_only(self) -> bool:
        """Text and datasets never go to a GPU."""
        spec = self.spec
        return spec is not None and spec.is_text

    def has_rows(self, ids: np.ndarray) -> bool:
        return bool(((ids >= 0) & (ids < len(self))).all())

    def slice(self, start: int, stop: int) -> "Column":
        return self.take(range(start, stop))

    def take(self, rows: Ids) -> "Rows":
        return Rows(self, rows, (), self.device)

    def grouped(self, size: int) -> "Column":
        """Every `size` rows as one row. The spec must be static."""
        return Rows(self, range(len(self)), (size,), self.device)

    def resolve(self, ids: Ids) -> "tuple[Column, Ids]":
        """Where the values of rows `ids` are. A stored column checks or decompresses them here."""
        return self, ids

    def values_by_row(self) -> Sequence[Any]:
        raise TypeError(f"a {type(self).__name__} column must be loaded first")


class Dense(Column):
    """Rows of one shape along an array's first axis. An object array holds `bytes`."""

    def __init__(self, array: Array) -> None:
        self.array = array
        if type(array) is not np.ndarray:
            self.device = device_of(array)

    def __len__(self) -> int:
        return len(self.array)

    @property
    def spec(self) -> TensorSpec:
        return _spec(self.array.shape[1:], self.array.dtype)

    @property
    def row_bytes(self) -> float:
        array = self.array
        if array.dtype.hasobject and array.size:
            return math.prod(array.shape[1:]) * (_OBJECT_BYTES + len(array.flat[0]))
        return array.nbytes / (len(array) or 1)

    def slice(self, start: int, stop: int) -> "Dense":
        return Dense(self.array[start:stop])

    def grouped(self, size: int) -> "Dense":
        return Dense(self.array.reshape(len(self.array) // size, size, *self.array.shape[1:]))

    @cached_property
    def ungrouped(self) -> "Dense":
        """The rows of all its rows."""
        rows, length, *tail = self.array.shape
        return Dense(self.array.reshape(rows * length, *tail))

    def values_by_row(self) -> Sequence[Any]:
        return list(self.array)


class Fresh(Dense):
    """What `resolve` has just made for its caller alone, so that loading it need not copy it again."""

    _claimed = False

    def claim(self, ids: Ids) -> bool:
        """Whether the caller may have the array itself as rows `ids`."""
        free, self._claimed = not self._claimed, True
        return free and isinstance(ids, range) and ids == range(len(self))


class Jagged(Column):
    """Row `i` is `values[offsets[i]:offsets[i + 1]]`; with `text`, those uint8 values as one `bytes`.

    The offsets are int64 and always on the host, so that no shape waits for the GPU.
    """

    def __init__(self, values: Array, offsets: np.ndarray, text: bool = False) -> None:
        self.values = values
        self.offsets = offsets
        self.text = text
        self.device = device_of(values)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec((), TEXT) if self.text else TensorSpec((None, *self.values.shape[1:]), self.values.dtype)

    @property
    def row_bytes(self) -> float:
        items = int(self.offsets[-1] - self.offsets[0])
        return 8 + items * self.values.nbytes / (len(self.values) or 1) / (len(self) or 1)

    def slice(self, start: int, stop: int) -> "Jagged":
        return Jagged(self.values, self.offsets[start : stop + 1], self.text)

    def spans(self, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        """Where each of these rows starts in `values`, and its length."""
        rows = as_array(ids)
        starts = self.offsets[rows]
        return starts, self.offsets[1:][rows] - starts

    def trimmed(self) -> "Jagged":
        """The same rows, with offsets from 0 and no values to spare."""
        first = int(self.offsets[0])
        return Jagged(self.values[first : int(self.offsets[-1])], self.offsets - first, self.text)

    def values_by_row(self) -> Sequence[Any]:
        column = self.trimmed()
        values = column.values.tobytes() if self.text else column.values
        return [values[start:stop] for start, stop in itertools.pairwise(column.offsets.tolist())]


class Objects(Column):
    """The last resort, one Python object a row: an array, a NumPy scalar, `bytes`, a `Ragged` or a dataset."""

    def __init__(self, items: list[Any], device: str = HOST) -> None:
        self.items = items
        self.device = device

    def __len__(self) -> int:
        return len(self.items)

    @property
    def spec(self) -> None:
        return None

    @property
    def row_bytes(self) -> float:
        sample = self.items[:: len(self.items) // 8 + 1]
        sizes = [len(item) if isinstance(item, bytes) else getattr(item, "nbytes", 0) for item in sample]
        return _OBJECT_BYTES + sum(sizes) / (len(sizes) or 1)

    @property
    def host_only(self) -> bool:
        return any(getattr(item, "dtype", np.dtype(object)).hasobject for item in self.items[:1])

    def slice(self, start: int, stop: int) -> "Objects":
        return Objects(self.items[start:stop], self.device)

    def values_by_row(self) -> Sequence[Any]:
        return self.items


class Integers(Column):
    """The column whose every row holds its own id."""

    def __len__(self) -> int:
        return np.iinfo(np.int64).max

    lasting = True
    spec = TensorSpec((), np.int64)
    row_bytes = 8

    def has_rows(self, ids: np.ndarray) -> bool:
        return True


INTEGERS = Integers()


class Rows(Column):
    """Rows of `base`, not yet gathered. With a `group` such as (32,), each row is that many of them."""

    def __init__(self, base: Column, ids: Ids, group: tuple[int, ...], device: str) -> None:
        self.base = base
        self.ids = ids
        self.group = group
        self.device = device
        self._width = math.prod(group)

    def __len__(self) -> int:
        return len(self.ids) // self._width

    @property
    def spec(self) -> TensorSpec | None:
        spec = self.base.spec
        if spec is None or not self.group:
            return spec
        return _spec(self.group + (spec.shape or ()), spec.dtype)

    @property
    def row_bytes(self) -> float:
        return self.base.row_bytes * self._width

    @property
    def host_only(self) -> bool:
        return self.base.host_only

    def slice(self, start: int, stop: int) -> "Rows":
        return Rows(self.base, self.ids[start * self._width : stop * self._width], self.group, self.device)

    def take(self, rows: Ids) -> "Rows":
        if self._width > 1:
            rows = spread(rows, self._width)
        return Rows(self.base, select(self.ids, rows), self.group, self.device)

    def grouped(self, size: int) -> "Rows":
        return Rows(self.base, self.ids, (size, *self.group), self.device)

    def on(self, device: str) -> "Rows":
        return Rows(self.base, self.ids, self.group, device)


def as_rows(column: Column) -> Rows:
    return column if isinstance(column, Rows) else column.take(range(len(column)))
