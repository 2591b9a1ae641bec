"""Places that a cursor has passed, kept until whoever reads further down has passed them too."""

import time
from collections import deque
from collections.abc import Callable
from typing import Any

# The state of an impure cursor can be dear: it may wait for calls in flight, or run a user's `state_dict`.
_SPARSE_SECONDS = 0.1


class Marks:
    """One thread adds marks while another looks them up. With `sparse`, offers are mostly passed over."""

    def __init__(self, position: int, value: Any, sparse: bool = False) -> None:
        self._current = position, value
        self._later: deque[tuple[int, Any]] = deque()
        self._sparse = sparse
        self._due = time.monotonic() + _SPARSE_SECONDS

    def offer(self, position: int, take: Callable[[], Any]) -> None:
        if self._sparse and time.monotonic() < self._due:
            return
        self._later.append((position, take()))
        self._due = time.monotonic() + _SPARSE_SECONDS

    def reach(self, position: int) -> tuple[int, Any]:
        """The last mark at or before `position`. Earlier ones are forgotten."""
        while self._later and self._later[0][0] <= position:
            self._current = self._later.popleft()
        return self._current
