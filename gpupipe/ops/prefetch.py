"""`prefetch`: a thread that works ahead of its consumer."""

import os
import threading
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpupipe.core.arguments import AUTOTUNE
from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, StagedCursor, State
from gpupipe.core.node import Node, tuning
from gpupipe.devices.registry import get_device
from gpupipe.ops.reader import Pace

# How long `close` waits for a thread that is busy in a user's code. It then finishes closing by itself.
_CLOSE_SECONDS = 1.0


class Prefetch(Node):
    source: Node
    buffer_size: int = tuning(default=AUTOTUNE)

    one_to_one = True

    def open(self, context: Context, state: State) -> Cursor:
        return _PrefetchCursor(self, context, state)


class _Item(NamedTuple):
    parcel: Any
    rows: int
    # For a pure input, its state just after this chunk.
    state_after: State | None


class _Producer:
    """Everything that the thread touches. It has no reference to the consumer, which can thus be dropped."""

    def __init__(self, node: Prefetch, source: Cursor, pure: bool) -> None:
        self.input = source
        self.relay = get_device(node.device).relay()
        self.changed = threading.Condition(threading.Lock())
        self.items: deque[_Item] = deque()
        self.rows = 0
        self.reading = self.paused = self.stopped = self.ended = False
        self.failure: BaseException | None = None
        self._pure = pure
        self._pace = Pace(node.device)
        self._depth = 2 if node.buffer_size == AUTOTUNE else node.buffer_size

    def has_room(self) -> bool:
        # Chunks of a pure input are double-buffered, however few elements were asked for.
        return self.rows < self._depth or (self._pure and len(self.items) < 2)

    def run(self) -> None:
        try:
            with self.relay.producing():
                while self._wait_for_room() and self._read_one():
                    pass
        except BaseException as error:
            self.failure = error
        with self.changed:
            self.reading, self.ended = False, True
            self.changed.notify_all()
            stopped = self.stopped
        if stopped:
            self.input.close()

    def _wait_for_room(self) -> bool:
        with self.changed:
            while not self.stopped and (self.paused or not self.has_room()):
                self.changed.wait()
            self.reading = not self.stopped
            return self.reading

    def _read_one(self) -> bool:
        # An impure element is handed over as soon as it exists.
        chunk = self._pace.read(self.input, self._pace.rows if self._pure else 1, loaded=True)
        if chunk is None:
            return False
        item = _Item(self.relay.send(chunk), chunk.rows, self.input.state() if self._pure else None)
        with self.changed:
            self.items.append(item)
            self.rows += item.rows
            self.reading = False
            self.changed.notify_all()
        return True


class _PrefetchCursor(StagedCursor):
    interruptible = True

    def __init__(self, node: Prefetch, context: Context, state: State) -> None:
        super().__init__(context.pure(node), state)
        self._state_so_far: State = state.get("input", {})
        self._producer = _Producer(node, context.open(node.source, self._state_so_far), self.pure)
        self._thread: threading.Thread | None = None
        self._process = os.getpid()

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        producer = self._producer
        if self._thread is None:
            self._process = os.getpid()
            self._thread = threading.Thread(target=producer.run, name="gpupipe-prefetch", daemon=True)
            self._thread.start()
        self._refuse_after_fork()
        with producer.changed:
            while not producer.items and not producer.ended:
                producer.changed.wait()
            if not producer.items:
                if producer.failure is not None:
                    raise producer.failure
                return None
            item = producer.items.popleft()
            producer.rows -= item.rows
            producer.changed.notify_all()
        if item.state_after is not None:
            self._state_so_far = item.state_after
        return (producer.relay.receive(item.parcel),)

    def _refuse_after_fork(self) -> None:
        if self._thread is not None and self._process != os.getpid():
            raise RuntimeError("this iterator's prefetch thread did not survive the fork; call iter(dataset) again")

    def progress(self) -> State:
        return {"input": self._state_so_far}

    def state(self) -> State:
        state = super().state()
        if self.pure:
            return state
        self._refuse_after_fork()
        producer = self._producer
        with producer.changed:
            producer.paused = True
            try:
                while producer.reading:
                    producer.changed.wait()
                if producer.failure is not None:
                    raise producer.failure
                buffered = [producer.relay.receive(item.parcel) for item in producer.items]
                return {"input": producer.input.state(), "staged": [*state.get("staged", ()), *buffered]}
            finally:
                producer.paused = False
                producer.changed.notify_all()

    def close(self) -> None:
        producer = self._producer
        if producer.stopped or (self._thread is not None and self._process != os.getpid()):
            return
        if self._thread is threading.current_thread():
            # The garbage collector dropped the iterator on this very thread, perhaps under the lock.
            producer.stopped = True
            return
        with producer.changed:
            producer.stopped = True
            producer.items.clear()
            producer.changed.notify_all()
            ended = producer.ended
        if self._thread is None or ended:
            producer.input.close()
        if self._thread is not None:
            self._thread.join(_CLOSE_SECONDS)
