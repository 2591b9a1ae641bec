"""`shard_for_rank`: the input is dealt out in rounds, one element to each rank."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, StagedCursor, State
from gpupipe.core.node import Node, tuning
from gpupipe.core.spec import TensorSpec
from gpupipe.devices.registry import get_device
from gpupipe.ops.marks import Marks
from gpupipe.ops.reader import Reader
from gpupipe.ops.select import Shard

REMAINDERS = ("drop", "pad", "uneven")


class RankShard(Node):
    source: Node
    num_shards: int
    index: int
    remainder: str = "drop"
    # Whether the rank and size came from the launcher rather than from the caller.
    detected: bool = tuning(default=False)

    op = "ShardForRankDataset"
    label = "shard_for_rank"
    lane = Shard.lane

    @property
    def cardinality(self) -> int:
        available = self.source.cardinality
        if available < 0:
            return available
        rounds, left = divmod(available, self.num_shards)
        return rounds + {"drop": False, "pad": left > 0, "uneven": left > self.index}[self.remainder]

    def infer_spec(self, *input_specs: Any) -> Any:
        return (input_specs[0], TensorSpec((), np.bool_)) if self.remainder == "pad" else input_specs[0]

    def signature(self) -> str:
        # The iterator checks the rank itself, because some states fit every rank.
        return f"{self.op}(remainder={self.remainder!r})"

    def explain(self, *input_specs: Any) -> str:
        return f"rank {self.index} of {self.num_shards}, remainder {self.remainder!r}"

    def open(self, context: Context, state: State) -> Cursor:
        return RankShardCursor(self, context, state)


class PlainRankShard(RankShard, Shard):
    """One that leaves its elements as they are, so that the planner may move it as it moves `shard`."""


class RankShardCursor(StagedCursor):
    """Rounds begin at input position `start`. `marks` is told the input's state now and then."""

    def __init__(
        self, node: RankShard, context: Context, state: State, start: int = 0, marks: Marks | None = None
    ) -> None:
        super().__init__(context.pure(node), state)
        self._node, self._start, self._marks = node, start, marks
        self._input = Reader.of(node, context, state)
        self.position: int = state.get("position", 0)
        # This rank's element of a round that may turn out to be incomplete.
        self._held: Chunk | None = state.get("held")
        self._filler: Chunk | None = state.get("filler")
        self._ended: bool = state.get("ended", False)

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        if self._ended:
            return None
        if self._marks is not None:
            self._marks.offer(self.position, self._input.state)
        size, remainder = self._node.num_shards, self._node.remainder
        dealt = self.position - self._start
        chunk = self._input.read(-dealt if dealt < 0 else max_rows * size - dealt % size)
        if chunk is None:
            self._ended = True
            return self._padding(dealt) if remainder == "pad" else None
        self.position += chunk.rows
        if dealt < 0:
            return ()
        open_rows = (dealt + chunk.rows) % size
        rows = range((self._node.index - dealt) % size, chunk.rows, size)
        if remainder == "drop":
            return self._of_whole_rounds(chunk, rows, open_rows)
        if remainder == "pad" and (self._filler is None or not chunk.error):
            self._filler = chunk.take(range(chunk.rows - 1, chunk.rows)) if open_rows else None
        return (self._flagged(chunk.take(rows), True),) if rows else ()

    def _of_whole_rounds(self, chunk: Chunk, rows: range, open_rows: int) -> list[Chunk]:
        ready = []
        if self._held is not None and chunk.rows > open_rows:
            ready, self._held = [self._held], None
        if rows and rows[-1] >= chunk.rows - open_rows:
            rows, self._held = rows[:-1], chunk.take(rows[-1:])
        return [*ready, chunk.take(rows)] if rows else ready

    def _padding(self, dealt: int) -> Sequence[Chunk]:
        if self._filler is None or not 0 < dealt % self._node.num_shards <= self._node.index:
            return ()
        return (self._flagged(self._filler, False),)

    def _flagged(self, chunk: Chunk, valid: bool) -> Chunk:
        if self._node.remainder != "pad" or chunk.error:
            return chunk
        flags = get_device(self._node.device).admit(Dense(np.full(chunk.rows, valid)), "the valid flag", False)
        return Chunk.of((chunk.nested, flags), chunk.rows)

    def progress(self) -> State:
        return {
            "input": self._input.state(),
            "position": self.position,
            "held": self._held,
            "filler": self._filler,
            "ended": self._ended,
        }

    def close(self) -> None:
        self._input.close()
