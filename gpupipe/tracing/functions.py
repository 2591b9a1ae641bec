"""NumPy's functions and array methods for tracers. An argument that is missing here makes a call untraceable."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gpupipe.tracing import arithmetic, indexing, steps
from gpupipe.tracing.arithmetic import Operand, cast, computed
from gpupipe.tracing.expression import FLOAT64, INT64, Expr, Untraceable, constant, step
from gpupipe.tracing.indexing import for_rows, reshaped
from gpupipe.tracing.tracer import FUNCTIONS, METHODS, Tracer, operand


def _traces(names: str, methods: str = "") -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        FUNCTIONS.update(dict.fromkeys(names.split(), function))
        METHODS.update(dict.fromkeys(methods.split(), function))
        return function

    return register


def _dense(value: Any) -> Expr:
    expr = operand(value).expr
    if expr.extent:
        raise Untraceable("it needs more than elementwise arithmetic, slices and the length of a ragged component")
    return expr


def _array(expr: Expr, view_of: Any = None) -> Tracer:
    return Tracer(Operand(expr, "array"), view_of if isinstance(view_of, Tracer) else None)


def _like(value: Any) -> np.ndarray:
    """An array of the same shape that takes no memory, for NumPy to work out shapes and errors on."""
    return np.broadcast_to(False, _dense(value).shape)


@_traces("astype", "astype")
def astype(a: Any, dtype: Any, *, copy: bool = True) -> Tracer:
    value = operand(a)
    result = cast(value.expr, np.dtype(dtype))
    if not np.dtype(dtype).isnative:
        raise Untraceable("it changes the byte order")
    if not copy and result is value.expr and value.kind == "array":
        return a
    return Tracer(Operand(result, "array" if value.kind == "array" else "scalar"))


def as_array(a: Any, dtype: Any = None, *, copy: bool | None) -> Tracer:
    value = operand(a)
    if not isinstance(a, Tracer) and dtype is not None and np.dtype(dtype).kind in "iu":
        if value.expr.dtype.kind == "f":
            raise Untraceable("it makes integers from a list that holds floats")
        return _array(arithmetic.checked_cast(value.expr, np.dtype(dtype)))
    convert = cast if value.kind == "array" else arithmetic.checked_cast
    result = convert(value.expr, np.dtype(dtype or value.expr.dtype))
    return a if isinstance(a, Tracer) and value == (result, "array") and not copy else _array(result)


def as_scalar(kind: type, a: Any) -> Tracer:
    """`np.float32(a)`, `int(a)` and the like."""
    if issubclass(kind, np.generic):
        result = operand(as_array(a, kind, copy=True)).expr
        return Tracer(computed(result), a if isinstance(a, Tracer) and (result.shape or result.extent) else None)
    expr = operand(a).expr
    if expr.shape or expr.extent:
        raise Untraceable(f"it takes {kind.__name__}() of an array")
    return Tracer(Operand(arithmetic.checked_cast(expr, np.dtype(kind)), "python"))


@_traces("", "item")
def _item(a: Any) -> Tracer:
    expr = reshaped(_dense(a), ())
    dtype = {"b": expr.dtype, "f": FLOAT64}.get(expr.dtype.kind, INT64)
    return Tracer(Operand(arithmetic.checked_cast(expr, dtype), "python"))


FUNCTIONS["copy"] = functools.partial(as_array, copy=True)
METHODS["copy"] = lambda a: Tracer(operand(a))
for _name in ("shape", "ndim", "size"):
    FUNCTIONS[_name] = operator.attrgetter(_name)


@_traces("full_like")
def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Tracer:
    if isinstance(fill_value, Tracer):
        raise Untraceable("it fills an array with a value of the element")
    expr = operand(a).expr
    fill = constant(np.full((), fill_value, dtype or expr.dtype))
    return _array(arithmetic.elementwise("where", [cast(expr, np.dtype(bool)), fill, fill], fill.dtype))


FUNCTIONS["zeros_like"] = lambda a, dtype=None: _full_like(a, 0, dtype)
FUNCTIONS["ones_like"] = lambda a, dtype=None: _full_like(a, 1, dtype)


@_traces("where")
def _where(condition: Any, x: Any, y: Any) -> Tracer:
    return Tracer(arithmetic.where(operand(condition), operand(x), operand(y)))


@_traces("clip", "clip")
def _clip(a: Any, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Tracer:
    low, high = (a_min if min is None else min), (a_max if max is None else max)
    return Tracer(arithmetic.clip(operand(a), *(None if bound is None else operand(bound) for bound in (low, high))))


@_traces("round around", "round")
def _round(a: Any, decimals: int = 0) -> Any:
    expr = operand(a).expr
    if expr.dtype.kind != "f" or not 0 <= decimals <= 22:
        raise Untraceable("only floats are rounded, to 0 or more decimals")
    a = Tracer(computed(expr))
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)


@_traces("reshape")
def _reshape(a: Any, shape: Any) -> Tracer:
    return _array(reshaped(_dense(a), _like(a).reshape(shape).shape), a)


@_traces("transpose permute_dims")
def _transpose(a: Any, axes: Any = None) -> Tracer:
    rank = len(_dense(a).shape)
    order = normalize_axis_tuple(range(rank)[::-1] if axes is None else axes, rank)
    return _array(step(steps.transpose, (_dense(a),), order), a)


METHODS["reshape"] = lambda a, first, *rest: _reshape(a, (first, *rest) if rest else first)
METHODS["transpose"] = lambda a, *axes: _transpose(a, axes[0] if len(axes) == 1 else axes or None)
METHODS["flatten"] = lambda a: _array(_dense(_reshape(a, -1)))
FUNCTIONS["ravel"] = METHODS["ravel"] = lambda a: _reshape(a, -1)
FUNCTIONS["squeeze"] = METHODS["squeeze"] = lambda a, axis=None: _reshape(a, _like(a).squeeze(axis).shape)
FUNCTIONS["expand_dims"] = lambda a, axis: _reshape(a, np.expand_dims(_like(a), axis).shape)
FUNCTIONS["atleast_1d"] = lambda a: _reshape(a, _dense(a).shape or 1)


def _reorder(function: Callable[..., np.ndarray], a: Any, *args: Any, **kwargs: Any) -> Tracer:
    # Axis i of the sample has size i, so the new shape is the new order.
    sample = np.empty(range(len(_dense(a).shape)))
    return _transpose(a, function(sample, *args, **kwargs).shape)


FUNCTIONS["moveaxis"] = functools.partial(_reorder, np.moveaxis)
FUNCTIONS["swapaxes"] = METHODS["swapaxes"] = functools.partial(_reorder, np.swapaxes)


@_traces("flip")
def _flip(m: Any, axis: Any = None) -> Tracer:
    rank = len(_dense(m).shape)
    flipped = normalize_axis_tuple(range(rank) if axis is None else axis, rank)
    return m[tuple(slice(None, None, -1 if each in flipped else 1) for each in range(rank))]


FUNCTIONS["fliplr"] = lambda m: _flip(m, 1)
FUNCTIONS["flipud"] = lambda m: _flip(m, 0)


@_traces("take", "take")
def take(a: Any, indices: Any, axis: int | None = None) -> Tracer:
    base, chosen = _dense(a), operand(indices).expr
    if chosen.dtype.kind == "b":
        raise Untraceable("take is given booleans")
    if axis is None:
        base = reshaped(base, (math.prod(base.shape),))
    return Tracer(computed(indexing.take(base, chosen, normalize_axis_index(axis or 0, len(base.shape)))))


@_traces("concatenate concat")
def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    return _joined([_dense(array) for array in arrays], axis)


@_traces("stack")
def _stack(arrays: Sequence[Any], axis: int = 0) -> Tracer:
    parts = [_dense(array) for array in arrays]
    if len({part.shape for part in parts}) > 1:
        raise Untraceable("it stacks arrays of different shapes")
    shape = np.expand_dims(np.broadcast_to(False, parts[0].shape), operator.index(axis)).shape
    return _joined([reshaped(part, shape) for part in parts], axis)


@_traces("hstack")
def _hstack(arrays: Sequence[Any]) -> Tracer:
    parts = [reshaped(part, part.shape or (1,)) for part in map(_dense, arrays)]
    return _joined(parts, int(len(parts[0].shape) > 1))


def _joined(parts: list[Expr], axis: int) -> Tracer:
    dtype = np.result_type(*(part.dtype for part in parts))
    like = next(part for part in parts if part.op != "constant")
    args = tuple(for_rows(cast(part, dtype), like) for part in parts)
    return _array(step(steps.concatenate, args, normalize_axis_index(axis, len(like.shape))))


@_traces("matmul")
def _matmul(a: Any, b: Any) -> Tracer:
    left, right = _dense(a), _dense(b)
    if not left.shape or not right.shape:
        raise Untraceable("matmul is given a scalar")
    dtype = np.matmul.resolve_dtypes((left.dtype, right.dtype, None))[-1]
    shapes = (left.shape, (*right.shape, 1) if len(right.shape) == 1 else right.shape)
    rank = max(2, *map(len, shapes))
    args = [
        reshaped(cast(part, dtype), (1,) * (rank - len(shape)) + shape)
        for part, shape in zip((left, right), shapes, strict=True)
    ]
    product = step(steps.matmul, tuple(args))
    *outer, rows, columns = product.shape
    shape = (*outer, *[rows] * (len(left.shape) > 1), *[columns] * (len(right.shape) > 1))
    return Tracer(computed(reshaped(product, shape)))


@_traces("dot", "dot")
def _dot(a: Any, b: Any) -> Tracer:
    if len(_dense(b).shape) > 2:
        raise Untraceable("dot is traced only with a vector or a matrix on the right")
    return _matmul(a, b)


def _reduce(name: str, a: Any, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Tracer:
    expr = _dense(a)
    if options.keys() - {"dtype", "ddof"}:
        raise Untraceable(f"{name} is traced only with axis, keepdims, dtype and ddof")
    if "dtype" in options and options["dtype"] is not None:
        options["dtype"] = np.dtype(options["dtype"])
    rank = len(expr.shape)
    axes = normalize_axis_tuple(range(rank) if axis is None else axis, rank)
    if math.prod(expr.shape[each] for each in axes) <= options.get("ddof", 0):
        raise Untraceable(f"it takes the {name} of too few values")
    shape = tuple(1 if each in axes else size for each, size in enumerate(expr.shape) if keepdims or each not in axes)
    if axis is None:
        expr, axis = reshaped(expr, (math.prod(expr.shape),)), 0
        axes = (0,)
    shifted = tuple(each + 1 for each in axes) if isinstance(axis, tuple) else axes[0] + 1
    return Tracer(computed(reshaped(step(steps.along, (expr,), name, shifted, options), shape)))


def _along(name: str, a: Any, axis: int | None) -> Tracer:
    expr = _dense(a if axis is not None else _reshape(a, -1))
    return _array(step(steps.along, (expr,), name, normalize_axis_index(axis or 0, len(expr.shape)) + 1, {}))


for _name in ("sum", "prod", "mean", "std", "var", "min", "max", "any", "all", "argmin", "argmax"):
    FUNCTIONS[_name] = METHODS[_name] = functools.partial(_reduce, _name)
FUNCTIONS["amin"], FUNCTIONS["amax"] = FUNCTIONS["min"], FUNCTIONS["max"]
FUNCTIONS["cumsum"] = METHODS["cumsum"] = lambda a, axis=None: _along("cumsum", a, axis)
FUNCTIONS["sort"] = lambda a, axis=-1: _along("sort", a, axis)


@_traces("norm")
def _norm(x: Any, *, axis: int | None = None, keepdims: bool = False) -> Any:
    if operand(x).expr.dtype.kind != "f":
        x = astype(x, FLOAT64)
    if operand(x).expr.dtype.itemsize < 4 or isinstance(axis, tuple):
        raise Untraceable("this use of np.linalg.norm is not traced")
    return np.sqrt(_reduce("sum", x * x, axis, keepdims=keepdims))
