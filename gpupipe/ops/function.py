"""Calling a user's function for every element of a chunk: lifted where it can be, else one by one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense
from gpupipe.core.errors import SpecError, with_position
from gpupipe.core.node import UNKNOWN_SPEC
from gpupipe.devices.loading import load, load_on_host
from gpupipe.devices.registry import get_device
from gpupipe.ops.calls import Calls
from gpupipe.ops.collector import Collector
from gpupipe.tracing.purity import impurity

if TYPE_CHECKING:
    from gpupipe.tracing.lifting import Lifter


class ChunkFunction(ABC):
    """A map function that works on whole chunks by itself, such as `gp.parse_example`."""

    # Whether it may run ahead, run twice, or not run at all for an element that is dropped.
    pure = True

    @abstractmethod
    def apply(self, chunk: Chunk) -> Sequence[Chunk]:
        """One result or `Chunk.failure` for each element, in order. The columns may still be `Rows`."""

    def result_spec(self, element_spec: Any) -> Any:
        return UNKNOWN_SPEC

    def __call__(self, *element: Any) -> Any:
        """For use inside a user's own function."""
        value = element[0] if len(element) == 1 else element
        (chunk,) = self.apply(Collector(type(self).__name__).one(value))
        if chunk.error:
            raise chunk.error
        return load(chunk).arguments()[0]


def is_pure(function: Callable[..., Any]) -> bool:
    return function.pure if isinstance(function, ChunkFunction) else impurity(function) is None


def result_spec(function: Callable[..., Any], element_spec: Any) -> Any:
    if isinstance(function, ChunkFunction):
        return function.result_spec(element_spec)
    if not is_pure(function):
        return UNKNOWN_SPEC
    from gpupipe.tracing import inference

    return inference.result_spec(function, element_spec)


def explain_function(function: Callable[..., Any], element_spec: Any) -> str:
    if isinstance(function, ChunkFunction):
        return "on whole chunks"
    if reason := impurity(function):
        return f"per element, on demand: {reason}"
    if element_spec is UNKNOWN_SPEC:
        return "pure; lifted to whole chunks if its input turns out regular"
    from gpupipe.tracing import inference

    reason = inference.obstacle(function, element_spec)
    return f"per element: {reason}" if reason else "lifted to whole chunks"


class ElementFunction:
    """One pass's use of a function."""

    def __init__(self, function: Callable[..., Any], operation: str) -> None:
        self._function = function
        self._operation = operation
        self.per_element = Calls(function, operation)
        self._lifter: Lifter | None = None
        if not isinstance(function, ChunkFunction) and is_pure(function):
            from gpupipe.tracing import lifting  # a sixth of the package's import time

            self._lifter = lifting.Lifter(function)
        self._on_host: Calls | None = None

    def __call__(self, chunk: Chunk, position: int) -> Sequence[Chunk]:
        """One result or failure for each element. The function may write to the chunk's loaded columns."""
        whole = self.on_whole_chunk(chunk, position)
        return self.per_element(chunk, position) if whole is None else whole

    def on_whole_chunk(self, chunk: Chunk, position: int) -> Sequence[Chunk] | None:
        if self._lifter is not None:
            lifted = self._lifter.apply(chunk)
            return self._redone_on_host(self._lifter, chunk, position) if lifted is None else (lifted,)
        if not isinstance(self._function, ChunkFunction):
            return None
        results = self._function.apply(chunk)
        for result in results:
            if result.error:
                result.error = with_position(result.error, self._operation, position)
            position += result.rows
        return results

    def _redone_on_host(self, lifter: "Lifter", chunk: Chunk, position: int) -> Sequence[Chunk] | None:
        """For a GPU chunk in which some element may raise.

        There, every element would fail on a captured NumPy array, and CuPy would wrap an index that is out of range.
        """
        name = chunk.device
        if name == HOST or not lifter.lifts(chunk):
            return None
        self._on_host = self._on_host or Calls(lifter.for_host(), self._operation)
        admit = get_device(name).admit
        return [
            result if result.error else result.with_columns([admit(each, "", False) for each in result.columns])
            for result in self._on_host(load_on_host(chunk), position)
        ]

    def scalars(self, chunk: Chunk, position: int, kinds: str, wanted: str) -> list[np.ndarray | Chunk]:
        """For predicates and keys: runs of one number an element, on the host, and failures between them.

        `kinds` are the dtype kinds that are allowed. The chunk is left as it is.
        """
        runs: list[np.ndarray | Chunk] = []
        for result in self(chunk.take(range(chunk.rows)), position):
            result = load_on_host(result)
            if result.error:
                runs.append(result)
            elif (numbers := _numbers(result, kinds)) is not None:
                runs.append(numbers)
            else:
                for row, value in enumerate(result.elements()):
                    runs.append(self._one_scalar(value, position + row, kinds, wanted))
            position += result.rows
        return runs

    def _one_scalar(self, value: Any, position: int, kinds: str, wanted: str) -> np.ndarray | Chunk:
        if isinstance(value, np.generic) and value.dtype.kind in kinds:
            return np.array([value])
        found = f"{value.dtype} of shape {value.shape}" if hasattr(value, "dtype") else type(value).__name__
        error = SpecError(f"{self._operation}: the function must return {wanted}, not {found}")
        return Chunk.failure(with_position(error, self._operation, position))


def _numbers(result: Chunk, kinds: str) -> np.ndarray | None:
    column = result.columns[0] if result.structure == nest.LEAF else None
    if isinstance(column, Dense) and column.array.ndim == 1 and column.array.dtype.kind in kinds:
        return column.array
    return None
