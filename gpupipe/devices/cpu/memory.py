"""Host memory for batches.

Fresh pages from the system cost more than filling them, so large blocks are reused once no view of them lives.
"""

import math
import weakref
from collections import deque

import numpy as np

ALIGNMENT = 64
_SMALLEST_BLOCK = 1 << 17
_IDLE_BYTES = 96 << 20
_IDLE_BLOCKS = 32

# Appended to from finalisers, on any thread: only atomic deque operations touch it.
_idle: deque[memoryview] = deque(maxlen=_IDLE_BLOCKS)
_leases: dict[int, tuple["weakref.ref[np.ndarray]", memoryview]] = {}


def empty(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_BLOCK or dtype.hasobject:
        return np.empty(shape, dtype)
    block = _claim(size)
    # Every view of `lease` refers to `lease` itself, because its base is not an array.
    lease = np.frombuffer(block, np.uint8, size)
    reference = weakref.ref(lease, _release)
    _leases[id(reference)] = reference, block
    return np.ndarray(shape, dtype, lease)


def _claim(size: int) -> memoryview:
    # Sizes come in four steps to an octave, so that chunks of about one size share blocks.
    step = 1 << size.bit_length() - 3
    size = -(-size // step) * step
    passed_over: list[memoryview] = []
    found = None
    while found is None:
        try:
            block = _idle.pop()
        except IndexError:
            break
        if len(block) == size:
            found = block
        else:
            passed_over.append(block)
    _idle.extendleft(passed_over)
    if found is not None:
        return found
    raw = np.empty(size + ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % ALIGNMENT
    return raw[start : start + size].data


def _release(reference: "weakref.ref[np.ndarray]") -> None:
    _idle.append(_leases.pop(id(reference))[1])
    try:
        while len(_idle) > 2 and sum(map(len, tuple(_idle))) > _IDLE_BYTES:
            _idle.popleft()
    except (IndexError, RuntimeError):  # another thread changed the deque; the next release trims it
        pass
