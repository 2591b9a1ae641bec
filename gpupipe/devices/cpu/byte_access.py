"""Unaligned loads, moves and searches on uint8 arrays, for kernels that parse files.

Each one indexes the ends of its range first. That costs nothing, and lets NUMBA_BOUNDSCHECK see every access.
Numba's cache does not notice edits here: delete the callers' `__pycache__` after one.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# For functions that kernels call. They allocate nothing, so arrays need no reference counts.
helper = numba.njit(nogil=True, error_model="numpy", forceinline=True, _nrt=False)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [at])


def _loader(bits: int) -> Any:
    @intrinsic
    def load(typing: Any, data: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            pointer = builder.bitcast(_pointer(context, builder, data, *args), ir.IntType(bits).as_pointer())
            return builder.zext(builder.load(pointer, align=1), ir.IntType(64))

        return types.int64(data, types.int64), generate

    return load


_load32, _load64 = _loader(32), _loader(64)


@intrinsic
def _memmove(typing: Any, target: Any, to: Any, source: Any, at: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        ends = _pointer(context, builder, target, *args[:2]), _pointer(context, builder, source, *args[2:4])
        cgutils.raw_memmove(builder, *ends, args[4], 1)

    return types.void(target, types.int64, source, types.int64, types.int64), generate


@intrinsic
def _memchr(typing: Any, data: Any, at: Any, byte: Any, count: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(cgutils.voidptr_t, [cgutils.voidptr_t, ir.IntType(32), ir.IntType(64)])
        start = _pointer(context, builder, data, *args[:2])
        found = builder.call(cgutils.get_or_insert_function(builder.module, kind, "memchr"), [start, *args[2:]])
        distance = builder.sub(builder.ptrtoint(found, ir.IntType(64)), builder.ptrtoint(start, ir.IntType(64)))
        return builder.select(cgutils.is_null(builder, found), args[3], distance)

    return types.int64(data, types.int64, types.int32, types.int64), generate


@helper
def byte_at(data: Any, at: int) -> Any:
    # An unsigned index never wraps around.
    return np.int64(data[np.uint64(at)])


@helper
def _touch(data: Any, at: int, count: int) -> None:
    if count:
        byte_at(data, at)
        byte_at(data, at + count - 1)


@helper
def uint32_at(data: Any, at: int) -> int:
    _touch(data, at, 4)
    return _load32(data, at)


@helper
def int64_at(data: Any, at: int) -> int:
    _touch(data, at, 8)
    return _load64(data, at)


@helper
def move(target: Any, to: int, source: Any, at: int, count: int) -> None:
    _touch(target, to, count)
    _touch(source, at, count)
    _memmove(target, to, source, at, count)


@helper
def find(data: Any, byte: int, start: int, stop: int) -> int:
    """The index of the first `byte` in `data[start:stop]`, else `stop`."""
    _touch(data, start, stop - start)
    return start + _memchr(data, start, byte, stop - start)
