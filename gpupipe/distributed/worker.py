"""A Ray actor that runs a whole pipeline, and the cursor that reads from it.

Replies carry the pipeline's state. If the actor dies, or the consumer is restored, a new one goes on from the last.
"""

import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import ray
from ray.exceptions import ActorUnavailableError, RayActorError

from gpupipe.core.chunk import Chunk
from gpupipe.core.cursor import StagedCursor, State
from gpupipe.core.errors import CheckpointError, DataLossError
from gpupipe.core.node import walk
from gpupipe.distributed import shipping
from gpupipe.distributed.cluster import Cluster
from gpupipe.distributed.shipping import Parcel
from gpupipe.iteration.codec import StateCodec
from gpupipe.ops.parallel import pickling
from gpupipe.ops.reader import Reader

_CALLS_AHEAD = 2
_REPLY_SECONDS = 0.2
# A state that is dear, such as a large shuffle buffer's, may take one part in this many of a worker's time.
_STATE_COST_RATIO = 20
_CHEAP_STATE_SECONDS = 0.01
_CLOSE_SECONDS = 1.0


class _Reply(NamedTuple):
    chunks: list[Chunk]
    # The encoded state after these chunks, if one was taken.
    mark: Any = None
    ended: bool = False
    # What ended the pass after these chunks.
    failure: Any = None


# It takes no CPU from Ray's books, so that tasks and other pipelines can never be left without one.
@ray.remote(num_cpus=0, scheduling_strategy="SPREAD")
class _Worker:
    _reader: Reader | None = None

    def open(self, job: Parcel, index: int, mark: Any, skip: int) -> None:
        """Leaves the work to `read`, which can report an error."""
        self._request = job, index, mark, skip
        self._stride = shipping.call_stride()
        self._state_due = 0.0

    def _start(self) -> Reader:
        job, index, mark, skip = self._request
        share, context = shipping.unpack_job(job)
        node, context = share(index, context)
        self._codec = StateCodec([table for each in walk(node) for table in each.tables])
        reader = self._reader = Reader(node, context, self._codec.decode(mark))
        while skip:
            if (chunk := reader.read(skip)) is None:
                raise DataLossError("distribute: run again, a worker's part ends before the elements already given")
            skip -= chunk.rows
        return reader

    def read(self) -> Parcel:
        chunks: list[Chunk] = []
        try:
            reader = self._reader or self._start()
            ended = self._fill(reader, chunks)
            reply = _Reply(chunks, self._mark(reader), ended)
        except Exception as error:
            reply = _Reply(chunks, failure=pickling.portable(error))
        return shipping.pack(reply, in_worker=True)

    def _fill(self, reader: Reader, chunks: list[Chunk]) -> bool:
        started, rows, size = time.perf_counter(), 0, 0.0
        while rows < self._stride.rows and time.perf_counter() < started + _REPLY_SECONDS:
            if (chunk := reader.read(self._stride.rows - rows)) is None:
                return True
            chunks.append(pickling.sendable(chunk))
            rows, size = rows + chunk.rows, size + chunk.rows * chunk.row_bytes
        self._stride.record(rows, time.perf_counter() - started, size / (rows or 1))
        return False

    def _mark(self, reader: Reader) -> Any:
        started, mark = time.perf_counter(), None
        if started >= self._state_due:
            with suppress(CheckpointError):  # what cannot be stored is made again from an earlier mark
                mark = self._codec.encode(reader.state())
            if (cost := time.perf_counter() - started) > _CHEAP_STATE_SECONDS:
                self._state_due = started + _STATE_COST_RATIO * cost
        return mark

    def close(self) -> None:
        if self._reader is not None:
            self._reader.close()
        self._reader = None
        self._request = self._codec = None  # type: ignore[assignment]


def _free_actor(cluster: Cluster) -> Any:
    """One that an earlier pass has left, if it can: a new one takes a second or more to start."""
    while True:
        try:
            actor, closed = cluster.idle.pop(0)
        except IndexError:
            return _Worker.remote()  # type: ignore[attr-defined]
        try:
            ray.get(closed, timeout=_CLOSE_SECONDS)
            return actor
        except ray.exceptions.RayError:  # dead, or still blocked in a user's code
            ray.kill(actor)


class WorkerCursor(StagedCursor):
    """Share `index` of `job`."""

    def __init__(self, cluster: Cluster, job: Any, index: int, pure: bool, state: State) -> None:
        super().__init__(pure, state)
        self._cluster, self._job, self._index = cluster, job, index
        self._last_mark: Any = state.get("mark", {})
        # Rows received since that mark.
        self._skip: int = state.get("skip", 0)
        self._ended: bool = state.get("ended", False)
        self._failure: BaseException | None = None
        self._actor: Any = None
        self._replies: deque[Any] = deque()

    def request(self) -> None:
        """Keep the worker busy, but only so far ahead."""
        self._cluster.check()
        if self._ended or self._failure is not None:
            return
        if self._actor is None:
            self._actor = _free_actor(self._cluster)
            self._actor.open.remote(self._job, self._index, self._last_mark, self._skip)
        while len(self._replies) < _CALLS_AHEAD:
            self._replies.append(self._actor.read.remote())

    def _receive(self) -> _Reply:
        losses = 0
        while True:
            self.request()
            try:
                parcel = ray.get(self._replies[0])
            except (RayActorError, ActorUnavailableError, ray.exceptions.ObjectLostError):
                ray.kill(self._actor)
                self._actor = None
                self._replies.clear()
                if (losses := losses + 1) > shipping.MOST_LOSSES:
                    raise
            else:
                self._replies.popleft()
                return shipping.unpack(parcel)

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        if self._failure is not None:
            raise self._failure
        if self._ended:
            return None
        reply = self._receive()
        self._ended, self._failure = reply.ended, reply.failure
        if reply.mark is None:
            self._skip += sum(chunk.rows for chunk in reply.chunks)
        else:
            self._last_mark, self._skip = reply.mark, 0
        if reply.ended or reply.failure is not None:
            self.close()
        else:
            self.request()
        return reply.chunks

    def progress(self) -> State:
        return {"ended": True} if self._ended else {"mark": self._last_mark, "skip": self._skip}

    def close(self) -> None:
        actor, self._actor = self._actor, None
        self._replies.clear()
        if actor is not None and self._cluster.connected:
            self._cluster.idle.append((actor, actor.close.remote()))
