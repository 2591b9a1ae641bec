"""NumPy's functions and methods that move values about, for tracers."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gpupipe.tracing import arithmetic, indexing, steps
from gpupipe.tracing.arithmetic import Operand, cast, computed
from gpupipe.tracing.expression import Expr, Untraceable, constant, regular, step
from gpupipe.tracing.indexing import for_rows, reshaped
from gpupipe.tracing.tracer import FUNCTIONS, METHODS, Tracer, has_stand_in, operand, traces


def dense(value: Any) -> Expr:
    return regular(operand(value).expr)


def array_tracer(expr: Expr, view_of: Any = None) -> Tracer:
    return Tracer(Operand(expr, "array"), view_of if isinstance(view_of, Tracer) else None)


def _like(value: Any) -> np.ndarray:
    """An array of the same shape that takes no memory, for NumPy to work out shapes and errors on."""
    return np.broadcast_to(False, dense(value).shape)


@traces("reshape")
def reshape(a: Any, shape: Any) -> Tracer:
    return array_tracer(reshaped(dense(a), _like(a).reshape(shape).shape), a)


@traces("transpose permute_dims")
def _transpose(a: Any, axes: Any = None) -> Tracer:
    rank = len(dense(a).shape)
    order = normalize_axis_tuple(range(rank)[::-1] if axes is None else axes, rank)
    return array_tracer(step(steps.transpose, (dense(a),), order), a)


METHODS["reshape"] = lambda a, first, *rest: reshape(a, (first, *rest) if rest else first)
METHODS["transpose"] = lambda a, *axes: _transpose(a, axes[0] if len(axes) == 1 else axes or None)
METHODS["flatten"] = lambda a: array_tracer(dense(reshape(a, -1)))
FUNCTIONS["ravel"] = METHODS["ravel"] = lambda a: reshape(a, -1)
FUNCTIONS["squeeze"] = METHODS["squeeze"] = lambda a, axis=None: reshape(a, _like(a).squeeze(axis).shape)
FUNCTIONS["expand_dims"] = lambda a, axis: reshape(a, np.expand_dims(_like(a), axis).shape)
FUNCTIONS["atleast_1d"] = lambda a: reshape(a, dense(a).shape or 1)


def _reorder(function: Callable[..., np.ndarray], a: Any, *args: Any, **kwargs: Any) -> Tracer:
    # Axis i of the sample has size i, so the new shape is the new order.
    sample = np.empty(range(len(dense(a).shape)))
    return _transpose(a, function(sample, *args, **kwargs).shape)


FUNCTIONS["moveaxis"] = functools.partial(_reorder, np.moveaxis)
FUNCTIONS["swapaxes"] = METHODS["swapaxes"] = functools.partial(_reorder, np.swapaxes)


@traces("flip")
def _flip(m: Any, axis: Any = None) -> Tracer:
    rank = len(dense(m).shape)
    flipped = normalize_axis_tuple(range(rank) if axis is None else axis, rank)
    return m[tuple(slice(None, None, -1 if each in flipped else 1) for each in range(rank))]


FUNCTIONS["fliplr"] = lambda m: _flip(m, 1)
FUNCTIONS["flipud"] = lambda m: _flip(m, 0)


@traces("take", "take")
def take(a: Any, indices: Any, axis: int | None = None) -> Tracer:
    base, chosen = dense(a), operand(indices).expr
    if chosen.dtype.kind == "b":
        raise Untraceable("take is given booleans")
    if axis is None:
        base = reshaped(base, (math.prod(base.shape),))
    return Tracer(computed(indexing.take(base, chosen, normalize_axis_index(axis or 0, len(base.shape)))))


@traces("concatenate concat")
def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    return _joined([dense(array) for array in arrays], axis)


@traces("stack")
def _stack(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    parts = [dense(array) for array in arrays]
    if len({part.shape for part in parts}) > 1:
        raise Untraceable("it stacks arrays of different shapes")
    shape = np.expand_dims(np.broadcast_to(False, parts[0].shape), operator.index(axis)).shape
    return _joined([reshaped(part, shape) for part in parts], axis)


@traces("hstack")
def _hstack(arrays: Sequence[Any]) -> Tracer:
    parts = [reshaped(part, part.shape or (1,)) for part in map(dense, arrays)]
    return _joined(parts, int(len(parts[0].shape) > 1))


def _joined(parts: list[Expr], axis: int) -> Tracer:
    dtype = np.result_type(*(part.dtype for part in parts))
    like = next(part for part in parts if part.op != "constant")
    args = tuple(for_rows(cast(part, dtype), like) for part in parts)
    return array_tracer(step(steps.concatenate, args, normalize_axis_index(axis, len(like.shape))))


def _moved(function: Callable[..., np.ndarray], a: Any, *args: Any, **kwargs: Any) -> Tracer:
    """A function that only copies values: what it does to their positions says which to take."""
    if has_stand_in([args, list(kwargs.values())]):
        raise Untraceable(f"the arguments of np.{function.__name__} depend on the element")
    shape = dense(a).shape
    positions = function(np.arange(math.prod(shape)).reshape(shape), *args, **kwargs)
    return array_tracer(operand(take(a, positions)).expr, a)


for _function in (np.roll, np.repeat, np.tile, np.rot90, np.delete):
    FUNCTIONS[_function.__name__] = functools.partial(_moved, _function)
METHODS["repeat"] = FUNCTIONS["repeat"]


@traces("pad")
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Tracer:
    if mode in ("edge", "reflect", "symmetric", "wrap") and constant_values == 0:
        return _moved(np.pad, array, pad_width, mode)
    if mode != "constant":
        raise Untraceable("this mode of np.pad is not traced")
    expr = dense(array)
    inside = np.pad(np.ones(expr.shape, bool), pad_width)
    fill = np.pad(np.zeros(expr.shape, expr.dtype), pad_width, constant_values=constant_values)
    stretched = dense(_moved(np.pad, array, pad_width, "edge"))
    return array_tracer(arithmetic.elementwise("where", [constant(inside), stretched, constant(fill)], expr.dtype))
