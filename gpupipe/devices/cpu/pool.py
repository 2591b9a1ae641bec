"""The threads that run CPU kernels. Tasks never wait on cursors or on each other."""

import functools
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

import numpy as np

from gpupipe.core.forking import after_fork

# Waking a thread costs about as much as copying this many bytes.
MIN_TASK_BYTES = 1 << 20
# Changes when `parallel_for` has work, which a thread that is watching for a kernel's pieces can see without the GIL.
posted = np.zeros(1, np.int64)


@functools.cache
def cpu_count() -> int:
    """The cores to use: `$GPUPIPE_THREADS`, else those that this process may run on."""
    if setting := os.environ.get("GPUPIPE_THREADS"):
        if not setting.isdigit() or int(setting) < 1:
            raise ValueError(f"GPUPIPE_THREADS must be a positive integer, not {setting!r}")
        return int(setting)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Job:
    """Pieces of a range that any thread may claim, so that the caller never waits for a busy helper."""

    def __init__(self, task: Callable[[int, int], object], count: int, pieces: int) -> None:
        self._task: Callable[[int, int], object] | None = task
        self._pieces = [(count * i // pieces, count * (i + 1) // pieces) for i in reversed(range(pieces))]
        self._errors: list[BaseException] = []

    def work(self, busy: threading.Lock) -> None:
        with busy:
            while (task := self._task) is not None:
                try:
                    piece = self._pieces.pop()
                except IndexError:
                    return
                try:
                    task(*piece)
                except BaseException as error:
                    self._errors.append(error)
                    self._pieces.clear()

    def finish(self, helpers: list[threading.Lock]) -> None:
        # A helper that comes late must not keep the task's arrays alive.
        self._task = None
        for busy in helpers:
            with busy:
                pass
        if self._errors:
            raise self._errors[0]


@functools.cache
def _queue() -> "SimpleQueue[Callable[[], None]]":
    jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get()()

    for index in range(cpu_count() - 1):
        threading.Thread(target=serve, name=f"gpupipe-kernel-{index}", daemon=True).start()
    return jobs


after_fork(_queue.cache_clear)


def submit(job: Callable[[], None]) -> None:
    _queue().put(job)


def parallel_for(count: int, work_bytes: float, task: Callable[[int, int], object], per_thread: int = 2) -> None:
    """Call `task(start, stop)` over pieces of `range(count)`, on as many cores as `work_bytes` is worth."""
    pieces = min(count, int(work_bytes // MIN_TASK_BYTES), cpu_count() * per_thread)
    threads = min(pieces, cpu_count())
    if threads < 2:
        task(0, count)
        return
    job = _Job(task, count, pieces)
    helpers = [threading.Lock() for _ in range(threads - 1)]
    posted[0] += 1
    for busy in helpers:
        submit(functools.partial(job.work, busy))
    job.work(threading.Lock())
    job.finish(helpers)
