"""The cursor of operations that ask a function for one number an element, such as a verdict or a key."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import State
from gpupipe.ops.function import ElementFunction
from gpupipe.ops.unary import NodeT, ReadingCursor


class JudgingCursor(ReadingCursor[NodeT]):
    def __init__(
        self, node: NodeT, context: Context, state: State, function: Callable[..., Any], kinds: str, wanted: str
    ) -> None:
        super().__init__(node, context, state)
        self._function = ElementFunction(function, node.label)
        self._kinds, self._wanted = kinds, wanted

    def next_judged(self, demand: int) -> list[tuple[Chunk, np.ndarray | None]] | None:
        """Parts of the next chunk, with the number of each row; a failure has none."""
        position = self.position
        chunk = self.next_chunk(demand)
        if chunk is None:
            return None
        judged: list[tuple[Chunk, np.ndarray | None]] = []
        start = 0
        for run in [chunk] if chunk.error else self._function.scalars(chunk, position, self._kinds, self._wanted):
            judged.append((run, None) if isinstance(run, Chunk) else (chunk.slice(start, start + len(run)), run))
            start += judged[-1][0].rows
        return judged
