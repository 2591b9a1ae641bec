"""Maps and filters as Ray tasks, a block of elements each.

The consumer deals out the blocks and takes the results in order, so the elements are those of a local pass. A task
holds nothing but its block, and Ray runs it again if its worker dies.
"""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from typing import Any, NamedTuple

import ray

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, StagedCursor, State
from gpupipe.core.node import Node, tuning
from gpupipe.distributed import shipping
from gpupipe.distributed.cluster import Cluster
from gpupipe.distributed.shipping import Parcel
from gpupipe.ops.filter import Filter
from gpupipe.ops.parallel.pickling import sendable
from gpupipe.ops.parallel.tuning import Stride
from gpupipe.ops.prefetch import Prefetch
from gpupipe.ops.reader import Reader
from gpupipe.ops.rowwise import Rowwise, Transform
from gpupipe.sources.table import TableCursor

_TASKS_PER_WORKER = 3
_JOBS_KEPT = 4
# In a worker: the transforms of its latest jobs.
_jobs: dict[str, list[Transform]] = {}


def steps_ending_at(top: Node) -> list[Node]:
    """The operations, first to last, that one task can run. It must know each one's position beforehand."""
    steps = [top]
    while not _counts_samples(steps[0]):
        before = steps[0].inputs[0]
        while isinstance(before, Prefetch):
            before = before.source
        if not isinstance(before, Rowwise):
            break
        steps.insert(0, before)
    return steps


def _counts_samples(node: Node) -> bool:
    return isinstance(node, Rowwise) and bool(node.streams) and type(node).samples is not Rowwise.samples


class Tasks(Node):
    """`source` and the maps just before it."""

    source: Node
    cluster: Cluster
    workers: int
    stride: Stride

    one_to_one = True

    def open(self, context: Context, state: State) -> Cursor:
        return _TasksCursor(self, context, state)


class _Block(Node):
    """In a worker, stands for all that comes before a step."""

    stride_and_offset: tuple[int, int]
    chunk: Chunk | None = tuning(default=None)

    @property
    def lane(self) -> tuple[int, int]:
        return self.stride_and_offset

    def open(self, context: Context, state: State) -> Cursor:
        assert self.chunk is not None
        return TableCursor(self.chunk, state)


def _filtered(node: Filter, context: Context, chunk: Chunk, position: int) -> list[Chunk]:
    fed = node.replace(source=node.source.replace(chunk=chunk))
    with closing(shipping.fresh(context).open(fed, {"position": position})) as cursor:
        return list(iter(partial(cursor.read, chunk.rows), None))


@ray.remote(max_retries=shipping.MOST_LOSSES)
def _run_block(job: list[Any], block: Parcel, position: int, samples: int) -> tuple[Parcel, float]:
    """`job` holds a reference, in a list so that Ray fetches it only if this worker has not seen it."""
    key = job[0].hex()
    if key not in _jobs:
        steps, context = shipping.unpack_job(ray.get(job[0]))
        _jobs[key] = [
            partial(_filtered, step, context) if isinstance(step, Filter) else step.transform(context) for step in steps
        ]
        if len(_jobs) > _JOBS_KEPT:
            del _jobs[next(iter(_jobs))]
    started = time.perf_counter()
    chunks = [shipping.unpack(block)]
    for index, transform in enumerate(_jobs[key]):
        results: list[Chunk] = []
        start = position if index else samples
        for chunk in chunks:
            results += (chunk,) if chunk.error else transform(chunk, start)
            start += chunk.rows
        chunks = results
    return shipping.pack(list(map(sendable, chunks)), in_worker=True), time.perf_counter() - started


class _Sent(NamedTuple):
    # The cursor's state with this block still to come, less any blocks that it has to store.
    before: State
    block: Chunk
    size: int
    # None for an input's error, which only waits for its turn.
    result: Any


class _TasksCursor(StagedCursor):
    def __init__(self, node: Tasks, context: Context, state: State) -> None:
        super().__init__(context.pure(node), state)
        self._node = node
        steps = steps_ending_at(node.source)
        self._first = steps[0]
        detached = [step.replace(source=_Block(step.lane)) for step in steps]
        self._job = ray.put(shipping.pack_job(detached, context))
        self._input = Reader(steps[0].inputs[0], context, state.get("input", {}))
        self._unsent: deque[Chunk] = deque(state.get("blocks", ()))
        self._sent: deque[_Sent] = deque()
        self._position: int = state.get("position", 0)
        self._samples: int = state.get("samples", 0)

    def _place(self) -> State:
        place = {"position": self._position, "samples": self._samples}
        return {**place, "input": self._input.state()} if self._input.pure and not self._unsent else place

    def _send_next(self) -> bool:
        before = self._place()
        block = self._unsent.popleft() if self._unsent else self._input.read(self._node.stride.rows)
        if block is None:
            return False
        if block.error:
            self._sent.append(_Sent(before, block, 0, None))
        else:
            parcel = shipping.pack(sendable(block), in_worker=False)
            result = _run_block.remote([self._job], parcel, self._position, self._samples)
            self._sent.append(_Sent(before, block, shipping.size_of(parcel), result))
        self._position += block.rows
        counted = not block.error and _counts_samples(self._first)
        self._samples += self._first.samples(block) if counted else block.rows  # type: ignore[attr-defined]
        return True

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        self._node.cluster.check()
        room = _TASKS_PER_WORKER * self._node.workers - len(self._sent)
        # An impure input may be slow to come, and results that are ready should not wait for it.
        for _ in range(room if self._input.pure else min(room, 2)):
            if not self._send_next():
                break
        if not self._sent:
            return None
        sent = self._sent[0]
        if sent.result is None:
            return (self._sent.popleft().block,)
        parcel, seconds = ray.get(sent.result)
        rows = sent.block.rows
        self._node.stride.record(rows, seconds, max(sent.size, shipping.size_of(parcel)) / rows)
        self._sent.popleft()
        return shipping.unpack(parcel)

    def progress(self) -> State:
        place = self._sent[0].before if self._sent else self._place()
        if "input" in place:
            return place
        return {**place, "input": self._input.state(), "blocks": [*(sent.block for sent in self._sent), *self._unsent]}

    def close(self) -> None:
        self._sent.clear()
        self._input.close()
