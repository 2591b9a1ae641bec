"""`progress`: a bar that counts the elements passing one point of a pipeline."""

import time
from typing import Any

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import Node, tuning

# A pure input is read ahead, in chunks that a training loop could take minutes over. So that the bar does not run
# ahead with them, a chunk is cut to what the consumer takes in this time, and to this share of the count so far.
_LEAD_SECONDS = 0.1
_LEAD_SHARE = 1 / 64


class Progress(Node):
    source: Node
    # Arguments for tqdm.
    options: dict[str, Any] | None = tuning(default=None)

    one_to_one = True

    def signature(self) -> None:
        return None

    def can_run_later(self) -> bool:
        """So that the plan, and with it the state, is the one without a bar."""
        return True

    def open(self, context: Context, state: State) -> Cursor:
        cursor = context.open(self.source, state)
        if context.trial:
            return cursor
        # States hold no trace of a bar, so a resumed one does not know how much is left.
        total = self.cardinality if self.cardinality >= 0 and not state else None
        return _ProgressCursor(cursor, {"total": total, "desc": self.name, **(self.options or {})})


class _ProgressCursor(Cursor):
    def __init__(self, source: Cursor, options: dict[str, Any]) -> None:
        self._input = source
        self._options = options
        self._bar: Any = None
        self._count = self._last_rows = 0
        self._last_read = time.perf_counter()
        self.interruptible = source.interruptible

    def read(self, max_rows: int) -> Chunk | None:
        if self._bar is None:
            from tqdm.auto import tqdm

            self._bar = tqdm(**self._options)
        now = time.perf_counter()
        lead = min(self._last_rows * _LEAD_SECONDS / (now - self._last_read + 1e-9), self._count * _LEAD_SHARE)
        chunk = self._input.read(min(max_rows, int(lead) or 1))
        if chunk is None:
            self._bar.close()
        elif not chunk.error:
            self._bar.update(chunk.rows)
            self._count += chunk.rows
            self._last_rows, self._last_read = chunk.rows, now
        return chunk

    def state(self) -> State:
        return self._input.state()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._input.close()
