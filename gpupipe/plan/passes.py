"""Which pass each random operation is on."""

from collections.abc import Sequence
from typing import Any

from gpupipe.core.context import Context, operations
from gpupipe.core.node import Node, walk
from gpupipe.core.random import PASS_LOCK, Draw, Stream
from gpupipe.ops.rank_shard import RankShard
from gpupipe.ops.select import Shard
from gpupipe.plan.rewrite import plan_nested


class Passes:
    """The random streams of a graph, in an order that is the same in every process."""

    def __init__(self, root: Node) -> None:
        nodes = walk(root)
        self._operations = dict(operations(nodes))
        # Each shard counts its own passes, as it would in a process of its own, so shards of one object never overlap.
        self._shards: dict[Stream, tuple[Any, ...]] = dict.fromkeys(self._operations, ())
        for node in nodes:
            if self._operations and isinstance(node, Shard | RankShard) and node.num_shards > 1:
                for stream in {stream for before in walk(node.source) for stream in before.streams}:
                    self._shards[stream] += (node.num_shards, node.index)

    def _seed(self, stream: Stream) -> int:
        if stream.seed is not None:
            return stream.seed
        # A function may build an unseeded shuffle, which no guard can see and all shards must agree on.
        return 0 if stream.role == "scope" and self._shards[stream] else stream.entropy

    def _next(self, stream: Stream) -> int:
        return stream.next_pass.get(self._shards[stream], 0)

    def _set_next(self, stream: Stream, pass_index: int) -> None:
        stream.next_pass = stream.next_pass | {self._shards[stream]: pass_index}

    def upcoming(self) -> dict[Stream, Draw]:
        return {
            stream: Draw(self._seed(stream), operation, self._next(stream))
            for stream, operation in self._operations.items()
        }

    def claim(self) -> dict[Stream, Draw]:
        with PASS_LOCK:
            draws = self.upcoming()
            for stream, draw in draws.items():
                self._set_next(stream, draw.pass_index + 1)
        return draws

    def count(self, draws: dict[Stream, Draw]) -> None:
        """Claim a pass that began with `upcoming`."""
        with PASS_LOCK:
            for stream, draw in draws.items():
                self._set_next(stream, max(self._next(stream), draw.pass_index + 1))

    def rewind(self, saved: Sequence[Sequence[int]]) -> None:
        """Make the pass that `describe` recorded the upcoming one."""
        with PASS_LOCK:
            for stream, (seed, pass_index) in zip(self._operations, saved, strict=True):
                stream.entropy = seed
                self._set_next(stream, pass_index)

    def __len__(self) -> int:
        return len(self._operations)

    @staticmethod
    def describe(draws: dict[Stream, Draw]) -> list[list[int]]:
        return [[draw.seed, draw.pass_index] for draw in draws.values()]


def trial_context(root: Node) -> Context:
    """For a run that only looks, and claims no pass."""
    return Context(Passes(root).upcoming(), plan_nested, trial=True)
