"""A running digest of elements that is the same however they were cut into chunks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from gpupipe.core.arrays import to_host
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged
from gpupipe.core.ragged import Ragged
from gpupipe.core.spec import TensorSpec
from gpupipe.core.values import NestedDataset
from gpupipe.devices.loading import load_column

# Below this size, a copy is quicker than a view.
_SMALL_BYTES = 4096


class Digest:
    """Each component has one stream of values and, unless its spec fixes them, one of shapes."""

    def __init__(self, specs: Sequence[Any]) -> None:
        self._components = [_Component(spec) for spec in specs]
        self._failures = xxhash.xxh3_64()

    def add(self, chunk: Chunk, position: int) -> None:
        if chunk.error:
            self._failures.update(position.to_bytes(8))
        for at, column in enumerate(chunk.columns):
            component = self._components[at]
            # The usual case, without calls: in an unbatched pass every element is a chunk.
            if component.is_plain and type(column) is Dense and type(array := column.array) is np.ndarray:
                component.values.update(array.tobytes() if array.nbytes < _SMALL_BYTES else _raw(array))
            else:
                component.add(column)

    def text(self) -> str:
        parts = (stream.digest() for each in self._components for stream in (each.shapes, each.values))
        return xxhash.xxh3_128_hexdigest(b"".join([self._failures.digest(), *parts]))


class _Component:
    def __init__(self, spec: Any) -> None:
        self._static = type(spec) is TensorSpec and spec.is_static
        self.is_plain = self._static and not spec.is_text
        self.shapes, self.values = xxhash.xxh3_64(), xxhash.xxh3_64()

    def add(self, column: Column) -> None:
        if type(column) is Dense:
            if not self._static:
                self.shapes.update(_shape(column.array.shape[1:]).tobytes() * len(column))
            self._add_values(column.array)
        elif type(column) is Jagged:
            shapes = np.tile(_shape(column.values.shape), (len(column), 1))
            shapes[:, 1] = np.diff(column.offsets)
            self.shapes.update(shapes.tobytes())
            self._add_values(column.trimmed().values)
        else:
            for value in load_column(column).values_by_row():
                self._add_one(value)

    def _add_one(self, value: Any) -> None:
        if isinstance(value, Ragged):
            offsets = to_host(value.offsets).astype(np.int64)
            self.shapes.update(_shape(np.diff(offsets).tolist()).tobytes())
            self._add_values(value.values[offsets[0] : offsets[-1]])
        elif not isinstance(value, NestedDataset):
            self.add(Dense(np.array([value], object) if isinstance(value, bytes) else value[None]))

    def _add_values(self, array: Any) -> None:
        if type(array) is not np.ndarray:
            array = to_host(array)
        if array.dtype.hasobject:
            self.values.update(b"".join([b"%d:%b" % (len(text), text) for text in array.ravel().tolist()]))
        else:
            self.values.update(_raw(array))


def _raw(array: np.ndarray) -> Any:
    return array.ravel().view(np.uint8)


def _shape(sizes: Sequence[int]) -> np.ndarray:
    return np.array([len(sizes), *sizes], np.int64)
