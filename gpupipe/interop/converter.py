"""From a loaded chunk to elements that hold a framework's arrays."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpupipe.core import nest
from gpupipe.core.arrays import Array
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense
from gpupipe.core.errors import SpecError
from gpupipe.core.ragged import Ragged
from gpupipe.devices.device import Scope

# The dtype characters that NumPy, DLPack and both frameworks all know. Others go across as integers of their size.
COMMON_DTYPES = frozenset("?bhilqBHILQefdFD")


def as_bits(array: Array) -> Array:
    return array.view(f"i{array.dtype.itemsize}")


class RaggedArrays(NamedTuple):
    """A `Ragged` as two of a framework's arrays. As a named tuple it passes through `jax.jit` and Lightning."""

    values: Any
    offsets: Any


class Converter(ABC):
    # How errors name the loader.
    operation: str

    @abstractmethod
    def rows(self, array: Array) -> Sequence[Any]:
        """One framework array for each row. Raises `SpecError` for values that the framework cannot hold."""

    def hand_over(self, scope: Scope, element: Any) -> Any:
        """The last step for an element that was made on a GPU in `scope`, taken when the user asks for it."""
        return element

    def elements(self, chunk: Chunk) -> Sequence[Any]:
        converted: list[Sequence[Any]] = []
        try:
            for column in chunk.columns:
                converted.append(self._column(column))
        except SpecError as error:
            label = nest.labels(chunk.structure)[len(converted)]
            raise SpecError(f"{self.operation}: {label} {error}") from None
        return nest.unflatten_rows(chunk.structure, converted, chunk.rows)

    def _column(self, column: Column) -> Sequence[Any]:
        if isinstance(column, Dense) and column.array.dtype.kind != "O":
            return self.rows(column.array)
        return list(map(self._value, column.values_by_row()))

    def _value(self, value: Any) -> Any:
        if isinstance(value, Ragged):
            return RaggedArrays(self._value(value.values), self._value(value.offsets))
        if not hasattr(value, "dtype") or value.dtype.kind == "O":
            return value
        return self.rows(value[None])[0]
