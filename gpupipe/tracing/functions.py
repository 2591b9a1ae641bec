"""NumPy's casts, products and reductions for tracers. An argument that is missing here makes a call untraceable."""

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from gpupipe.tracing import arithmetic, steps
from gpupipe.tracing.arithmetic import Operand, cast, computed
from gpupipe.tracing.expression import FLOAT64, INT64, Untraceable, constant, step
from gpupipe.tracing.indexing import reshaped
from gpupipe.tracing.rearranging import array_tracer, dense, reshape
from gpupipe.tracing.tracer import FUNCTIONS, METHODS, Tracer, operand, traces


@traces("astype", "astype")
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
        return array_tracer(arithmetic.checked_cast(value.expr, np.dtype(dtype)))
    convert = cast if value.kind == "array" else arithmetic.checked_cast
    result = convert(value.expr, np.dtype(dtype or value.expr.dtype))
    return a if isinstance(a, Tracer) and value == (result, "array") and not copy else array_tracer(result)


def as_scalar(kind: type, a: Any) -> Tracer:
    """`np.float32(a)`, `int(a)` and the like."""
    if issubclass(kind, np.generic):
        result = operand(as_array(a, kind, copy=True)).expr
        return Tracer(computed(result), a if isinstance(a, Tracer) and (result.shape or result.extent) else None)
    expr = operand(a).expr
    if expr.shape or expr.extent:
        raise Untraceable(f"it takes {kind.__name__}() of an array")
    return Tracer(Operand(arithmetic.checked_cast(expr, np.dtype(kind)), "python"))


@traces("", "item")
def _item(a: Any) -> Tracer:
    expr = reshaped(dense(a), ())
    dtype = {"b": expr.dtype, "f": FLOAT64}.get(expr.dtype.kind, INT64)
    return Tracer(Operand(arithmetic.checked_cast(expr, dtype), "python"))


FUNCTIONS["copy"] = functools.partial(as_array, copy=True)
METHODS["copy"] = lambda a: Tracer(operand(a))
for _name in ("shape", "ndim", "size"):
    FUNCTIONS[_name] = operator.attrgetter(_name)


@traces("full_like")
def _full_like(a: Any, fill_value: Any, dtype: Any = None) -> Tracer:
    if isinstance(fill_value, Tracer):
        raise Untraceable("it fills an array with a value of the element")
    expr = operand(a).expr
    fill = constant(np.full((), fill_value, dtype or expr.dtype))
    return array_tracer(arithmetic.elementwise("where", [cast(expr, np.dtype(bool)), fill, fill], fill.dtype))


FUNCTIONS["zeros_like"] = lambda a, dtype=None: _full_like(a, 0, dtype)
FUNCTIONS["ones_like"] = lambda a, dtype=None: _full_like(a, 1, dtype)


@traces("where")
def _where(condition: Any, x: Any, y: Any) -> Tracer:
    return Tracer(arithmetic.where(operand(condition), operand(x), operand(y)))


@traces("clip", "clip")
def _clip(a: Any, min: Any = None, max: Any = None, *, a_min: Any = None, a_max: Any = None) -> Tracer:
    low, high = (a_min if min is None else min), (a_max if max is None else max)
    return Tracer(arithmetic.clip(operand(a), *(None if bound is None else operand(bound) for bound in (low, high))))


@traces("round around", "round")
def _round(a: Any, decimals: int = 0) -> Any:
    expr = operand(a).expr
    if expr.dtype.kind != "f" or not 0 <= decimals <= 22:
        raise Untraceable("only floats are rounded, to 0 or more decimals")
    a = Tracer(computed(expr))
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)


@traces("matmul")
def _matmul(a: Any, b: Any) -> Tracer:
    left, right = dense(a), dense(b)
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


@traces("dot", "dot")
def _dot(a: Any, b: Any) -> Tracer:
    if len(dense(b).shape) > 2:
        raise Untraceable("dot is traced only with a vector or a matrix on the right")
    return _matmul(a, b)


def _reduce(name: str, a: Any, axis: Any = None, *, keepdims: bool = False, **options: Any) -> Tracer:
    expr = dense(a)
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
    expr = dense(a if axis is not None else reshape(a, -1))
    return array_tracer(step(steps.along, (expr,), name, normalize_axis_index(axis or 0, len(expr.shape)) + 1, {}))


for _name in ("sum", "prod", "mean", "std", "var", "min", "max", "any", "all", "argmin", "argmax"):
    FUNCTIONS[_name] = METHODS[_name] = functools.partial(_reduce, _name)
FUNCTIONS["amin"], FUNCTIONS["amax"] = FUNCTIONS["min"], FUNCTIONS["max"]
FUNCTIONS["cumsum"] = METHODS["cumsum"] = lambda a, axis=None: _along("cumsum", a, axis)
FUNCTIONS["sort"] = lambda a, axis=-1: _along("sort", a, axis)


@traces("norm")
def _norm(x: Any, *, axis: int | None = None, keepdims: bool = False) -> Any:
    if operand(x).expr.dtype.kind != "f":
        x = astype(x, FLOAT64)
    if operand(x).expr.dtype.itemsize < 4 or isinstance(axis, tuple):
        raise Untraceable("this use of np.linalg.norm is not traced")
    return np.sqrt(_reduce("sum", x * x, axis, keepdims=keepdims))


@traces("diff")
def _diff(a: Any, *, axis: int = -1) -> Any:
    expr = operand(a).expr
    before = (slice(None),) * normalize_axis_index(axis, len(expr.shape) + bool(expr.extent))
    later, earlier = a[(*before, slice(1, None))], a[(*before, slice(None, -1))]
    return later != earlier if expr.dtype.kind == "b" else later - earlier


@traces("searchsorted")
def _searchsorted(a: Any, v: Any, side: str = "left") -> Tracer:
    ordered, values = dense(a), dense(v)
    # NumPy starts each search where the last one ended, so unsorted input would mix the rows.
    if ordered.op != "constant" or len(ordered.shape) != 1 or not (ordered.detail[:-1] <= ordered.detail[1:]).all():
        raise Untraceable("it searches something other than a constant in rising order")
    dtype = np.result_type(ordered.dtype, values.dtype)
    return Tracer(computed(step(steps.search, (cast(ordered, dtype), cast(values, dtype)), side)))


FUNCTIONS["digitize"] = lambda x, bins, right=False: _searchsorted(bins, x, "left" if right else "right")
