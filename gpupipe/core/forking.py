"""A forked child has none of its parent's other threads, so a lock that one of them held would stay held."""

import functools
import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any


def after_fork(action: Callable[[], object]) -> None:
    """Run `action` in each forked child."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=action)


def shared_lock() -> threading.Lock:
    """For a module, around short work: a fork waits for it."""
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


class _CachedProperty(functools.cached_property[Any]):
    """Python 3.11 holds one lock for all instances while it computes a value."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        super().__init__(function)
        after_fork(self._unlock)

    def _unlock(self) -> None:
        self.lock = threading.RLock()


# Type checkers know the original by its name.
if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:
    cached_property = _CachedProperty
