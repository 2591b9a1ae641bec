"""The base of cursors that pass one input along and only need to count it."""

from typing import Generic, TypeVar

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import Node

NodeT = TypeVar("NodeT", bound=Node)


class CountingCursor(Cursor, Generic[NodeT]):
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
