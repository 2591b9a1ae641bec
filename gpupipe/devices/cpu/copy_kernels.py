"""Gather and pad loops over raw addresses, so that one compiled version serves every dtype."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpupipe.core.jit import kernel

_LINE = 64
# Rows are requested this far ahead, so that their cache misses overlap.
_AHEAD = 16
_PREFETCH_BYTES = 512


@intrinsic
def _copy(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        to, start = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, to, start, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def _prefetch(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(arguments[0], cgutils.voidptr_t), int32(0), int32(3), int32(1)])

    return types.void(types.int64), generate


@kernel(inline="always")
def _request(address: int, size: int) -> None:
    for line in range(address & -_LINE, address + min(size, _PREFETCH_BYTES), _LINE):
        _prefetch(line)


@kernel(inline="always")
def _gather_small(target: int, source: int, stride: int, size: int, ids: np.ndarray) -> None:
    for row in range(len(ids)):
        _copy(target + row * size, source + ids[row] * stride, size)


@kernel
def gather(target: int, source: int, stride: int, size: int, ids: np.ndarray) -> None:
    # A constant size becomes one load and one store.
    if size == 8:
        _gather_small(target, source, stride, 8, ids)
    elif size == 4:
        _gather_small(target, source, stride, 4, ids)
    elif size == 1:
        _gather_small(target, source, stride, 1, ids)
    else:
        for row in range(len(ids)):
            if row + _AHEAD < len(ids):
                _request(source + ids[row + _AHEAD] * stride, size)
            _copy(target + row * size, source + ids[row] * stride, size)


@kernel
def pad(
    target: int,
    source: int,
    size: int,
    starts: np.ndarray,
    lengths: np.ndarray,
    offsets: np.ndarray,
    filler: int,
    filler_bytes: int,
) -> None:
    for row in range(len(starts)):
        if row + _AHEAD < len(starts):
            _request(source + starts[row + _AHEAD] * size, lengths[row + _AHEAD] * size)
        start, end = target + offsets[row] * size, target + offsets[row + 1] * size
        _copy(start, source + starts[row] * size, lengths[row] * size)
        for address in range(start + lengths[row] * size, end, filler_bytes):
            _copy(address, filler, min(filler_bytes, end - address))
