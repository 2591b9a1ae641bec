"""The inner loop of a sliding shuffle."""

import functools
from typing import Any

import numpy as np


def exchange(slots: np.ndarray, chosen: np.ndarray, first: int) -> np.ndarray:
    """Row `first + i` goes into slot `chosen[i]`, in turn; returns the rows that are pushed out.

    The last slot means that a row leaves at once.
    """
    leaving = np.empty(len(chosen), np.int64)
    for step in range(len(chosen)):
        slots[-1] = first + step
        slot = chosen[step]
        leaving[step] = slots[slot]
        slots[slot] = first + step
    return leaving


@functools.cache
def compiled_exchange() -> Any:
    from gpupipe.core.jit import kernel

    return kernel(exchange)
