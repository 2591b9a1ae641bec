"""Bases for cursors with one input."""

from typing import Generic, TypeVar

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, StagedCursor, State
from gpupipe.core.node import Node
from gpupipe.ops.reader import Reader

NodeT = TypeVar("NodeT", bound=Node)


class CountingCursor(Cursor, Generic[NodeT]):
    """For an operation that passes its input along and only needs to count it."""

    def __init__(self, node: NodeT, context: Context, state: State) -> None:
        self.node = node
        self.input = context.open(node.inputs[0], state.get("input", {}))
        self.position: int = state.get("position", 0)

    def counted(self, chunk: Chunk | None) -> Chunk | None:
        if chunk is not None:
            self.position += chunk.rows
        return chunk

    def state(self) -> State:
        return {"input": self.input.state(), "position": self.position}

    def close(self) -> None:
        self.input.close()


class ReadingCursor(StagedCursor, Generic[NodeT]):
    """For an operation that works on the values of its input, and may make any number of rows of them."""

    def __init__(self, node: NodeT, context: Context, state: State, loaded: bool = False) -> None:
        super().__init__(context.pure(node), state)
        self.node = node
        self.input = Reader.of(node, context, state, loaded)
        self.position: int = state.get("position", 0)

    def next_chunk(self, demand: int) -> Chunk | None:
        """Up to `demand` rows, or a good deal more where nobody can tell."""
        chunk = self.input.read(self.input.ample(demand) if self.pure else demand)
        if chunk is not None:
            self.position += chunk.rows
        return chunk

    def progress(self) -> State:
        return {"input": self.input.state(), "position": self.position}

    def close(self) -> None:
        self.input.close()
