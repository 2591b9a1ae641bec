"""Several workers, each with a pipeline of its own, that give one element in turn."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import ray

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import ALL_ROWS, Cursor, StagedCursor, State
from gpupipe.core.node import Node
from gpupipe.distributed import shipping
from gpupipe.distributed.cluster import Cluster
from gpupipe.distributed.worker import WorkerCursor
from gpupipe.ops.turns import in_turns

# From the whole pipeline, the count of workers, one worker's index and the context, to what that worker opens.
Share: TypeAlias = Callable[[Node, int, int, Context], tuple[Node, Context]]


class Turns(Node):
    source: Node
    cluster: Cluster
    workers: int
    share: Share

    def open(self, context: Context, state: State) -> Cursor:
        return _TurnsCursor(self, context, state)


class _TurnsCursor(StagedCursor):
    def __init__(self, node: Turns, context: Context, state: State) -> None:
        super().__init__(context.pure(node), state)
        job = ray.put(shipping.pack_job(partial(node.share, node.source, node.workers), context))
        states = state.get("workers", [{}] * node.workers)
        self._workers = [WorkerCursor(node.cluster, job, index, self.pure, at) for index, at in enumerate(states)]
        # Those that have not ended.
        self._order: list[int] = list(state.get("order", range(node.workers)))

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        for index in self._order:
            self._workers[index].request()
        ready: list[Chunk] = []
        for index in list(self._order):
            chunk = self._workers[index].peek(ALL_ROWS)
            if chunk is None:
                self._order.remove(index)
            else:
                ready.append(chunk)
        if not ready:
            return None
        if len(ready) > 1 and any(chunk.error or chunk.structure != ready[0].structure for chunk in ready):
            rounds, merged = 1, [chunk.slice(0, 1) for chunk in ready]
        else:
            rounds = min(chunk.rows for chunk in ready)
            merged = [in_turns(ready, rounds)]
        for index in self._order:
            self._workers[index].advance(rounds)
        return merged

    def progress(self) -> State:
        return {"workers": [worker.state() for worker in self._workers], "order": list(self._order)}

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
