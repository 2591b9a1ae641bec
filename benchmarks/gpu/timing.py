"""Timing work that the GPU finishes after the call has returned."""

import statistics
import time
from collections.abc import Callable

REPEATS = 5


def seconds(work: Callable[[], object], finish: Callable[[], object]) -> float:
    """The median time of `work`, after one run to warm up. `finish` waits for the GPU."""
    times = []
    for _ in range(REPEATS + 1):
        finish()
        started = time.perf_counter()
        work()
        finish()
        times.append(time.perf_counter() - started)
    return statistics.median(times[1:])
