"""Waking threads, and stopping background threads whose work is no longer wanted."""

import threading
from collections.abc import Callable
from queue import SimpleQueue


class Cancelled(BaseException):
    """Unwinds a background thread whose iterator was closed."""


class Signal:
    """Wakes the one thread that waits on it.

    It takes no lock, so Ctrl-C cannot leave it held and a finaliser may use it on any thread.
    """

    def __init__(self) -> None:
        self._wanted = False
        self._calls: SimpleQueue[None] = SimpleQueue()

    def notify(self) -> None:
        """Call after changing what the waiter tests."""
        if self._wanted:
            self._wanted = False
            self._calls.put(None)

    def wait_until(self, ready: Callable[[], object]) -> None:
        scope = _current.scope
        if scope is not None:
            scope.waiting_on = self
        while True:
            self._wanted = True
            check_cancelled()
            if ready():
                self._wanted = False
                return
            try:
                self._calls.get()
            except KeyboardInterrupt as interrupt:
                interrupt.__dict__["while_waiting"] = True
                raise


class CancelScope:
    """Entered by one thread. Once cancelled, that thread's waits and checks raise `Cancelled`."""

    def __init__(self) -> None:
        self.cancelled = False
        self.waiting_on: Signal | None = None

    def __enter__(self) -> None:
        _current.scope = self

    def __exit__(self, *exception: object) -> None:
        _current.scope = None

    def cancel(self) -> None:
        self.cancelled = True
        if (signal := self.waiting_on) is not None:
            signal.notify()


class _Current(threading.local):
    scope: CancelScope | None = None


_current = _Current()


def check_cancelled() -> None:
    """For loops that may run long without delivering anything."""
    if (scope := _current.scope) is not None and scope.cancelled:
        raise Cancelled
