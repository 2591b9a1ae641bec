"""The stand-ins that a function is called with, in place of one element's components."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import numpy as np

from gpupipe.core.text import encode
from gpupipe.tracing import arithmetic, indexing
from gpupipe.tracing.arithmetic import Operand
from gpupipe.tracing.expression import BOOL, INT64, Expr, Untraceable, constant, record, recording

_MOST_DECISIONS = 8
# NumPy's functions and the methods of arrays, by name. functions.py and rearranging.py fill them.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
METHODS: dict[str, Callable[..., Any]] = {}


def traces(names: str, methods: str = "") -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        FUNCTIONS.update(dict.fromkeys(names.split(), function))
        METHODS.update(dict.fromkeys(methods.split(), function))
        return function

    return register


class StandIn:
    """Refuses every way of looking at its value."""

    _reason = "it needs the value of a component in Python"

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise Untraceable(self._reason)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        self._refuse()


for _name in (
    *("array", "array_function", "array_ufunc", "bool", "bytes", "float", "format", "index", "int", "repr", "str"),
    *("eq", "ne", "lt", "gt", "le", "ge", "hash", "getitem", "iter", "len", "add", "radd", "mod", "round"),
):
    setattr(StandIn, f"__{_name}__", StandIn._refuse)


class Opaque(StandIn):
    """A component that can only be passed on or dropped; one text can also be compared and measured."""

    def __init__(self, column: int, is_text: bool, description: str) -> None:
        self._column = column
        self._is_text = is_text
        self._reason = f"it works on {description}"

    def __eq__(self, other: object) -> Any:
        if not self._is_text or not isinstance(other, str | bytes):
            self._refuse()
        return Tracer(Operand(record("equals", (), (self._column, encode(other)), (), BOOL), "python"))

    def __ne__(self, other: object) -> Any:
        return Tracer(Operand(arithmetic.ufunc(np.logical_not, operand(self == other)).expr, "python"))

    __hash__ = StandIn._refuse


class Tracer(StandIn):
    """A number or an array. A write replaces the expression, so it is refused where a view would see it."""

    def __init__(self, value: Operand, view_of: "Tracer | None" = None) -> None:
        self._value = value
        self._base: Tracer | None = None if view_of is None else view_of._root
        self._base_then = self._root._value

    @property
    def _root(self) -> "Tracer":
        return self if self._base is None else self._base

    def _write(self, expr: Expr) -> "Tracer":
        old = self._value.expr
        if self._base is not None or not (old.shape or old.extent):
            raise Untraceable("it writes to a view")
        if (expr.shape, expr.extent) != (old.shape, old.extent) or not np.can_cast(expr.dtype, old.dtype, "same_kind"):
            raise Untraceable("a result does not fit the array that it is written to")
        self._value = Operand(arithmetic.cast(expr, old.dtype), "array")
        return self

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        expr, kind = operand(self)
        if kind != "python":
            shape = (length(self), *expr.shape) if expr.extent else expr.shape
            if name in ("shape", "ndim", "dtype"):
                return {"shape": shape, "ndim": len(shape), "dtype": expr.dtype}[name]
            if name == "size":
                return math.prod(shape)
            if name == "T":
                return METHODS["transpose"](self)
            if name in METHODS:
                return lambda *args, **kwargs: METHODS[name](self, *args, **kwargs)
        raise Untraceable(f"`.{name}` is not traced")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function.__name__ not in FUNCTIONS:
            raise Untraceable(f"np.{function.__name__} is not traced")
        return FUNCTIONS[function.__name__](*args, **kwargs)

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, out: Any = (None,), **kwargs: Any) -> Any:
        if method != "__call__" or kwargs or not isinstance(out[0], Tracer | None):
            raise Untraceable(f"this use of np.{function.__name__} is not traced")
        if function is np.matmul:
            result = FUNCTIONS["matmul"](*args)
        else:
            result = Tracer(arithmetic.ufunc(function, *map(operand, args)))
        return result if out[0] is None else out[0]._write(operand(result).expr)

    def __matmul__(self, other: Any) -> Any:
        return FUNCTIONS["matmul"](self, other)

    def __bool__(self) -> bool:
        """Takes one branch. The function is traced again for the other, and the results are joined by `where`."""
        expr = operand(self).expr
        if expr.extent or math.prod(expr.shape) != 1:
            raise Untraceable("it takes the truth value of an array")
        condition = arithmetic.cast(indexing.reshaped(expr, ()), BOOL)
        decisions, script = recording.get().decisions, recording.get().script
        if condition not in decisions:
            if len(decisions) >= _MOST_DECISIONS:
                raise Untraceable("it branches too often on the element's values")
            decisions[condition] = script[len(decisions)] if len(decisions) < len(script) else True
        return decisions[condition]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(length(self)))

    def __getitem__(self, index: Any) -> "Tracer":
        base, parts = operand(self), index_of(index)
        if base.kind == "python":
            self._refuse()
        expr = indexing.get(base.expr, parts)
        if not expr.shape and not expr.extent and ... not in parts:
            return Tracer(Operand(expr, "scalar"))
        return Tracer(Operand(expr, "array"), view_of=self)

    def __setitem__(self, index: Any, value: Any) -> None:
        expr = operand(self).expr
        new = operand(value)
        is_array = new.kind == "array" and not isinstance(value, list | tuple)
        convert = arithmetic.cast if is_array else arithmetic.checked_cast
        self._write(indexing.assigned(expr, index_of(index), convert(new.expr, expr.dtype)))

    __hash__ = StandIn._refuse


def _operator(function: np.ufunc, reflected: bool = False) -> Callable[..., Tracer]:
    def apply(self: Tracer, *others: Any) -> Tracer:
        if any(isinstance(other, list | tuple) for other in others) and self._value.kind != "array":
            raise Untraceable("it combines a number with a list")
        operands = [operand(self), *map(operand, others)]
        return Tracer(arithmetic.operator(function, *(operands[::-1] if reflected else operands)))

    return apply


def _in_place(function: np.ufunc) -> Callable[..., Tracer]:
    def apply(self: Tracer, other: Any) -> Tracer:
        result = _operator(function)(self, other)
        return self._write(result._value.expr) if self._value.kind == "array" else result

    return apply


_ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "pow": np.power,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_OTHER_OPERATORS: dict[str, np.ufunc] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "neg": np.negative,
    "pos": np.positive,
    "abs": np.absolute,
    "invert": np.invert,
}
for _name, _function in (_ARITHMETIC | _OTHER_OPERATORS).items():
    setattr(Tracer, f"__{_name}__", _operator(_function))
for _name, _function in _ARITHMETIC.items():
    setattr(Tracer, f"__r{_name}__", _operator(_function, reflected=True))
    setattr(Tracer, f"__i{_name}__", _in_place(_function))
Tracer.__imatmul__ = StandIn._refuse  # type: ignore[attr-defined]


def has_stand_in(value: Any) -> bool:
    return isinstance(value, StandIn) or (isinstance(value, list | tuple) and any(map(has_stand_in, value)))


def operand(value: Any) -> Operand:
    if isinstance(value, Tracer):
        if value._base is not None and value._base._value is not value._base_then:
            raise Untraceable("it uses a view of an array that it has written to")
        return value._value
    if isinstance(value, StandIn):
        value._refuse()
    if has_stand_in(value):
        return operand(FUNCTIONS["stack"](value))
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise Untraceable("it uses an integer beyond int64")
    if type(value) in (bool, int, float):
        return Operand(constant(value), "python")
    return Operand(constant(value), "scalar" if isinstance(value, np.generic) else "array")


def length(value: Any) -> Any:
    """`len`, which Python does not let a stand-in answer with another stand-in."""
    if isinstance(value, Opaque) and value._is_text:
        return Tracer(Operand(record("lengths", (), value._column, (), INT64), "python"))
    if not isinstance(value, Tracer):
        return len(value)
    expr = operand(value).expr
    if not expr.extent and not expr.shape:
        raise Untraceable("a number is used as a sequence")
    return Tracer(Operand(expr.extent, "python")) if expr.extent else expr.shape[0]


def index_of(index: Any) -> tuple[Any, ...]:
    def convert(part: Any) -> Any:
        if part is None or part is ...:
            return part
        if isinstance(part, slice):
            return slice(*map(convert, (part.start, part.stop, part.step)))
        return operator.index(part) if type(part) is int or isinstance(part, np.integer) else operand(part)

    return tuple(map(convert, index if isinstance(index, tuple) else (index,)))
