"""What the cursors of one pass share."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpupipe.core.cursor import Cursor, State, placed
from gpupipe.core.node import Node, walk
from gpupipe.core.random import Draw, Stream, derive


def operations(nodes: Sequence[Node]) -> Iterator[tuple[Stream, int]]:
    """Each stream of a graph, with a number that sets it apart from others that have its seed.

    Streams that set an order are numbered only by what is upstream, so that a shuffle is the same
    whatever is built on it, and two branches shuffled with one seed stay aligned, as in tf.data.
    """
    depths: dict[Node, int] = {}
    twins: Counter[tuple[int, int | None]] = Counter()
    seen = set()
    for node in nodes:
        depth = max((depths[before] for before in node.inputs), default=0)
        for stream in node.streams:
            operation = derive(depth, stream.kind)
            depth += 1
            if stream not in seen:
                seen.add(stream)
                twins[operation, stream.seed] += stream.role != "order"
                yield stream, derive(operation, twins[operation, stream.seed])
        depths[node] = depth


@dataclass(frozen=True)
class Context:
    draws: dict[Stream, Draw]
    # Rewrites a graph that is built while the pass runs.
    plan: Callable[[Node], Node]
    path: int = 0
    # The global position of the first sample, when a pass resumes on another number of ranks.
    origin: int = 0
    # Wraps each cursor as it opens, for profiling.
    observe: Callable[[Node, Cursor], Cursor] | None = None
    # Set for runs that only look (at a spec, at timings) and must leave no cache or count behind.
    trial: bool = False
    _purity: dict[Node, bool] = field(default_factory=dict)

    def open(self, node: Node, state: State) -> Cursor:
        cursor = node.open(self, placed(state, node.device) if state else state)
        return cursor if self.observe is None else self.observe(node, cursor)

    def pure(self, node: Node) -> bool:
        """Whether `node` and all before it may be read ahead and replayed."""
        known = self._purity.get(node)
        if known is None:
            known = self._purity[node] = node.is_stored() or (all(map(self.pure, node.inputs)) and node.is_pure())
        return known

    def key(self, stream: Stream) -> int:
        draw = self.draws[stream]
        key = derive(0, draw.seed, draw.operation)
        return derive(key, draw.pass_index, self.path) if stream.each_pass else key

    def positions(self, node: Node, start: int, count: int) -> np.ndarray:
        """Global positions of `count` samples, from this shard's `start`th on."""
        stride, offset = node.lane
        return np.arange(start, start + count) * stride + (self.origin + offset)

    def child(self, *steps: int | str) -> "Context":
        """The context of one of several runs of an input, each with draws of its own."""
        return replace(self, path=derive(self.path, *steps))

    def frozen(self, streams: Iterable[Stream], seed: int | None = None) -> "Context":
        """A context in which `streams` draw the same on every pass; unseeded ones from `seed`, if given."""
        draws = dict(self.draws)
        for stream in streams:
            draw = draws[stream]
            draws[stream] = Draw(draw.seed if seed is None or stream.seed is not None else seed, draw.operation, 0)
        return replace(self, draws=draws, path=0)

    def nested(self, scope: Stream, position: int, root: Node) -> "Context":
        """The context of the dataset that a function built for the element at `position`."""
        nodes = walk(root)
        if not any(node.streams for node in nodes):
            return Context(self.draws, self.plan, trial=self.trial)
        outer = self.draws[scope]
        path = derive(self.path, outer.operation, outer.pass_index, position)
        # Such a dataset is built again on restore, so its own entropy cannot be used.
        fresh = {
            stream: Draw(derive(outer.seed, path) if stream.seed is None else stream.seed, operation, 0)
            for stream, operation in operations(nodes)
        }
        return Context(fresh | self.draws, self.plan, path, trial=self.trial)
