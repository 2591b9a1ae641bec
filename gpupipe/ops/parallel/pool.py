"""Workers that transform chunks in any order, for a consumer that takes them in order."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from gpupipe.core.arguments import AUTOTUNE
from gpupipe.core.chunk import Chunk
from gpupipe.core.signals import Signal
from gpupipe.devices.cpu.pool import cpu_count
from gpupipe.devices.device import Scope
from gpupipe.devices.joining import concatenate
from gpupipe.devices.registry import CPU
from gpupipe.ops.parallel.feeder import BLOCKED_SECONDS, raise_once
from gpupipe.ops.parallel.tuning import Stride, WorkerCount
from gpupipe.ops.per_element import Job
from gpupipe.ops.rowwise import Transform, on_component

# Long enough that handing a task over costs little, short enough that workers finish together.
_THREAD_TASK_SECONDS = 0.005
_PROCESS_TASK_SECONDS = 0.03
_MOST_TASK_ROWS = 4096
_MOST_TUNED_THREADS = 32


class Task:
    __slots__ = ("chunk", "failure", "position", "results", "rows")

    def __init__(self, chunk: Chunk, position: int) -> None:
        self.chunk: Any = chunk
        self.rows = chunk.rows
        self.position = position
        # None until done. Of tasks that ran together, the first has all the results.
        self.results: Sequence[Chunk] | None = (chunk,) if chunk.error else None
        self.failure: BaseException | None = None


class _Lane:
    """A thread that runs one task at a time, itself or by waiting on a worker process."""

    def __init__(self, transform: Transform, serve: "Callable[[_Lane], None]") -> None:
        self.busy = False
        self.transform = transform
        self.inbox: SimpleQueue[list[Task] | None] = SimpleQueue()
        self.thread = threading.Thread(target=serve, args=(self,), name="gpupipe-worker", daemon=True)


class Pool:
    """Workers are started when there is a task that no other is free for."""

    def __init__(self, job: Job, operation: str, on: Any, count: int, processes: bool, scope: Scope) -> None:
        self.scope = scope
        self._job, self._on = job, on
        self._processes = None
        if processes:
            from gpupipe.ops.parallel.processes import WorkerProcesses

            self._processes = WorkerProcesses(job, operation)
        # A process is kept busy by having its next task wait beside the one that it is running.
        self._lanes_each = 2 if processes else 1
        seconds = _PROCESS_TASK_SECONDS if processes else _THREAD_TASK_SECONDS
        self._stride = Stride(seconds, _MOST_TASK_ROWS, most_bytes=CPU.chunk_bytes)
        self._workers = WorkerCount(count, count)
        if count == AUTOTUNE:
            most = cpu_count() if processes else max(cpu_count(), _MOST_TUNED_THREADS)
            self._workers = WorkerCount(min(most, 4 if processes else 2), most)
        # Reentrant, because the garbage collector may close the pool on a thread that holds it.
        self._lock = threading.RLock()
        self._lanes: list[_Lane] = []
        # Each worker's lanes, which take turns; the next is first.
        self._turns: list[deque[_Lane]] = []
        self._pending: deque[Task] = deque()
        self._pending_rows = 0
        self._done = Signal()
        self._closed = False
        self._process = os.getpid()

    @property
    def workers(self) -> int:
        return self._workers.count

    @property
    def lanes(self) -> int:
        return self._workers.count * self._lanes_each

    @property
    def task_rows(self) -> int:
        return self._stride.rows

    def submit(self, chunk: Chunk, position: int) -> Task:
        task = Task(chunk, position)
        if not chunk.error:
            self._refuse_after_fork()
            with self._lock:
                self._pending.append(task)
                self._pending_rows += task.rows
                self._dispatch()
        return task

    def _refuse_after_fork(self) -> None:
        if not self._lanes:
            self._process = os.getpid()
        elif self._process != os.getpid():
            raise RuntimeError("this iterator's workers did not survive the fork; call iter(dataset) again")

    def wait(self, task: Task) -> Sequence[Chunk]:
        """Its results, which are none if it has a failure."""
        if task.results is None:
            self._done.wait_until(lambda: task.results is not None)
        return task.results or ()

    def deliver(self, task: Task) -> Sequence[Chunk]:
        """Like `wait`, for a consumer that needs them now; its waits decide the number of workers."""
        started = time.perf_counter()
        results = self.wait(task)
        if task.failure is not None:
            self.close()
            raise_once(task, "failure")
        if results:
            now = time.perf_counter()
            self._workers.record(sum([chunk.rows for chunk in results]), now - started, now)
        return results

    def _dispatch(self) -> None:
        while self._pending and not self._closed and (lane := self._free_lane()) is not None:
            # Single elements that arrived while every worker was busy go together.
            limit = min(self.task_rows, -(-self._pending_rows // self.lanes))
            group = [self._pending.popleft()]
            rows = group[0].rows
            while self._pending and rows < limit and _continues(group[-1], self._pending[0]):
                group.append(self._pending.popleft())
                rows += group[-1].rows
            self._pending_rows -= rows
            lane.inbox.put(group)

    def _free_lane(self) -> _Lane | None:
        # A worker whose last lane is busy is running an earlier task.
        free = [lanes for lanes in self._turns[: self.workers] if not lanes[0].busy]
        lanes = min(free, key=lambda lanes: lanes[-1].busy, default=None)
        if (lanes is None or lanes[-1].busy) and len(self._turns) < self.workers:
            transforms = self._processes.start(self._lanes_each) if self._processes else [self._job(False)]
            lanes = deque(_Lane(on_component(self._on, each), self._serve) for each in transforms)
            self._turns.append(lanes)
            for lane in lanes:
                lane.thread.start()
                self._lanes.append(lane)
        if lanes is None:
            return None
        lanes.rotate(-1)
        lanes[-1].busy = True
        return lanes[-1]

    def _serve(self, lane: _Lane) -> None:
        while not self._closed and self._run(lane, lane.inbox.get()):
            pass

    def _run(self, lane: _Lane, group: list[Task] | None) -> bool:
        if group is None:
            return False
        results: Sequence[Chunk] = ()
        try:
            with self.scope:
                chunk, started = concatenate([task.chunk for task in group]), time.perf_counter()
                results = lane.transform(chunk, group[0].position)
            row_bytes = max(each.row_bytes for each in (chunk, *results))
            self._stride.record(chunk.rows, time.perf_counter() - started, row_bytes)
            with self._lock:
                lane.busy = False
                self._dispatch()
        except BaseException as error:
            group[0].failure = error
        for task in reversed(group):
            task.chunk, task.results = None, results if task is group[0] else ()
        self._done.notify()
        return True

    def close(self) -> None:
        if self._closed or (self._lanes and self._process != os.getpid()):
            return
        with self._lock:
            self._closed = True
            self._pending.clear()
        if self._processes:
            self._processes.stop()
        for lane in self._lanes:
            lane.inbox.put(None)
        deadline = time.perf_counter() + BLOCKED_SECONDS
        for lane in self._lanes:
            if lane.thread is not threading.current_thread():
                lane.thread.join(max(deadline - time.perf_counter(), 0))
        if self._processes:
            self._processes.close()


def _continues(first: Task, second: Task) -> bool:
    return first.position + first.rows == second.position and first.chunk.structure == second.chunk.structure
