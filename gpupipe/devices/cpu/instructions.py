"""What kernels need of the processor that Numba has no words for. Addresses are plain integers."""

import os
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpupipe.core.jit import helper

CACHE_LINE = 64
# Rows are requested this far ahead, so that their cache misses overlap.
AHEAD_ROWS, AHEAD_BYTES = 16, 4096
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)


def _instruction(write: Callable[..., Any]) -> Any:
    """An intrinsic of one int64 argument, or a tuple of them, whose code and int64 result `write` gives."""

    def declare(typing_context: Any, arguments: Any) -> Any:
        several = isinstance(arguments, types.BaseTuple)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return write(builder, *(cgutils.unpack_tuple(builder, values[0]) if several else values)) or _INT64(0)

        return types.int64(types.UniTuple(types.int64, len(arguments)) if several else types.int64), generate

    return intrinsic(declare)


def call_function(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _bytes_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, cgutils.voidptr_t)


def _int64_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, _INT64.as_pointer())


@_instruction
def move_bytes(builder: Any, target: Any, source: Any, size: Any) -> None:
    """A constant size becomes one load and one store."""
    cgutils.raw_memmove(builder, _bytes_at(builder, target), _bytes_at(builder, source), size, 1)


@_instruction
def find_byte(builder: Any, start: Any, byte: Any, count: Any) -> Any:
    """The address of the first `byte`, else 0."""
    found = call_function(
        builder, "memchr", cgutils.voidptr_t, _bytes_at(builder, start), builder.trunc(byte, _INT32), count
    )
    return builder.ptrtoint(found, _INT64)


@_instruction
def load_uint32(builder: Any, address: Any) -> Any:
    return builder.zext(builder.load(builder.inttoptr(address, _INT32.as_pointer()), align=1), _INT64)


@_instruction
def load_int64(builder: Any, address: Any) -> Any:
    return builder.load(_int64_at(builder, address), align=1)


@_instruction
def atomic_load(builder: Any, address: Any) -> Any:
    return builder.load_atomic(_int64_at(builder, address), "acquire", 8)


@_instruction
def atomic_add(builder: Any, address: Any, amount: Any) -> None:
    builder.atomic_rmw("add", _int64_at(builder, address), amount, "acq_rel")


@_instruction
def atomic_swap_if(builder: Any, address: Any, expected: Any, value: Any) -> Any:
    """Store `value` if `expected` is there. Returns whether it was."""
    outcome = builder.cmpxchg(_int64_at(builder, address), expected, value, "acq_rel", "acquire")
    return builder.zext(builder.extract_value(outcome, 1), _INT64)


@_instruction
def call_address(builder: Any, address: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(_INT64, [_INT64] * len(arguments))
    return builder.call(builder.inttoptr(address, kind.as_pointer()), arguments)


@_instruction
def give_way(builder: Any, unused: Any) -> None:
    """Let any other thread that is ready have this core."""
    call_function(builder, "SwitchToThread" if os.name == "nt" else "sched_yield", _INT32)


@_instruction
def nanoseconds(builder: Any, unused: Any) -> Any:
    """The time of day by C's `timespec_get`, which can jump either way."""
    now = cgutils.alloca_once(builder, ir.ArrayType(_INT64, 2), zfill=True)
    call_function(builder, "timespec_get", _INT32, now, _INT32(1))
    seconds, rest = cgutils.unpack_tuple(builder, builder.load(now))
    return builder.add(builder.mul(seconds, _INT64(10**9)), rest)


@_instruction
def _prefetch_line(builder: Any, address: Any) -> None:
    call_function(
        builder, "llvm.prefetch.p0", ir.VoidType(), _bytes_at(builder, address), _INT32(0), _INT32(3), _INT32(1)
    )


@helper
def prefetch(address: int, size: int) -> None:
    """Ask for these bytes now, so that their cache misses overlap with other work. Any address will do."""
    for line in range(address & -CACHE_LINE, address + size, CACHE_LINE):
        _prefetch_line(line)
