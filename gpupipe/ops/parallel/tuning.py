"""Sizes that are learnt while a pass runs. None of them changes what it yields."""

import math
import weakref

# What all tuned buffers of a process may hold between them, beyond their smallest sizes.
BUDGET_BYTES = 64 << 20
_claims: dict["weakref.ref[Allowance]", float] = {}


class Allowance:
    """One buffer's part of the memory budget, until it is dropped."""

    def __init__(self) -> None:
        self.bytes = 0.0

    def grow_to(self, size: float) -> bool:
        if size > self.bytes:
            if sum(_claims.copy().values()) - self.bytes + size > BUDGET_BYTES:
                return False
            self.bytes = _claims[weakref.ref(self, _claims.pop)] = size
        return True


class Stride:
    """How many rows of a user's code take about `seconds`, and fit in `most_bytes`."""

    def __init__(self, seconds: float, most: int, first: int = 1, most_bytes: float = math.inf) -> None:
        self._seconds, self._most, self._most_bytes = seconds, most, most_bytes
        self.rows = first

    def record(self, rows: int, seconds: float, row_bytes: float = 0) -> None:
        quick = self._seconds * rows / (seconds + 1e-9)
        fitting = min(self._most, self._most_bytes / (row_bytes + 1))
        # One quick or slow call says little about the next.
        self.rows = int(min(fitting, max(4 * rows, self.rows), max(quick, self.rows / 2))) or 1


def patient_stride() -> Stride:
    """For a cursor that calls a user's code itself: long enough to cost nothing, short enough to stop promptly."""
    return Stride(0.05, 1 << 16, 256)


class WorkerCount:
    """Doubles the workers while the consumer waits for them and doubling pays; steps back when it did not."""

    _PERIOD_SECONDS = 0.05
    _WAITING_SHARE = 0.05
    _WORTHWHILE_GAIN = 1.15
    _PERIODS_OF_REST = 8

    def __init__(self, first: int, most: int) -> None:
        self.count, self._most = first, most
        self._started: float | None = None
        self._rows = self._tasks = 0
        self._waited = 0.0
        # The count and its rate before the trial that is running.
        self._before: tuple[int, float] | None = None
        self._rest, self._next_rest = 0, self._PERIODS_OF_REST

    def record(self, rows: int, waited: float, now: float) -> None:
        """The consumer took a task of `rows`, having waited that long for it."""
        if self._started is None:
            self._started = now
            return
        self._rows += rows
        self._tasks += 1
        self._waited += waited
        elapsed = now - self._started
        if elapsed >= self._PERIOD_SECONDS and self._tasks >= 2 * self.count:
            self._decide(self._rows / elapsed, self._waited / elapsed)
            self._started, self._rows, self._tasks, self._waited = now, 0, 0, 0.0

    def _decide(self, rate: float, waiting: float) -> None:
        before, self._before = self._before, None
        if before is not None and rate < before[1] * self._WORTHWHILE_GAIN:
            self.count = before[0]
            self._rest, self._next_rest = self._next_rest, 2 * self._next_rest
        elif self._rest:
            self._rest -= 1
        elif waiting > self._WAITING_SHARE and self.count < self._most:
            self._before = self.count, rate
            self.count = min(2 * self.count, self._most)
