"""The simulated GPUs: queues that run as late as they may, and a check that events order every conflicting access.

A clock maps each queue to how many of its operations are known to come first.
"""

import itertools
import threading
from collections import Counter, deque
from typing import NamedTuple

import numpy as np

# Like the driver's launch queue, a full one makes progress by itself.
_QUEUE_LIMIT = 1024


class Fault(AssertionError):
    """Something that would be undefined on a real GPU."""


class Access(NamedTuple):
    block: object
    start: int
    stop: int
    writes: bool


class _Operation(NamedTuple):
    serial: int
    after: dict
    run: object


class Queue:
    def __init__(self, device, blocking):
        self.device, self.blocking = device, blocking
        self.clock, self.pending, self.finished = {}, deque(), 0


def _join(first, second):
    return first | {queue: count for queue, count in second.items() if count > first.get(queue, 0)}


class _Thread(threading.local):
    def __init__(self):
        self.device, self.devices, self.streams, self.entered = 0, [], {}, []


class Machine:
    device_count = 2

    def __init__(self):
        self.lock = threading.RLock()
        self.thread = _Thread()
        self.memory_bytes = 1 << 32
        # launches, array_operations, copies, copied_bytes, downloads, allocations, driver_allocations, host_waits
        self.counts = Counter()
        self.launched = []
        self.faults = []
        self.legacy = [Queue(device, True) for device in range(self.device_count)]
        self.queues = list(self.legacy)
        self._host = {}
        self._serials = itertools.count()

    def fault(self, message):
        # Not raised here, where the pipeline might take it for one element's error: the fixture reports it.
        self.faults.append(message)

    def new_queue(self, blocking):
        self.queues.append(Queue(self.thread.device, blocking))
        return self.queues[-1]

    def position(self, queue):
        """The clock of the next thing to go on `queue`."""
        with self.lock:
            clock = _join(queue.clock, self._host)
            legacy = self.legacy[queue.device]
            if queue is legacy:
                for other in self.queues:
                    if other.blocking and other.device == queue.device:
                        clock = _join(clock, other.clock)
            elif queue.blocking:
                clock = _join(clock, legacy.clock)
            queue.clock = _join(queue.clock, clock)
            return queue.clock

    def wait(self, queue, clock):
        with self.lock:
            queue.clock = _join(self.position(queue), clock)

    def enqueue(self, queue, name, run, accesses):
        with self.lock:
            after = self.position(queue)
            tick = after.get(queue, 0) + 1
            queue.clock = after | {queue: tick}
            queue.pending.append(_Operation(next(self._serials), after, run))
            for access in accesses:
                self._check(queue, tick, after, name, access)
            if len(queue.pending) > _QUEUE_LIMIT:
                self._run(queue.pending[_QUEUE_LIMIT // 2].after)

    def _check(self, queue, tick, after, name, access):
        history = access.block.history
        for other, entries in list(history.items()):
            while entries and entries[0][0] <= self._host.get(other, 0):
                entries.popleft()
            for their_tick, their_name, start, stop, writes in reversed(entries):
                if their_tick <= after.get(other, 0) or other is queue:
                    break
                if (writes or access.writes) and start < access.stop and access.start < stop:
                    self.fault(f"race: nothing orders {name} after {their_name} on another stream")
                    break
        history.setdefault(queue, deque()).append((tick, name, *access[1:]))

    def _run(self, clock):
        """Run what `clock` covers and no more, the newest first wherever there is a choice."""
        while due := [queue for queue, count in clock.items() if queue.finished < count]:
            ready = [q for q in due if all(other.finished >= n for other, n in q.pending[0].after.items())]
            queue = max(ready, key=lambda queue: queue.pending[0].serial)
            operation = queue.pending.popleft()
            try:
                with np.errstate(all="ignore"):
                    operation.run()
            except Exception as error:
                self.fault(f"queued work failed: {error!r}")
            finally:
                queue.finished += 1

    def reached(self, clock):
        with self.lock:
            done = all(queue.finished >= count for queue, count in clock.items())
            if done:
                self._host = _join(self._host, clock)
            return done

    def synchronize(self, clock):
        with self.lock:
            self.counts["host_waits"] += 1
            self._run(clock)
            self._host = _join(self._host, clock)

    def catch_up(self):
        """Finish all queued work, as a GPU that keeps up would. The host learns of it only by asking."""
        with self.lock:
            for queue in list(self.queues):
                self._run(queue.clock)

    def everything(self, device):
        with self.lock:
            clock = {}
            for queue in self.queues:
                if queue.device == device:
                    clock = _join(clock, queue.clock)
            return clock

    def reset_counts(self):
        self.counts.clear()
        self.launched.clear()

    def check(self):
        """Finish all work, and raise the faults since the last check."""
        self.catch_up()
        faults, self.faults = self.faults, []
        if faults:
            raise Fault("; ".join(dict.fromkeys(faults)))


machine = Machine()
