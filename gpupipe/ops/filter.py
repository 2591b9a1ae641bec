"""`filter` and `take_while`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import Node, walk
from gpupipe.core.random import Stream
from gpupipe.ops.function import explain_function, is_pure
from gpupipe.ops.judging import JudgingCursor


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


class _FilterCursor(JudgingCursor[Filter]):
    def __init__(self, node: Filter, context: Context, state: State) -> None:
        super().__init__(node, context, state, node.predicate, "b", "one bool")

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        judged = self.next_judged(max_rows)
        return None if judged is None else [out for part, verdicts in judged for out in keep(part, verdicts)]


def keep(chunk: Chunk, verdicts: np.ndarray | None) -> list[Chunk]:
    """The chunk, if any, of the rows whose verdict is true. A failure has no verdict and is kept."""
    if verdicts is None or len(rows := verdicts.nonzero()[0]) == chunk.rows:
        return [chunk]
    return [chunk.take(rows)] if len(rows) else []


class _TakeWhileCursor(JudgingCursor[TakeWhile]):
    def __init__(self, node: TakeWhile, context: Context, state: State) -> None:
        super().__init__(node, context, state, node.predicate, "b", "one bool")
        self._stopped: bool = state.get("stopped", False)

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        # Any element may be the last, so nothing impure is pulled past it.
        judged = None if self._stopped else self.next_judged(max_rows if self.pure else 1)
        if judged is None:
            return None
        kept: list[Chunk] = []
        for part, verdicts in judged:
            if verdicts is not None and not verdicts.all():
                self._stopped = True
                rows = int(verdicts.argmin())
                return [*kept, part.slice(0, rows)] if rows else kept
            kept.append(part)
        return kept

    def progress(self) -> State:
        return {**super().progress(), "stopped": self._stopped}


def deciding_streams(root: Node) -> list[Stream]:
    """The randomness that can change which element is at which position: orders, and values that a predicate sees."""
    nodes = walk(root)
    judged = {before for node in nodes if isinstance(node, _Predicated) for before in walk(node)}
    return [stream for node in nodes for stream in node.streams if stream.role != "values" or node in judged]
