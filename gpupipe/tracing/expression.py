"""What a trace records: expressions over one element, to be computed for all rows of a chunk at once."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpupipe.tracing.captures import SMALL_BYTES

BOOL, INT64, FLOAT64 = np.dtype(bool), np.dtype(np.int64), np.dtype(np.float64)
_MOST_EXPRESSIONS = 1000


@dataclass(frozen=True, eq=False, slots=True)
class Expr:
    """Its value has a leading row axis and then `shape`. A constant has `shape` alone.

    A ragged value has an `extent`, the length of each row, and the items of all rows along its leading axis.
    """

    op: Literal["constant", "read", "lengths", "equals", "spans", "elementwise", "step"]
    args: tuple["Expr", ...]
    # The array of a constant; the column that is read; a ufunc, "cast" or "where"; a step's function and settings.
    detail: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    extent: "Expr | None"
    # Whether it needs only lengths and text, which are on the host whatever the device.
    on_host: bool
    key: Any


class Recording:
    """The expressions of one trace, each once, operands first."""

    def __init__(self) -> None:
        self.expressions: dict[Any, Expr] = {}
        # Booleans that must hold for every row, or the chunk runs per element.
        self.guards: dict[Expr, None] = {}
        # The conditions that this run of the function has branched on, and the answers to give the first ones.
        self.decisions: dict[Expr, bool] = {}
        self.script: list[bool] = []
        self.obstacle: str | None = None


recording: ContextVar[Recording] = ContextVar("recording")


class Untraceable(Exception):
    """It also marks the recording, because some NumPy functions swallow the errors of their arguments."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        if (current := recording.get(None)) is not None:
            current.obstacle = current.obstacle or reason


def is_numeric(dtype: np.dtype) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def record(
    op: Any, args: tuple[Expr, ...], detail: Any, shape: tuple[int, ...], dtype: np.dtype, extent: Expr | None = None
) -> Expr:
    known = recording.get().expressions
    key = (op, args, _identity(detail) if op == "constant" else repr(detail), shape, dtype)
    if key not in known:
        if len(known) >= _MOST_EXPRESSIONS:
            raise Untraceable(f"it takes more than {_MOST_EXPRESSIONS} steps")
        if not is_numeric(dtype) and not (dtype.name == "bfloat16" and detail == "cast"):
            raise Untraceable(f"it computes with {dtype}")
        on_host = op not in ("read", "spans") and all(arg.on_host for arg in args)
        known[key] = Expr(op, args, detail, shape, dtype, extent, on_host, key)
    return known[key]


def _identity(array: np.ndarray) -> Any:
    return array.tobytes() if array.nbytes <= SMALL_BYTES else (array.ctypes.data, array.strides)


def constant(value: Any, dtype: np.dtype | None = None) -> Expr:
    array = np.asarray(value)
    if not is_numeric(array.dtype):
        raise Untraceable(f"it computes with {'text or objects' if array.dtype.kind in 'SUO' else array.dtype}")
    # Captured arrays are read-only while they are traced, so a large table need not be copied.
    copy = array.flags.writeable or array.nbytes <= SMALL_BYTES
    array = array.astype(dtype or array.dtype.newbyteorder("="), order="C", copy=copy)
    return record("constant", (), array, array.shape, array.dtype)


def regular(expr: Expr) -> Expr:
    if expr.extent:
        raise Untraceable("it needs more than elementwise arithmetic, slices and the length of a ragged component")
    return expr


def step(function: Callable[..., Any], args: tuple[Expr, ...], *settings: Any) -> Expr:
    """`function(xp, *arrays, *settings)` on whole chunks. A call with no rows gives the shape and dtype."""
    args = tuple(map(regular, args))
    empties = [arg.detail if arg.op == "constant" else np.empty((0, *arg.shape), arg.dtype) for arg in args]
    result = function(np, *empties, *settings)
    return record("step", args, (function, settings), result.shape[1:], result.dtype)


def guard(condition: Expr) -> None:
    recording.get().guards[condition] = None
