"""The thread that reads an input ahead of its consumer, for `prefetch` and for parallel calls."""

import os
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Generic, NoReturn, Protocol, TypeVar

from gpupipe.core.cursor import Cursor
from gpupipe.core.errors import CheckpointError
from gpupipe.core.signals import Cancelled, CancelScope, Signal

# A call that has taken this long counts as blocked: `close` does not wait for it, and its thread cleans up later.
BLOCKED_SECONDS = 1.0
_SHORTEST_WAIT_SECONDS = 0.1
_CLEAN_UP_SECONDS = 5.0


class _Sized(Protocol):
    @property
    def rows(self) -> int: ...


Item = TypeVar("Item", bound=_Sized)


def raise_once(holder: object, attribute: str) -> NoReturn:
    """Raise a stored failure, and leave a stand-in for it.

    Its traceback will refer to the iterator. Kept here, where a thread can reach it, it would keep that alive for ever.
    """
    failure = getattr(holder, attribute)
    setattr(holder, attribute, RuntimeError(f"this pass has already ended with {failure!r}"))
    raise failure


def refuse_state_after(failure: BaseException | None) -> None:
    if failure is not None:
        raise CheckpointError(f"the pass failed while it read ahead, so it has no state: {failure!r}") from failure


class Feeder(ABC, Generic[Item]):
    """Once started, the thread alone reads and closes the input. Each counter has one writer, so none needs a lock."""

    def __init__(self, source: Cursor, thread_name: str) -> None:
        self.input = source
        self.items: deque[Item] = deque()
        # Rows made by the thread, taken by the consumer, and asked for by the consumer.
        self.made = self.taken = self.demanded = 0
        # Whether the thread has had to wait for room.
        self.was_full = False
        self._thread_name = thread_name
        self._thread: threading.Thread | None = None
        self._process = 0
        self._scope = CancelScope()
        self._more, self._room = Signal(), Signal()
        self._reading = threading.Lock()
        self._reading_since = 0.0
        self._paused = self._ended = False
        self._failure: BaseException | None = None
        self._closing_failure: Exception | None = None

    @abstractmethod
    def has_room(self) -> bool: ...

    @abstractmethod
    def make(self) -> Item | None:
        """Read the input once. None at its end."""

    @abstractmethod
    def producing(self) -> AbstractContextManager[Any]:
        """Puts the calling thread's GPU work on the input's stream."""

    def _run(self) -> None:
        try:
            with self._scope, self.producing():
                while self._step():
                    pass
        except Cancelled:
            pass
        except BaseException as error:
            self._failure = self._failure or error
        self._ended = True
        self._more.notify()
        self._room.wait_until(lambda: self._scope.cancelled)
        self.items.clear()
        # Its traceback refers to this object, which would keep the input's chunks until the garbage collector came.
        self._failure = None
        try:
            self._close_input()
        except Exception as error:
            self._closing_failure = error

    def _close_input(self) -> None:
        with self.producing():
            self.input.close()

    def _step(self) -> bool:
        if self._paused or not self.has_room():
            self.was_full = True
            self._room.wait_until(lambda: not self._paused and self.has_room())
        with self._reading:
            if self._scope.cancelled or self._paused:
                return not self._scope.cancelled
            self._reading_since = time.perf_counter()
            try:
                item = self.make()
            except BaseException as error:
                # Under the lock, so that no state is taken of a broken input.
                self._failure = error
                return False
            if item is None:
                return False
            self.made += item.rows
            self.items.append(item)
        self._more.notify()
        return True

    def start(self) -> None:
        if self._thread is None and not self._scope.cancelled:
            self._process = os.getpid()
            self._thread = threading.Thread(target=self._run, name=self._thread_name, daemon=True)
            self._thread.start()

    @property
    def forked(self) -> bool:
        return self._thread is not None and self._process != os.getpid()

    def _refuse_after_fork(self) -> None:
        if self.forked:
            raise RuntimeError("this iterator's threads did not survive the fork; call iter(dataset) again")

    def front(self, max_rows: int) -> Item | None:
        """Wait for the next item and leave it in place. None at the end."""
        self._refuse_after_fork()
        self.demanded = self.taken + max_rows
        self.start()
        if self.has_room():
            self._room.notify()
        if not self.items:
            self._more.wait_until(lambda: self.items or self._ended or self._thread is None)
        if self.items:
            return self.items[0]
        if self._failure is not None:
            raise_once(self, "_failure")
        return None

    def pop(self) -> None:
        self.taken += self.items.popleft().rows
        if self.has_room():
            self._room.notify()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Wait for the read in flight; meanwhile the input's state and the items agree."""
        self._refuse_after_fork()
        self._paused = True
        try:
            with self._reading:
                refuse_state_after(self._failure)
                yield
        finally:
            self._paused = False
            self._room.notify()

    def close(self) -> None:
        if self._scope.cancelled or self.forked:
            return
        self._scope.cancel()
        self._room.notify()
        if self._thread is None:
            self._close_input()
        # The garbage collector may drop the iterator on the thread itself.
        elif self._thread is not threading.current_thread() and self._read_ends():
            self._thread.join(_CLEAN_UP_SECONDS)
            if self._closing_failure is not None:
                raise self._closing_failure

    def _read_ends(self) -> bool:
        patience = self._reading_since + BLOCKED_SECONDS - time.perf_counter()
        ended = self._reading.acquire(timeout=max(patience, _SHORTEST_WAIT_SECONDS))
        if ended:
            self._reading.release()
        return ended
