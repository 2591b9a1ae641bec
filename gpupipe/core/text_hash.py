"""The hash of text that is not ASCII, which equals a `str` and a `bytes` whose own hashes differ.

A dict finds a key only by its hash, so the text takes the hash of whichever of the two the caller's dict holds.
If it holds neither, the text hashes as `bytes`.
"""

import functools
import gc
import inspect
import itertools
import types
from collections.abc import Iterator
from typing import Any

from gpupipe.core.lookups import COMPUTED, KEY_METHODS, Path, lookups_in

_CONTAINERS = (dict, set, frozenset)
# These hash a key from C, for a container that they refer to.
_WRAPPERS = frozenset(
    {map, filter, itertools.starmap, itertools.filterfalse, functools.partial, type({}.keys())}
    | {types.MappingProxyType, types.BuiltinMethodType, types.MethodWrapperType}
)
_FIELDS = (types.MemberDescriptorType, type(vars(inspect.Arguments)["args"]))  # of slots and of named tuples
_MOST_CALLERS = 4
_MOST_WRAPPERS = 4


def hash_for(frame: types.FrameType, data: bytes, text: str) -> int:
    """The hash with which the instruction that `frame` is at finds `data` or `text`. Raises if it cannot be known."""
    path = lookups_in(frame.f_code).containers.get(frame.f_lasti)
    container = _value(path, frame, frame.f_locals, True) if path else None
    if isinstance(container, _CONTAINERS):
        return hash(text if _key_type(container, data, text) is str else data)
    if path and _is_computed(path):
        raise _unknown(text, "in the result of a call, whose keys may be str or bytes")
    # As in `set(words) & known`, the hash may be kept and then meet any container nearby.
    candidates = list(_inside(container, _MOST_WRAPPERS)) or _nearby(frame)
    kinds = {_key_type(each, data, text) for each in candidates}
    if kinds >= {str, bytes}:
        raise _unknown(text, "by a function that has it both as a str key and as a bytes key")
    return hash(text if str in kinds else data)


def _unknown(text: str, how: str) -> TypeError:
    return TypeError(
        f"the text {text[:40]!r} is not ASCII and is looked up {how}; "
        "use text.decode() for str keys, or bytes(text) for bytes keys"
    )


def _is_computed(path: Path) -> bool:
    return path[0] in COMPUTED or any(step == "item" and _is_computed(index) for step, index in path)


def _key_type(container: Any, data: bytes, text: str) -> type | None:
    """As which of the two `container` has the text. For keys that are tuples, the first key speaks for all."""
    if data in container:
        return bytes
    if text in container:
        return str
    for first in container:  # another thread could change it between `iter` and `next`
        return _text_type(first) if isinstance(first, tuple) else None
    return None


def _text_type(key: Any) -> type | None:
    if isinstance(key, tuple):
        return next(filter(None, map(_text_type, key)), None)
    return str if isinstance(key, str) else bytes if type(key) is bytes else None


def _value(path: Path, frame: types.FrameType, variables: Any, is_in_use: bool) -> Any:
    """None if there is no such value. A property is read only on a path that the function has just taken itself."""
    value: Any = None
    for step, detail in path:
        if step == "attribute":
            value = getattr(value, detail, None) if is_in_use else _stored_attribute(value, detail)
        elif step == "item":
            value = _stored_item(value, _value(detail, frame, variables, is_in_use))
        elif step == "local" and detail in variables:
            value = variables[detail]
        else:
            value = detail if step == "constant" else frame.f_globals.get(detail)
    return value


def _stored_attribute(owner: Any, name: str) -> Any:
    if name in KEY_METHODS or owner is None:
        return None
    for holder in (owner, *(owner if isinstance(owner, type) else type(owner)).__mro__):
        if name in (stored := getattr(holder, "__dict__", ())):
            value = stored[name]  # type: ignore[call-overload]
            if holder is not owner and isinstance(value, _FIELDS):
                return getattr(owner, name, None)
            return value
    return None


def _stored_item(owner: Any, index: Any) -> Any:
    try:
        is_stored = index in owner if isinstance(owner, dict) else isinstance(owner, list | tuple)
        return owner[index] if is_stored else None
    except (IndexError, TypeError):
        return None


def _nearby(innermost: types.FrameType) -> Iterator[Any]:
    """The containers that a function and its nearest callers name, up to gpupipe's own call of the user's code."""
    frame: types.FrameType | None = innermost
    for _ in range(_MOST_CALLERS):
        if frame is None:
            return
        variables, lookups = frame.f_locals, lookups_in(frame.f_code)
        for path in lookups.paths:
            yield from _inside(_value(path, frame, variables, False), _MOST_WRAPPERS)
        for path in lookups.keys:
            value = _value(path, frame, variables, False)
            yield [key for key in (value if type(value) is tuple else (value,)) if type(key) in (str, bytes)]
        frame = frame.f_back
        if frame is not None and frame.f_globals.get("__name__", "").startswith("gpupipe."):
            return


def _inside(value: Any, depth: int) -> Iterator[Any]:
    if isinstance(value, _CONTAINERS):
        yield value
    elif depth and type(value) in _WRAPPERS:
        for part in gc.get_referents(value):
            # A `map` keeps its iterators in a tuple, and a `partial` its arguments.
            for each in part if type(part) is tuple else (part,):
                yield from _inside(each, depth - 1)
