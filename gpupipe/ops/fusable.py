"""What the planner knows of image steps, so that it need not import them."""

from abc import abstractmethod

from gpupipe.core.node import Node
from gpupipe.ops.rowwise import Rowwise


class Fusable(Rowwise):
    @abstractmethod
    def fused(self) -> Node:
        """One node that does the work of this one and its source, or this one. It depends on the graph alone."""
