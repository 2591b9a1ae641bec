"""What the cursors of one pass share."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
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
            known = self._purity[node] = all(map(self.pure, node.inputs)) and node.is_pure()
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

    def open_nested(self, scope: Stream, position: int, root: Node, state: State) -> tuple[Cursor, bool]:
        """Open the dataset that a function built for the element at `position`. Also says if it is pure."""
        outer = self.draws[scope]
        path = derive(self.path, outer.operation, outer.pass_index, position)
        # Such a dataset is built again on restore, so its own entropy cannot be used.
        fresh = {
            stream: Draw(derive(outer.seed, path) if stream.seed is None else stream.seed, operation, 0)
            for stream, operation in operations(walk(root))
        }
        context = Context(fresh | self.draws, self.plan, path, trial=self.trial)
        planned = self.plan(root)
        return context.open(planned, state), context.pure(planned)
