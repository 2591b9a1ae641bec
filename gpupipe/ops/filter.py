"""`filter` and `take_while`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, StagedCursor, State
from gpupipe.core.node import Node
from gpupipe.ops.function import ElementFunction, explain_function, is_pure
from gpupipe.ops.reader import Reader


class _Predicated(Node):
    source: Node
    predicate: Callable[..., Any]

    def is_pure(self) -> bool:
        return is_pure(self.predicate)

    def explain(self, *input_specs: Any) -> str:
        return explain_function(self.predicate, input_specs[0])


class Filter(_Predicated):
    def open(self, context: Context, state: State) -> Cursor:
        return _FilterCursor(self, context, state)


class TakeWhile(_Predicated):
    def open(self, context: Context, state: State) -> Cursor:
        return _TakeWhileCursor(self, context, state)


class _PredicateCursor(StagedCursor):
    def __init__(self, node: _Predicated, context: Context, state: State) -> None:
        super().__init__(context.pure(node), state)
        self._predicate = ElementFunction(node.predicate, node.label)
        self._input = Reader.of(node, context, state)
        self._position: int = state.get("position", 0)

    def _judge(self, chunk: Chunk) -> Iterator[tuple[Chunk, np.ndarray | None]]:
        """Parts of the chunk with the verdict on each row; a failure has none."""
        position = self._position
        self._position += chunk.rows
        start = 0
        for run in [chunk] if chunk.error else self._predicate.scalars(chunk, position, "b", "one bool"):
            if isinstance(run, Chunk):
                yield run, None
                start += 1
            else:
                yield chunk.slice(start, start + len(run)), run
                start += len(run)

    def progress(self) -> State:
        return {"input": self._input.state(), "position": self._position}

    def close(self) -> None:
        self._input.close()


class _FilterCursor(_PredicateCursor):
    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        chunk = self._input.read(self._input.ample(max_rows) if self.pure else max_rows)
        if chunk is None:
            return None
        kept = []
        for part, verdicts in self._judge(chunk):
            if verdicts is None or len(rows := verdicts.nonzero()[0]) == part.rows:
                kept.append(part)
            elif len(rows):
                kept.append(part.take(rows))
        return kept


class _TakeWhileCursor(_PredicateCursor):
    def __init__(self, node: _Predicated, context: Context, state: State) -> None:
        super().__init__(node, context, state)
        self._stopped: bool = state.get("stopped", False)

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        # Any element may be the last, so nothing impure is pulled past it.
        chunk = None if self._stopped else self._input.read(max_rows if self.pure else 1)
        if chunk is None:
            return None
        kept: list[Chunk] = []
        for part, verdicts in self._judge(chunk):
            if verdicts is not None and not verdicts.all():
                self._stopped = True
                rows = int(verdicts.argmin())
                return [*kept, part.slice(0, rows)] if rows else kept
            kept.append(part)
        return kept

    def progress(self) -> State:
        return {**super().progress(), "stopped": self._stopped}
