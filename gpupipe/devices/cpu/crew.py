"""Sharing one kernel call among the pool's threads, with no Python and no sleeping in between.

Through Python, waking a thread and passing it the GIL and back costs as much as copying a megabyte or two, and chunks
that small are what stays in the cache. So a helper that has worked watches a board for a moment longer. A kernel
posts its pieces there, works on them itself, and returns once all are done.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpupipe.core.forking import after_fork
from gpupipe.core.jit import helper, kernel
from gpupipe.devices.cpu import pool
from gpupipe.devices.cpu.instructions import (
    atomic_add,
    atomic_load,
    atomic_swap_if,
    call_address,
    give_way,
    nanoseconds,
)

_PIECE_BYTES = 1 << 17
_LEAST_SHARED_BYTES = 1 << 19
_PIECES_PER_THREAD = 16
# A helper goes to sleep after this long without a piece, and so at once if it has had to give its core away.
_IDLE_NANOSECONDS = 200_000
# The last piece is mostly about to end, and on a busy machine giving way costs a whole time slice.
_EAGER_NANOSECONDS = 50_000
# A row of the board holds one call. A caller that finds none free works alone.
_CALLS = 4
_TAKEN, _UNCLAIMED, _DONE, _FAILED, _ENTRY, _ARGUMENTS, _COUNT, _PIECES = range(8)
_INT64 = ir.IntType(64)


def shared(piece: Any) -> Callable[..., bool]:
    """For a kernel that `on_all_cores` wraps: calls `piece(arguments, start, stop)` over `range(count)`.

    `piece` is a kernel that returns whether all went well, and so does the whole. Numba caches only kernels that are
    written out in a module, so each user has one of a single line.
    """
    entry_point = _entry_point(piece)

    @helper
    def run(board: np.ndarray, pieces: int, count: int, arguments: Any) -> bool:
        entry, address = entry_point(arguments)
        return _run(board, pieces, count, entry, address)

    return run


def on_all_cores(function: Callable[..., bool]) -> Callable[..., bool]:
    """Compiles `function(board, pieces, count, ...)`, to be called with `(count, work_bytes, ...)`."""
    compiled = kernel(function)

    def run(count: int, work_bytes: float, *arguments: Any) -> bool:
        crew = _crew()
        pieces = min(int(work_bytes) // _PIECE_BYTES, crew.size * _PIECES_PER_THREAD, count)
        if work_bytes < _LEAST_SHARED_BYTES or pieces < 2 or crew.size == 1:
            return compiled(crew.board, 1, count, *arguments)
        crew.call(max(pieces // 2 - 1, 1))
        return compiled(crew.board, pieces, count, *arguments)

    return run


class _Crew:
    def __init__(self) -> None:
        self.size = pool.cpu_count()
        self.board = np.zeros((_CALLS, 8), np.int64)
        # One for each helper that has not been called. Popping and appending are atomic.
        self._resting = [None] * (self.size - 1)
        _watch(self.board, pool.posted, 0, 0)  # compiles it here, where nobody forks meanwhile

    def call(self, wanted: int) -> None:
        while len(self._resting) > max(self.size - 1 - wanted, 0):
            try:
                self._resting.pop()
            except IndexError:
                return
            pool.submit(functools.partial(self._attend, int(pool.posted[0])))

    def _attend(self, seen: int) -> None:
        _watch(self.board, pool.posted, seen, _IDLE_NANOSECONDS)
        self._resting.append(None)


_crew = functools.cache(_Crew)
after_fork(_crew.cache_clear)


def _entry_point(piece: Any) -> Any:
    """An intrinsic that gives a C function around `piece`, and the address of the arguments to call it with."""

    def declare(typing_context: Any, arguments: Any) -> Any:
        parameters = (arguments, types.int64, types.int64)
        piece.compile(parameters)
        compiled, result = piece.overloads[parameters], types.UniTuple(types.int64, 2)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            stored = cgutils.alloca_once_value(builder, values[0])
            kind, name = ir.FunctionType(_INT64, [_INT64] * 3), builder.module.get_unique_name("entry")
            entry = ir.Function(builder.module, kind, name)
            entry.linkage = "internal"
            inner = ir.IRBuilder(entry.append_basic_block())
            passed = inner.load(inner.inttoptr(entry.args[0], stored.type)), *entry.args[1:]
            context.add_linking_libs([compiled.library])
            status, went_well = context.call_internal_no_propagate(inner, compiled.fndesc, compiled.signature, passed)
            inner.ret(inner.zext(inner.select(status.is_ok, went_well, cgutils.false_bit), _INT64))
            return context.make_tuple(builder, result, [builder.ptrtoint(each, _INT64) for each in (entry, stored)])

        return result(arguments), generate

    return intrinsic(declare)


@helper
def _at(call: np.ndarray, field: int) -> Any:
    return np.int64(call.ctypes.data) + 8 * field


@helper
def _work(call: np.ndarray) -> bool:
    """Run pieces until none is left to claim. Returns whether there were any."""
    worked = False
    while True:
        left = atomic_load(_at(call, _UNCLAIMED))
        if not left:
            return worked
        # The call cannot end while a piece is claimed, so from here on its fields are its own.
        if atomic_swap_if((_at(call, _UNCLAIMED), left, left - 1)):
            count, pieces, worked = call[_COUNT], call[_PIECES], True
            start, stop = count * (pieces - left) // pieces, count * (pieces - left + 1) // pieces
            if not call_address((call[_ENTRY], call[_ARGUMENTS], start, stop)):
                atomic_add((_at(call, _FAILED), 1))
            atomic_add((_at(call, _DONE), 1))


@kernel(_nrt=False)
def _run(board: np.ndarray, pieces: int, count: int, entry: int, arguments: int) -> bool:
    for index in range(_CALLS if pieces > 1 else 0):
        call = board[index]
        if atomic_swap_if((_at(call, _TAKEN), 0, 1)):
            call[_DONE] = call[_FAILED] = 0
            call[_ENTRY], call[_ARGUMENTS], call[_COUNT], call[_PIECES] = entry, arguments, count, pieces
            atomic_add((_at(call, _UNCLAIMED), pieces))
            _work(call)
            since = nanoseconds(0)
            while atomic_load(_at(call, _DONE)) < pieces:
                if abs(nanoseconds(0) - since) > _EAGER_NANOSECONDS:
                    give_way(0)
            went_well = call[_FAILED] == 0
            atomic_add((_at(call, _TAKEN), -1))
            return went_well
    return call_address((entry, arguments, 0, count)) != 0


@kernel(_nrt=False)
def _watch(board: np.ndarray, posted: np.ndarray, seen: int, patience: int) -> None:
    """Until the board has been idle for `patience`, or the pool has other work."""
    since = nanoseconds(0)
    while abs(nanoseconds(0) - since) < patience and atomic_load(_at(posted, 0)) == seen:
        for index in range(_CALLS):
            if _work(board[index]):
                since = nanoseconds(0)
        give_way(0)
