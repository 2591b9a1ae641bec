"""Which pass each random operation is on."""

from collections.abc import Sequence

from gpupipe.core.context import Context, operations
from gpupipe.core.node import Node, walk
from gpupipe.core.random import PASS_LOCK, Draw, Stream
from gpupipe.plan.rewrite import plan_nested


class Passes:
    """The random streams of a graph, in an order that is the same in every process."""

    def __init__(self, root: Node) -> None:
        self._operations = dict(operations(walk(root)))

    def upcoming(self) -> dict[Stream, Draw]:
        return {
            stream: Draw(stream.entropy if stream.seed is None else stream.seed, operation, stream.next_pass)
            for stream, operation in self._operations.items()
        }

    def claim(self) -> dict[Stream, Draw]:
        with PASS_LOCK:
            draws = self.upcoming()
            for stream in draws:
                stream.next_pass += 1
        return draws

    def rewind(self, saved: Sequence[Sequence[int]]) -> None:
        """Make the pass that `describe` recorded the upcoming one."""
        with PASS_LOCK:
            for stream, (seed, pass_index) in zip(self._operations, saved, strict=True):
                stream.entropy, stream.next_pass = seed, pass_index

    def __len__(self) -> int:
        return len(self._operations)

    @staticmethod
    def describe(draws: dict[Stream, Draw]) -> list[list[int]]:
        return [[draw.seed, draw.pass_index] for draw in draws.values()]


def trial_context(root: Node) -> Context:
    """For a run that only looks, and claims no pass."""
    return Context(Passes(root).upcoming(), plan_nested, trial=True)
