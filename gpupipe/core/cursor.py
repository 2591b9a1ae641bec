"""One run of a node."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from typing import Any, TypeAlias

from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import as_rows

# Dicts with string keys, lists, numbers, strings, bytes, None, host arrays and chunks. `{}` is the start.
State: TypeAlias = dict[str, Any]
ALL_ROWS = 1 << 62


def placed(state: State, device: str) -> State:
    """A restored state holds its chunks on the host. This binds them, but not its inputs', for `device`."""
    return state if device == HOST else {key: _place(value, device) for key, value in state.items()}


def _place(value: Any, device: str) -> Any:
    if isinstance(value, Chunk):
        return value.with_columns([each if each.host_only else as_rows(each).on(device) for each in value.columns])
    return type(value)(_place(part, device) for part in value) if type(value) in (list, tuple) else value


class Cursor(ABC):
    # Whether Ctrl-C inside `read` leaves the cursor as it was.
    interruptible = False

    @abstractmethod
    def read(self, max_rows: int) -> Chunk | None:
        """The next 1 to `max_rows` elements, or None at the end and ever after.

        Unless the node is pure, `max_rows` is real demand and nothing past it may be pulled. A bad element
        is returned as `Chunk.failure`; an exception that is raised ends the pass.
        """

    @abstractmethod
    def state(self) -> State:
        """What `open` needs to go on from here. Taken once a chunk: cheap, and never changed afterwards."""

    @abstractmethod
    def close(self) -> None:
        """Release threads, files and generators. May be called twice."""


class StagedCursor(Cursor):
    """A cursor that may make more at a time than it is asked for, and still resumes at any row.

    If it is pure, its state is where the staged rows began and how many were served; otherwise the rows.
    """

    def __init__(self, pure: bool, state: State) -> None:
        self.pure = pure
        self._staged: deque[Chunk] = deque(state.get("staged", ()))
        self._offset = 0
        self._mark: State | None = None
        # For a pure cursor, its `progress` until it next produces. Every cursor after it asks, once a chunk.
        self._resting: State | None = None
        self._served = 0
        self._to_replay: int = state.get("served", 0)

    @abstractmethod
    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        """The next chunks, of any size and perhaps none yet, or None at the end and ever after."""

    @abstractmethod
    def progress(self) -> State:
        """The state just after everything produced so far."""

    def peek(self, max_rows: int) -> Chunk | None:
        """What `read` would return, left in place until `advance`."""
        return self.peek_beyond(max_rows, max_rows)

    def peek_beyond(self, demand: int, max_rows: int) -> Chunk | None:
        """Like `peek(demand)`, but up to `max_rows` if they are there anyway."""
        if not self._staged and not self._refill(demand):
            return None
        return self._staged[0].slice(self._offset, self._offset + max_rows)

    def _refill(self, demand: int) -> bool:
        """False at the end."""
        while not self._staged:
            if self.pure:
                self._mark, self._resting = self._resting or self.progress(), None
            self._served = 0
            produced = self.produce(demand + self._to_replay)
            if produced is None:
                return False
            self._staged.extend(produced)
            while self._to_replay and self._staged:
                rows = min(self._to_replay, self._staged[0].rows)
                self._to_replay -= rows
                self.advance(rows)
        return True

    def advance(self, rows: int) -> None:
        self._served += rows
        self._offset += rows
        if self._offset == self._staged[0].rows:
            self._staged.popleft()
            self._offset = 0

    def read(self, max_rows: int) -> Chunk | None:
        if not self._staged and not self._refill(max_rows):
            return None
        chunk = self._staged[0]
        if self._offset or chunk.rows > max_rows:
            chunk = chunk.slice(self._offset, self._offset + max_rows)
        self.advance(chunk.rows)
        return chunk

    def state(self) -> State:
        if not self._staged:
            state = self._resting or self.progress()
            if self.pure:
                self._resting = state
            return {**state, "served": self._to_replay} if self._to_replay else state
        if self._mark is not None:
            return {**self._mark, "served": self._served}
        first, *rest = self._staged
        return {**self.progress(), "staged": [first.slice(self._offset, first.rows), *rest]}
