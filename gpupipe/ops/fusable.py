"""What the planner knows of image steps, so that it need not import them."""

from abc import abstractmethod

from gpupipe.core.node import Node
from gpupipe.ops.progress import Progress
from gpupipe.ops.rowwise import Rowwise
from gpupipe.ops.select import Selection
from gpupipe.ops.shuffle import Shuffle
from gpupipe.ops.to_device import ToDevice


class Fusable(Rowwise):
    @abstractmethod
    def fused(self) -> Node:
        """One node that does the work of this one and its source, or this one. It depends on the graph alone."""

    def signature(self) -> str | None:
        """`to_device` leaves no trace of its own, but between two steps it keeps them apart, and so their states."""
        before, is_apart = self.source, False
        while isinstance(before, ToDevice | Progress | Shuffle | Selection):
            before, is_apart = before.inputs[0], is_apart or isinstance(before, ToDevice)
        text = super().signature()
        return f"{text} after to_device" if is_apart and isinstance(before, Fusable) else text
