"""A copy of a function in which `len(x)`, `np.float32(x)` and `table[x]` reach the tracer, as they otherwise cannot."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from gpupipe.core.arrays import array_module, is_device_array, to_host
from gpupipe.tracing import functions, indexing, rearranging
from gpupipe.tracing.arithmetic import computed
from gpupipe.tracing.bytecode import tests_identity
from gpupipe.tracing.captures import SCALAR_TYPES, globals_of
from gpupipe.tracing.expression import Untraceable, constant
from gpupipe.tracing.tracer import Tracer, has_stand_in, index_of, length


class _Table(np.ndarray):
    """A constant array that a tracer can index."""

    def __getitem__(self, index: Any) -> Any:
        if not has_stand_in(index):
            return super().__getitem__(index)
        return Tracer(computed(indexing.get(constant(self), index_of(index))))

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()] if return_scalar else array.view(_Table)

    def take(self, *args: Any, **kwargs: Any) -> Any:
        return _take(self, *args, **kwargs)

    def dot(self, *args: Any, **kwargs: Any) -> Any:
        return np.dot(self, *args, **kwargs)


def _plain(value: Any) -> Any:
    return np.asarray(value) if type(value) is _Table else value


class _Replacement:
    """Equals what it replaces, because a function may choose by a type or a function, as in `scales[np.uint8]`."""

    def __init__(self, real: Any) -> None:
        self._real = real

    def __eq__(self, other: object) -> bool:
        return self._real == other

    def __hash__(self) -> int:
        return hash(self._real)

    def __repr__(self) -> str:
        return repr(self._real)


class _Function(_Replacement):
    """Calls `traced` if any argument is a stand-in."""

    def __init__(self, real: Callable[..., Any], traced: Callable[..., Any]) -> None:
        super().__init__(real)
        self._traced = traced

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        result = (self._traced if has_stand_in(args) else self._real)(*map(_plain, args), **kwargs)
        return result.view(_Table) if type(result) is np.ndarray else result


class _Cast(_Function):
    """Stands for a scalar type. NumPy takes anything with a `dtype` attribute as that dtype."""

    def __init__(self, kind: Any) -> None:
        super().__init__(kind, functools.partial(functions.as_scalar, kind))
        self.dtype = np.dtype(kind)


class _Override(_Function):
    """Calls `traced` whatever the arguments."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._traced(*args, **kwargs)


class _Module(_Replacement):
    def __getattr__(self, name: str) -> Any:
        member = getattr(self._real, name)
        if id(member) in _REPLACEMENTS:
            return _REPLACEMENTS[id(member)]
        return _Function(member, member) if callable(member) and not isinstance(member, type | np.ufunc) else member


def _isinstance(*args: Any) -> bool:
    raise Untraceable("it calls isinstance")


_NUMPY = _Module(np)
_take = _Function(np.take, rearranging.take)
_REPLACEMENTS: dict[int, Any] = {
    id(replacement._real): replacement
    for replacement in (
        _NUMPY,
        _take,
        _Override(array_module, lambda array: _NUMPY),
        _Override(isinstance, _isinstance),
        _Function(len, length),
        _Function(np.array, functools.partial(functions.as_array, copy=True)),
        _Function(np.asarray, functools.partial(functions.as_array, copy=None)),
        *map(_Cast, (bool, int, float, *(np.dtype(code).type for code in "?bhilqBHILQefd"))),
    )
}


def rebound(value: Any, done: dict[int, Any]) -> Any:
    """`value` and all that it captures, for tracing. It must be proven pure, which bounds what it can hold."""
    if id(value) in _REPLACEMENTS or id(value) in done:
        return _REPLACEMENTS.get(id(value)) or done[id(value)]
    kind = type(value)
    if isinstance(value, np.ndarray) or is_device_array(value):
        table = done[id(value)] = np.asarray(to_host(value)).view(_Table)
        table.flags.writeable = False
        return table
    if kind is types.ModuleType:
        return _NUMPY if value.__name__ == "cupy" else _Module(value)
    if kind is types.FunctionType:
        return _function(value, done)
    if kind is functools.partial:
        function, args, keywords = rebound((value.func, value.args, value.keywords), done)
        return done.setdefault(id(value), functools.partial(function, *args, **keywords))
    if kind is dict and not set(map(type, [*value, *value.values()])) <= SCALAR_TYPES:
        return {rebound(key, done): rebound(item, done) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset) and not set(map(type, value)) <= SCALAR_TYPES:
        return getattr(kind, "_make", kind)(rebound(item, done) for item in value)
    return value


def _function(function: types.FunctionType, done: dict[int, Any]) -> types.FunctionType:
    if tests_identity(function.__code__):  # `bool(x) is True` would be false of every stand-in
        raise Untraceable("it compares with `is`")
    namespace: dict[str, Any] = {}
    cells = tuple(types.CellType() for _ in function.__closure__ or ())
    copy = done[id(function)] = types.FunctionType(function.__code__, namespace, function.__name__, None, cells)
    namespace.update({name: rebound(value, done) for name, value in globals_of(function).items()})
    for cell, original in zip(cells, function.__closure__ or (), strict=True):
        cell.cell_contents = rebound(original.cell_contents, done)
    copy.__defaults__ = rebound(function.__defaults__, done)
    copy.__kwdefaults__ = rebound(function.__kwdefaults__, done)
    return copy
