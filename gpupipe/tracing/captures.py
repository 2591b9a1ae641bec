"""Everything that a function can reach besides its arguments: globals, closures, defaults and helpers."""

import contextlib
import functools
import types
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpupipe.core.arrays import is_device_array
from gpupipe.core.code import global_names
from gpupipe.core.ragged import Ragged
from gpupipe.core.text import Text
from gpupipe.core.values import NestedDataset
from gpupipe.tracing import allowed

# All that a value may be: the three marks below, and the functions and modules that it may be or hold.
Value: TypeAlias = frozenset[Any]
SHARED = "captured memory that can be written to, or a view of it"
HOLDS = "a container with captured memory inside"
DATASET = "a captured dataset"
PLAIN: Value = frozenset()
_WRITABLE: Value = frozenset({SHARED})

# Arrays up to this size are copied into a trace, which then serves for as long as their bytes stay the same.
SMALL_BYTES = 1 << 16
SCALAR_TYPES = frozenset(
    {type(None), type(...), bool, int, float, complex, str, bytes, Text, range, np.str_, np.bytes_}
    | {np.dtype(code).type for code in "?bhilqBHILQefdFD"}
)
# Keeps the place of a function while its helpers are described.
_UNFINISHED: Any = None
_MOST_FUNCTIONS = 64
_MOST_DEPTH = 32
_MOST_KEYED_ITEMS = 256
_NAMED_TUPLE_METHODS = frozenset({"__new__", "__repr__", "__getnewargs__", "__replace__", "_replace", "_asdict"})


class Function(NamedTuple):
    """Code that runs with the captured values of `Captures.scopes[scope]`."""

    scope: int
    code: types.CodeType


class Partial(NamedTuple):
    callee: Value
    arguments: tuple[Value, ...]
    keywords: tuple[tuple[str, Value], ...]


class Scope(NamedTuple):
    code: types.CodeType
    globals: tuple[tuple[str, Value], ...]
    variables: tuple[tuple[str, Value], ...]


def held(value: Value) -> Value:
    """A new container with `value` in it."""
    return value - {SHARED} | {HOLDS} if SHARED in value else value


def is_plain_named_tuple(kind: type) -> bool:
    """Whether `kind` is a named tuple with no code of its own."""
    if kind.__bases__ != (tuple,) or not hasattr(kind, "_fields"):
        return False
    members = (name for name, member in vars(kind).items() if hasattr(member, "__get__"))
    return set(members) <= {*_NAMED_TUPLE_METHODS, "_make", *kind._fields}


def globals_of(function: types.FunctionType) -> dict[str, Any]:
    ours, builtins = function.__globals__, function.__builtins__  # type: ignore[attr-defined, unused-ignore]
    found = {}
    for name in global_names(function.__code__):
        if name in ours or name in builtins:
            found[name] = ours[name] if name in ours else builtins[name]
    return found


def _variables_of(function: types.FunctionType) -> dict[str, Any]:
    code, found = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            found[name] = cell
    if function.__defaults__:
        found.update(zip(code.co_varnames[: code.co_argcount][::-1], function.__defaults__[::-1], strict=False))
    return found | (function.__kwdefaults__ or {})


class Captures:
    """One look at what a function captures now."""

    def __init__(self, function: Any) -> None:
        self.scopes: list[Scope] = []
        self.datasets: list[NestedDataset] = []
        # The first captured value that is not allowed.
        self.refusal: str | None = None
        self._contents: list[Any] = []
        self._comparable = True
        self._seen: dict[int, Value] = {}
        self._depth = 0
        self.root = self._describe(function, "")

    @property
    def key(self) -> tuple[Any, ...] | None:
        """Equal for two functions only if they compute the same. None if that would be costly to tell."""
        return (self.root, *self.scopes, *self._contents) if self._comparable else None

    def _describe(self, value: Any, name: str) -> Value:
        kind = type(value)
        if kind in SCALAR_TYPES or kind is slice or isinstance(value, np.dtype):
            # By text, because 0.0 equals -0.0.
            self._contents.append((kind, value if kind in (int, str, bytes) else _exactly(value)))
            return PLAIN
        if kind is types.ModuleType and (module := allowed.module_named(value.__name__)):
            return frozenset({module})
        if library := allowed.of_ufunc(value) if kind is np.ufunc else allowed.functions_by_id().get(id(value)):
            self._contents.append(id(value))
            return frozenset({library})
        if kind is np.ndarray or kind is np.memmap:
            return self._array(value, name)
        if kind is types.FunctionType:
            return self._seen.get(id(value)) or self._function(value, name)
        if self._depth >= _MOST_DEPTH:
            return self._refuse(name, "nested too deeply")
        self._depth += 1
        described = self._compound(value, name)
        self._depth -= 1
        return described

    def _array(self, array: np.ndarray, name: str) -> Value:
        if array.dtype.hasobject:
            items = self._items(array.ravel().tolist(), name, (array.shape,))
            # `item`, `sum` and the like, whose results count as new, would hand these out themselves.
            return self._refuse(name, "an array of objects that can change") if HOLDS in items else items | _WRITABLE
        if array.nbytes <= SMALL_BYTES:
            self._contents.append((array.dtype, array.shape, array.tobytes()))
        else:
            self._comparable = False
        return _WRITABLE

    def _function(self, function: types.FunctionType, name: str) -> Value:
        index, code = len(self.scopes), function.__code__
        if index >= _MOST_FUNCTIONS:
            return self._refuse(name, "one helper function too many")
        described = self._seen[id(function)] = frozenset({Function(index, code)})
        self.scopes.append(_UNFINISHED)
        parts = []
        for values in (globals_of(function), _variables_of(function)):
            parts.append(tuple(zip(values, map(self._describe, values.values(), values), strict=True)))
        self.scopes[index] = Scope(code, *parts)
        return described

    def _compound(self, value: Any, name: str) -> Value:
        kind = type(value)
        if kind in (tuple, frozenset):
            return self._items(value, name, kind)
        if is_plain_named_tuple(kind):
            # A field such as `mean` reads like a method, which carries only the marks of its receiver.
            fields = self._items(value, name, kind)
            return fields | _WRITABLE if HOLDS in fields else fields
        if kind in (list, set, dict):
            if id(value) in self._seen:  # perhaps inside itself
                self._comparable = False
            else:
                self._seen[id(value)] = frozenset({SHARED, HOLDS})
                items = [*value, *value.values()] if kind is dict else value
                self._seen[id(value)] = self._items(items, name, kind) | _WRITABLE
            return self._seen[id(value)]
        if kind is functools.partial:
            arguments = tuple([self._describe(part, name or "an argument") for part in value.args])
            keywords = tuple([(key, self._describe(part, key)) for key, part in value.keywords.items()])
            return frozenset({Partial(self._describe(value.func, name), arguments, keywords)})
        if kind is type and is_plain_named_tuple(value):
            self._contents.append(value)
            return frozenset({allowed.Library(value.__name__)})
        self._comparable = False
        return self._object(value, name)

    def _items(self, items: Any, name: str, container: Any) -> Value:
        self._contents.append((container, len(items)))
        if len(items) > _MOST_KEYED_ITEMS:
            self._comparable = False
            if set(map(type, items)) <= SCALAR_TYPES:
                return PLAIN
        parts = [self._describe(item, name) for item in items]
        self._contents.append(tuple(parts))
        return held(PLAIN.union(*parts))

    def _object(self, value: Any, name: str) -> Value:
        kind = type(value)
        if kind is Ragged or is_device_array(value):
            return _WRITABLE
        if isinstance(value, NestedDataset):
            self.datasets.append(value)
            return frozenset({DATASET})
        if kind.__module__.startswith("gpupipe.") and getattr(value, "pure", None) is True:
            return frozenset({allowed.Library(kind.__name__)})
        if isinstance(value, type) and value.__module__.partition(".")[0] in ("gpupipe", "ml_dtypes"):
            if value.__name__ == "Dataset":
                return frozenset({allowed.Module("gpupipe.Dataset")})
            if value.__name__ in (*allowed.FILE_DATASETS, "TensorSpec", "bfloat16"):
                return frozenset({allowed.Library(value.__name__, takes_datasets=True)})
        owner = value.__self__ if kind is types.MethodType else value
        if kind is types.MethodType and isinstance(owner, type) and issubclass(owner, NestedDataset):
            with contextlib.suppress(KeyError):
                return frozenset({allowed.member(allowed.Module("gpupipe.Dataset"), value.__name__, True)})
        if not isinstance(owner, type | types.ModuleType):
            parts = (owner, *getattr(owner, "__dict__", {}).values())
            self.datasets += [part for part in parts if isinstance(part, NestedDataset)]
        if kind is types.MethodType or not (callable(value) or kind is types.ModuleType):
            return self._refuse(name, f"a {kind.__name__} object, which may hold state")
        return self._refuse(name or getattr(value, "__name__", kind.__name__), "which is not known to be pure")

    def _refuse(self, name: str, what: str) -> Value:
        self.refusal = self.refusal or (f"it uses `{name}`, {what}" if name else f"it is {what}")
        return PLAIN


def _exactly(value: Any) -> Any:
    if isinstance(value, bytes):
        return bytes(value)
    return value.tobytes() if isinstance(value, np.generic) else repr(value)
