"""`ignore_errors` and `assert_cardinality`."""

import logging
from collections import Counter

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.errors import CheckpointError, DeviceError
from gpupipe.core.node import INFINITE_CARDINALITY, Node, endless_or_unknown, runtime, tuning
from gpupipe.ops.unary import CountingCursor

# These say nothing about the element, and skipping them would drop good data.
_NEVER_IGNORED = (DeviceError, CheckpointError, MemoryError)


class IgnoreErrors(Node):
    source: Node
    log_warning: bool = tuning(default=False)
    ignored: Counter[str] = runtime(default_factory=Counter)

    @property
    def cardinality(self) -> int:
        return endless_or_unknown(self.source)

    def open(self, context: Context, state: State) -> Cursor:
        return _IgnoreErrorsCursor(self, context, state)


class _IgnoreErrorsCursor(CountingCursor[IgnoreErrors]):
    def __init__(self, node: IgnoreErrors, context: Context, state: State) -> None:
        super().__init__(node, context, state)
        self._ignored = Counter[str]() if context.trial else node.ignored

    def read(self, max_rows: int) -> Chunk | None:
        while (chunk := self.counted(self.input.read(max_rows))) is not None:
            if chunk.error is None or isinstance(chunk.error, _NEVER_IGNORED):
                break
            self._ignored[type(chunk.error).__name__] += 1
            if self.node.log_warning:
                logging.getLogger("gpupipe").warning("skipped element %d: %r", self.position - 1, chunk.error)
        return chunk


class AssertCardinality(Node):
    source: Node
    expected: int

    @property
    def cardinality(self) -> int:
        return self.expected

    def open(self, context: Context, state: State) -> Cursor:
        return _AssertCardinalityCursor(self, context, state)


class _AssertCardinalityCursor(CountingCursor[AssertCardinality]):
    def read(self, max_rows: int) -> Chunk | None:
        expected = self.node.expected
        left = max_rows if expected == INFINITE_CARDINALITY else expected - self.position
        chunk = self.input.read(max(min(max_rows, left), 1))
        if (chunk is None) == (left == 0):
            return self.counted(chunk)
        wanted = "endless elements" if expected == INFINITE_CARDINALITY else f"{expected} elements"
        # Raised, not returned as a failure: no one element is to blame, so none can be skipped.
        raise ValueError(f"assert_cardinality: expected {wanted}, but found {'more' if chunk else self.position}")
