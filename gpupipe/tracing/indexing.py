"""`x[...]`, `x[...] = value` and `table[x]`. An index is a tuple of ints, slices, None, `...` and operands."""

import math
from typing import Any

import numpy as np

from gpupipe.tracing import steps
from gpupipe.tracing.arithmetic import Operand, cast, elementwise, require_between
from gpupipe.tracing.expression import BOOL, INT64, Expr, Untraceable, constant, record, step


def reshaped(expr: Expr, shape: tuple[int, ...]) -> Expr:
    if math.prod(shape) != math.prod(expr.shape):
        raise Untraceable(f"it reshapes {expr.shape} to {shape}")
    if expr.op == "constant":
        return constant(expr.detail.reshape(shape))
    return expr if shape == expr.shape and not expr.extent else step(steps.reshape, (expr,), shape)


def for_rows(expr: Expr, like: Expr) -> Expr:
    """`expr` with a row axis, which a constant lacks."""
    return step(steps.for_each_row, (expr, like)) if expr.op == "constant" else expr


def get(base: Expr, index: tuple[Any, ...]) -> Expr:
    if base.extent:
        return _of_ragged(base, base.extent, index)
    if not any(isinstance(part, Operand) for part in index):
        return step(steps.index, (base,), _basic(index))
    if all(isinstance(part, Operand | int) for part in index):
        return _look_up(base, [part.expr if isinstance(part, Operand) else constant(part) for part in index])
    (axis, chosen), *others = [(axis, part) for axis, part in enumerate(index) if isinstance(part, Operand | int)]
    if others or None in index or not isinstance(chosen, Operand):
        raise Untraceable("it mixes slices with several indices")
    rest = _basic((*index[:axis], slice(None), *index[axis + 1 :]))
    if ... in index[:axis]:
        axis = len(base.shape) - (len(index) - axis)
    sliced = constant(base.detail[rest]) if base.op == "constant" else step(steps.index, (base,), rest)
    return take(sliced, chosen.expr, axis)


def take(base: Expr, indices: Expr, axis: int) -> Expr:
    if axis == 0:
        return _look_up(base, [indices])
    if indices.op != "constant":
        raise Untraceable("it indexes a later axis by a value of the element")
    return step(steps.take, (base, _checked(indices, base.shape[axis])), axis)


def _basic(index: tuple[Any, ...]) -> tuple[Any, ...]:
    for part in index:
        if isinstance(part, slice) and any(isinstance(end, Operand) for end in (part.start, part.stop, part.step)):
            raise Untraceable("the size of a slice depends on the element")
    return index


def _checked(indices: Expr, size: int) -> Expr:
    if indices.dtype == BOOL and indices.op == "constant" and indices.shape == (size,):
        return constant(indices.detail.nonzero()[0])
    if indices.dtype.kind not in "iu":
        raise Untraceable("it selects by a mask" if indices.dtype == BOOL else "an index is not an integer")
    require_between(indices, -size, size - 1)
    return cast(indices, INT64)


def _look_up(base: Expr, indices: list[Expr]) -> Expr:
    sizes, rest = base.shape[: len(indices)], base.shape[len(indices) :]
    if len(sizes) < len(indices) or 0 in sizes:
        raise Untraceable("an index is out of range")
    flat, *later = [_checked(each, size) for each, size in zip(indices, sizes, strict=True)]
    for each, size in zip(later, sizes[1:], strict=True):
        flat = _integers(np.add, _integers(np.multiply, flat, size), _integers(np.remainder, each, size))
    base = reshaped(base, (math.prod(sizes), *rest))
    if base.op == "constant":
        return record("step", (base, flat), (steps.look_up, ()), flat.shape + rest, base.dtype, flat.extent)
    return step(steps.take, (base, flat), 0) if flat.op == "constant" else step(steps.pick, (base, flat))


def _integers(function: Any, *args: Expr | int) -> Expr:
    return elementwise(function, [constant(arg) if isinstance(arg, int) else arg for arg in args], INT64)


def _of_ragged(base: Expr, length: Expr, index: tuple[Any, ...]) -> Expr:
    first = index[0] if len(index) == 1 else None
    if isinstance(first, int):
        require_between(length, first + 1 if first >= 0 else -first, np.iinfo(INT64).max)
        return _spans(base, _position(first, length), constant(1), None)
    if not isinstance(first, slice) or first.step not in (None, 1):
        raise Untraceable("a ragged component is indexed by something other than one integer or a plain slice")
    start = constant(0) if first.start is None else _position(first.start, length)
    stop = length if first.stop is None else _position(first.stop, length)
    extent = stop if first.start is None else _integers(np.maximum, _integers(np.subtract, stop, start), 0)
    return _spans(base, start, extent, extent)


def _position(end: Operand | int, length: Expr) -> Expr:
    """Where one end of a slice falls in each row."""
    given = end.expr if isinstance(end, Operand) else constant(end)
    if given.shape or given.extent or given.dtype.kind not in "iu":
        raise Untraceable("the end of a slice is not an integer")
    require_between(given, np.iinfo(INT64).min, np.iinfo(INT64).max)
    given = cast(given, INT64)
    from_end = _integers(np.maximum, _integers(np.add, length, given), 0)
    from_start = _integers(np.minimum, given, length)
    if isinstance(end, int):
        return from_end if end < 0 else from_start
    return elementwise("where", [elementwise(np.less, [given, constant(0)], BOOL), from_end, from_start], INT64)


def _spans(base: Expr, start: Expr, lengths: Expr, extent: Expr | None) -> Expr:
    """Part of each row. Parts of a column are copied straight from it; anything else is computed first."""
    if base.op == "spans":
        earlier, _, *source = base.args
        args, column = (_integers(np.add, earlier, start), lengths, *source), base.detail
    elif base.op == "read":
        args, column = (start, lengths), base.detail
    else:
        assert base.extent
        args, column = (start, lengths, base.extent, base), None
    return record("spans", args, column, base.shape, base.dtype, extent)


def assigned(base: Expr, index: tuple[Any, ...], value: Expr) -> Expr:
    """`base` after `base[index] = value`, for a value of its dtype."""
    if len(index) == 1 and isinstance(index[0], Operand):
        mask = index[0].expr
        covers = mask.dtype == BOOL and (mask.shape, mask.extent) == (base.shape, base.extent)
        if covers and not value.shape and not value.extent:
            return elementwise("where", [mask, value, base], base.dtype)
    if any(isinstance(part, Operand) for part in index):
        raise Untraceable("it assigns through an array of indices")
    shape = get(base, index).shape
    if np.broadcast_shapes(value.shape, shape) != shape:
        raise Untraceable(f"it assigns shape {value.shape} to shape {shape}")
    if value.op != "constant":
        value = step(steps.broadcast, (value,), shape)
    return step(steps.assign, (base, value), index)
