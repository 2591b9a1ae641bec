"""Unaligned loads, moves and searches on uint8 arrays, for kernels that parse files.

Each one indexes the ends of its range first. That costs nothing, and lets NUMBA_BOUNDSCHECK see every access.
"""

from typing import Any

import numpy as np

from gpupipe.core.jit import helper
from gpupipe.devices.cpu.instructions import find_byte, load_int64, load_uint32, move_bytes


@helper
def byte_at(data: Any, at: int) -> Any:
    # An unsigned index never wraps around.
    return np.int64(data[np.uint64(at)])


@helper
def _address(data: Any, at: int, count: int) -> Any:
    if count:
        byte_at(data, at)
        byte_at(data, at + count - 1)
    return np.int64(data.ctypes.data) + at


@helper
def uint32_at(data: Any, at: int) -> int:
    return load_uint32(_address(data, at, 4))


@helper
def int64_at(data: Any, at: int) -> int:
    return load_int64(_address(data, at, 8))


@helper
def move(target: Any, to: int, source: Any, at: int, count: int) -> None:
    move_bytes((_address(target, to, count), _address(source, at, count), count))


@helper
def find(data: Any, byte: int, start: int, stop: int) -> int:
    """The index of the first `byte` in `data[start:stop]`, else `stop`."""
    first = _address(data, start, stop - start)
    found = find_byte((first, byte, stop - start))
    return start + found - first if found else stop
