"""States that fit every rank, at any world size.

Where only maps, `batch` and `prefetch` follow `shard_for_rank`, ranks that have taken the same number of steps have
together been given a prefix of the shard's input. The state is the length of that prefix and a state of the input at
or before it. Everything after the shard opens afresh, so what it had buffered is computed again, not stored.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import Node
from gpupipe.iteration.ranks import rank_shards
from gpupipe.ops.batch import Batch, Rebatch
from gpupipe.ops.marks import Marks
from gpupipe.ops.prefetch import Prefetch
from gpupipe.ops.rank_shard import RankShard, RankShardCursor
from gpupipe.ops.reader import Reader
from gpupipe.ops.rowwise import Rowwise
from gpupipe.ops.to_device import ToDevice
from gpupipe.ops.unary import CountingCursor


def _down_to_shard(root: Node) -> list[Node]:
    """From the root to the first node that cannot simply open afresh."""
    chain = [root]
    while _forgets(chain[-1]):
        chain.append(chain[-1].inputs[0])
    return chain


def _forgets(node: Node) -> bool:
    if isinstance(node, Rowwise | Batch | Prefetch | ToDevice):
        return not isinstance(node, Rebatch)
    return node.can_run_later()


def is_elastic(root: Node) -> bool:
    return rank_shards(root) == _down_to_shard(root)[-1:]


def fits_every_rank(state: State) -> bool:
    return "own" not in state


class _Opened(Node):
    """Stands in the place of `source`, to open it in a way of its own."""

    source: Node
    opener: Callable[[Context, State], Cursor]

    one_to_one = True

    @property
    def label(self) -> str:
        return self.source.label

    def open(self, context: Context, state: State) -> Cursor:
        return self.opener(context, state)


class _SampleCounter(CountingCursor[Node]):
    """The input of a random operation. It records how many samples come before each element."""

    def __init__(self, node: Node, context: Context, state: State, marks: Marks | None) -> None:
        super().__init__(node, context, state)
        self._marks = marks
        self._samples = 0

    def read(self, max_rows: int) -> Chunk | None:
        chunk = self.input.read(max_rows)
        if chunk is not None and self._marks is not None:
            assert isinstance(self.node, Rowwise)
            count = 1 if chunk.error else self.node.samples(chunk)
            self._marks.offer(self.position, lambda: (self._samples, count / chunk.rows))
            self._samples += count
        return self.counted(chunk)


class _Draws:
    """Keeps the draws of one random operation after the shard going from where they were."""

    def __init__(self, node: Rowwise, origin: int, per_step: int, recording: bool) -> None:
        self._node, self._per_step = node, per_step
        self.origin = origin
        self._marks = Marks(0, (0, 1.0)) if recording else None

    def rewired(self) -> Node:
        node, marks, origin = self._node, self._marks, self.origin
        counter = _Opened(node.source, lambda context, state: _SampleCounter(node, context, state, marks))
        counted = node.map_inputs(lambda _: counter)
        return _Opened(counted, lambda context, state: replace(context, origin=origin).open(counted, state))

    def origin_after(self, steps: int) -> int:
        assert self._marks is not None
        elements = steps * self._per_step
        position, (samples, each) = self._marks.reach(elements)
        return self.origin + (samples + round((elements - position) * each)) * self._node.lane[0]


class ElasticReader(Reader):
    """The top of such a pipeline.

    An error puts one rank out of step with the others, so from then on the state is that rank's own.
    """

    def __init__(self, root: Node, context: Context, state: State) -> None:
        *tail, shard = _down_to_shard(root)
        assert isinstance(shard, RankShard)
        self._start: int = state.get("dealt", 0)
        self._steps = 0
        self._uneven = shard.remainder == "uneven"
        self._recording = self._in_step = fits_every_rank(state)
        self._per_step = _rows_per_step(tail) * shard.num_shards
        first: State = state.get("shard", {"position": 0, "input": {}})
        self._marks = Marks(first["position"], first["input"], sparse=not context.pure(shard))
        start, marks = self._start, self._marks if self._recording else None

        opened: list[RankShardCursor] = []
        self._shard_input_read = lambda: opened[0].position

        def open_shard(context: Context, own: State) -> Cursor:
            opened.append(RankShardCursor(shard, replace(context, origin=0), own or first, start, marks))
            return opened[0]

        node: Node = _Opened(shard, open_shard)
        origins = state.get("origins", [0] * len(context.draws))
        self._streams = list(context.draws)
        self._draws: dict[int, _Draws] = {}
        for depth, above in reversed(list(enumerate(tail))):
            node = above.replace(source=node)
            if isinstance(node, Rowwise) and node.streams:
                numbers = list(map(self._streams.index, node.streams))
                draws = _Draws(node, origins[numbers[0]], _rows_per_step(tail[:depth]), self._recording)
                self._draws |= dict.fromkeys(numbers, draws)
                node = draws.rewired()
        super().__init__(node, context, state.get("own", {}), ahead=True, loaded=True)

    def advance(self, rows: int) -> None:
        self._in_step = self._in_step and not self._staged[0].error
        super().advance(rows)
        self._steps += rows
        if self._recording and not self._staged:
            self._place()  # lets go of the marks that are behind

    @property
    def dealt(self) -> int:
        """How many elements of the shard's input all the ranks together are done with."""
        return self._start + self._steps * self._per_step

    @property
    def others_go_on(self) -> bool:
        """Asked at this rank's end: whether an uneven remainder has left elements for other ranks."""
        return self._in_step and self._uneven and self.dealt < self._shard_input_read()

    def _place(self) -> State:
        position, mark = self._marks.reach(self.dealt)
        origins = self._origins(lambda draws: draws.origin_after(self._steps))
        return {"dealt": self.dealt, "shard": {"position": position, "input": mark}, "origins": origins}

    def _origins(self, of: Callable[[_Draws], int]) -> list[int]:
        return [of(self._draws[number]) if number in self._draws else 0 for number in range(len(self._streams))]

    def state(self) -> State:
        if self._in_step:
            return self._place()
        return {"dealt": self._start, "origins": self._origins(lambda draws: draws.origin), "own": super().state()}


def _rows_per_step(above: list[Node]) -> int:
    return math.prod(node.batch_size for node in above if isinstance(node, Batch))
