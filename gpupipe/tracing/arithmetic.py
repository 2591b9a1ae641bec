"""Elementwise operations with NumPy's promotion, and Python's own rules between Python numbers.

Every operand is cast to the type that NumPy computes in, so a back end never promotes anything itself.
"""

from typing import Any, Literal, NamedTuple

import numpy as np

from gpupipe.tracing import steps
from gpupipe.tracing.expression import BOOL, FLOAT64, INT64, Expr, Untraceable, constant, guard, record

COMPARISONS = frozenset({np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal})
_BITWISE = frozenset({np.bitwise_and, np.bitwise_or, np.bitwise_xor})
_DIVISIONS = frozenset({np.divide, np.floor_divide, np.remainder})
_ON_PYTHON_NUMBERS = {np.add, np.subtract, np.multiply, np.negative, np.positive, np.absolute} | _BITWISE | _DIVISIONS
# Python's integers are unbounded. Up to this size they cannot overflow in one step, and are exact as floats.
_SAFE_INTEGER = 2**31


class Operand(NamedTuple):
    expr: Expr
    # A Python number, which takes the type of what it meets; a NumPy scalar; or an array.
    kind: Literal["python", "scalar", "array"]

    @property
    def weak_type(self) -> Any:
        if self.kind == "python" and self.expr.dtype != BOOL:
            return int if self.expr.dtype == INT64 else float
        return self.expr.dtype

    @property
    def sample(self) -> Any:
        """A value that promotes as this one does."""
        kind = self.weak_type
        return np.zeros(1, kind) if isinstance(kind, np.dtype) else kind(0)


def computed(expr: Expr) -> Operand:
    """The result of a ufunc or a reduction, which is never an array of no dimensions."""
    return Operand(expr, "array" if expr.shape or expr.extent else "scalar")


def elementwise(operation: Any, args: list[Expr], dtype: np.dtype) -> Expr:
    ragged = [arg for arg in args if arg.extent]
    extent = ragged[0].extent if ragged else None
    if extent:
        rank = len(ragged[0].shape)
        if any(len(arg.shape) != rank if arg.extent else len(arg.shape) > rank for arg in args):
            raise Untraceable("it broadcasts along the ragged axis")
        for arg in ragged:
            if arg.extent and arg.extent is not extent:
                guard(elementwise(np.equal, [extent, arg.extent], BOOL))
        args = [arg if arg.extent or arg.op == "constant" else _for_each_item(arg, extent) for arg in args]
    shapes = {arg.shape for arg in args}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)
    if all(arg.op == "constant" for arg in args):
        values = [arg.detail for arg in args]
        return constant(np.where(*values) if operation == "where" else operation(*values), dtype)
    return record("elementwise", tuple(args), operation, shape, dtype, extent)


def _for_each_item(rows: Expr, extent: Expr) -> Expr:
    return record("step", (rows, extent), (steps.for_each_item, ()), rows.shape, rows.dtype, extent)


def cast(expr: Expr, dtype: np.dtype) -> Expr:
    if expr.dtype == dtype:
        return expr
    return constant(expr.detail, dtype) if expr.op == "constant" else elementwise("cast", [expr], dtype)


def require_between(expr: Expr, low: int, high: int) -> None:
    """Elements with a value outside `low <= value <= high` run one by one, where NumPy or Python deals with them."""
    if expr.op == "constant":
        if expr.detail.size and not low <= expr.detail.min().item() <= expr.detail.max().item() <= high:
            raise Untraceable(f"a constant is not between {low} and {high}")
        return
    if expr.dtype.kind == "f":
        expr, low, high = cast(expr, FLOAT64), max(low, -(2**53)), min(high, 2**53)
    elif expr.dtype == BOOL:
        expr = cast(expr, np.dtype(np.uint8))
    limits = np.iinfo(expr.dtype) if expr.dtype.kind != "f" else None
    tests = []
    if limits is None or low > limits.min:
        tests.append(elementwise(np.greater_equal, [expr, constant(low, expr.dtype)], BOOL))
    if limits is None or high < limits.max:
        tests.append(elementwise(np.less_equal, [expr, constant(high, expr.dtype)], BOOL))
    if tests:
        guard(elementwise(np.logical_and, tests, BOOL) if len(tests) == 2 else tests[0])


def checked_cast(expr: Expr, dtype: np.dtype) -> Expr:
    """A cast that NumPy or Python refuses when the value does not fit."""
    if dtype.kind in "iu":
        require_between(expr, np.iinfo(dtype).min, np.iinfo(dtype).max)
    return cast(expr, dtype)


def converted(operand: Operand, dtype: np.dtype) -> Expr:
    return checked_cast(operand.expr, dtype) if operand.kind == "python" else cast(operand.expr, dtype)


def ufunc(function: np.ufunc, *operands: Operand) -> Operand:
    if function.nout != 1 or function.signature:
        raise Untraceable(f"np.{function.__name__} is not traced")
    types = [operand.weak_type for operand in operands]
    if all(operand.kind == "python" for operand in operands) or (function in COMPARISONS and _by_value(*operands)):
        types = [operand.expr.dtype for operand in operands]
    *inputs, dtype = function.resolve_dtypes((*types, None))
    args = [converted(operand, wanted) for operand, wanted in zip(operands, inputs, strict=True)]
    if function is np.power and dtype.kind == "i":
        require_between(args[1], 0, np.iinfo(dtype).max)
    if function is np.power and args[1].op == "constant" and not args[1].shape and args[1].detail == 2:
        function, args = np.multiply, [args[0], args[0]]
    return computed(elementwise(function, args, dtype))


def _by_value(first: Operand, second: Operand) -> bool:
    """Whether a Python integer is compared with a type that may not hold it, which NumPy allows."""
    number, other = (first.expr, second.expr) if first.kind == "python" else (second.expr, first.expr)
    if "python" not in (first.kind, second.kind) or number.dtype != INT64 or other.dtype.kind not in "iu":
        return False
    return number.op != "constant" or not np.iinfo(other.dtype).min <= number.detail.item() <= np.iinfo(other.dtype).max


def operator(function: np.ufunc, *operands: Operand) -> Operand:
    """`a + b` and the like, where that differs from the ufunc."""
    if all(operand.kind == "python" for operand in operands):
        return Operand(_between_python_numbers(function, [operand.expr for operand in operands]), "python")
    if function is np.power and operands[0].expr.dtype == BOOL:
        raise Untraceable("it raises booleans to a power")
    return ufunc(function, *operands)


def _between_python_numbers(function: np.ufunc, args: list[Expr]) -> Expr:
    if function not in _ON_PYTHON_NUMBERS and function not in COMPARISONS:
        raise Untraceable(f"{function.__name__} of Python numbers is not traced")
    if function not in _BITWISE:
        args = [cast(arg, INT64) if arg.dtype == BOOL else arg for arg in args]
    if function not in COMPARISONS or args[0].dtype != args[1].dtype:
        for arg in args:
            if arg.dtype == INT64:
                require_between(arg, -_SAFE_INTEGER, _SAFE_INTEGER)
    if function in _DIVISIONS:
        guard(cast(args[1], BOOL))
    return ufunc(function, *(Operand(arg, "scalar") for arg in args)).expr


def where(condition: Operand, yes: Operand, no: Operand) -> Operand:
    dtype = np.result_type(yes.sample, no.sample)
    args = [cast(condition.expr, BOOL), converted(yes, dtype), converted(no, dtype)]
    return Operand(elementwise("where", args, dtype), "array")


def clip(value: Operand, low: Operand | None, high: Operand | None) -> Operand:
    bounds = [(function, bound) for function, bound in ((np.maximum, low), (np.minimum, high)) if bound is not None]
    dtype = np.result_type(value.expr.dtype, *(bound.sample for _, bound in bounds))
    if not bounds:
        raise Untraceable("clip has no bounds")
    result = cast(value.expr, dtype)
    for function, bound in bounds:
        result = elementwise(function, [result, converted(bound, dtype)], dtype)
    return computed(result)
