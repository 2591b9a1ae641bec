"""The cursor of every operation that turns each element into exactly one other."""

import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.errors import SpecError
from gpupipe.core.node import Node
from gpupipe.core.signals import check_cancelled
from gpupipe.ops.parallel.tuning import patient_stride
from gpupipe.ops.unary import ReadingCursor

# From a chunk and the position of its first element to one result or failure for each element.
Transform: TypeAlias = Callable[[Chunk, int], Sequence[Chunk]]


class Rowwise(Node):
    source: Node

    one_to_one = True

    @abstractmethod
    def transform(self, context: Context) -> Transform: ...

    def samples(self, chunk: Chunk) -> int:
        """How far a chunk moves the position. An operation that draws for each sample of a batch counts those."""
        return chunk.rows

    def open(self, context: Context, state: State) -> Cursor:
        return RowwiseCursor(self, context, state)


class RowwiseCursor(ReadingCursor[Rowwise]):
    def __init__(self, node: Rowwise, context: Context, state: State, transform: Transform | None = None) -> None:
        self._transform = transform or node.transform(context)
        super().__init__(node, context, state, loaded=not context.pure(node) and context.pure(node.source))
        self._stride = None if self.pure else patient_stride()

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        check_cancelled()
        if self._stride is None or max_rows == 1:
            return self._next(max_rows)
        started, position = time.perf_counter(), self.position
        results = self._next(min(max_rows, self._stride.rows))
        self._stride.record(self.position - position, time.perf_counter() - started)
        return results

    def _next(self, max_rows: int) -> Sequence[Chunk] | None:
        chunk = self.input.read(max_rows)
        if chunk is None:
            return None
        position = self.position
        self.position += 1 if chunk.error else self.node.samples(chunk)
        return (chunk,) if chunk.error else self._transform(chunk, position)


def on_component(key: Any, transform: Transform) -> Transform:
    """`transform` applied to one component alone; the others stay as they are, perhaps still ids."""
    if key is None:
        return transform

    def apply(chunk: Chunk, position: int) -> Sequence[Chunk]:
        try:
            part = chunk.component(key)
        except SpecError as error:
            return [Chunk.failure(SpecError(*error.args)) for _ in range(chunk.rows)]
        results, start = [], 0
        for result in transform(part, position):
            rest = chunk.slice(start, start + result.rows)
            results.append(result if result.error else rest.with_component(key, result))
            start += result.rows
        return results

    return apply
