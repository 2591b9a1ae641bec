"""What a checkpoint sees in an object: its state, its attributes, or nothing."""

import enum
import functools
import random
import sys
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gpupipe.storage.libraries import is_instance, library_of

T = TypeVar("T", bound=type)
_NAMESPACES = ("SimpleNamespace", "Namespace")
# Their objects describe things, or are too tangled to restore attribute by attribute.
_CLOSED_PACKAGES = {
    *sys.stdlib_module_names,
    "gpupipe",
    "numpy",
    "pandas",
    "pyarrow",
    "tqdm",
    "jaxlib",
    "cupy",
    "torch",
}


def checkpoint_name(name: str | None = None, /, **attributes: str) -> Callable[[T], T]:
    """A class decorator that keeps stored keys as they were before a refactoring.

    With `name`, what the object holds is stored one level down, under that name. Each keyword says under
    which name an attribute, or a key of `state_dict`, is stored.
    """
    if not all(isinstance(each, str) and each for each in (*attributes.values(), *([] if name is None else [name]))):
        raise TypeError('checkpoint_name takes names, as in @checkpoint_name("old") or @checkpoint_name(new="old")')

    def decorate(kind: T) -> T:
        if not isinstance(kind, type):
            raise TypeError(f"checkpoint_name decorates a class, not a {type(kind).__name__}")
        inherited = naming_of(kind)
        kind.__checkpoint_naming__ = Naming(name or inherited.level, inherited.renamed | attributes)  # type: ignore[attr-defined]
        return kind

    return decorate


@dataclass(frozen=True)
class Naming:
    level: str | None
    renamed: dict[str, str]


def naming_of(kind: type) -> Naming:
    return getattr(kind, "__checkpoint_naming__", Naming(None, {}))


@dataclass(frozen=True)
class Stateful:
    get: Callable[[], Any]
    put: Callable[[Any], object]


def _renaming(state: Any, names: Mapping[str, str]) -> Any:
    if not names or not isinstance(state, Mapping):
        return state
    return {names.get(key, key): value for key, value in state.items()}


def stateful(value: Any) -> Stateful | None:
    """How to get and put the state of an object that keeps its own."""
    kind = type(value)
    if hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict"):
        stored = naming_of(kind).renamed
        own = {theirs: ours for ours, theirs in stored.items()}
        return Stateful(
            lambda: _renaming(value.state_dict(), stored), lambda state: value.load_state_dict(_renaming(state, own))
        )
    if isinstance(value, np.random.Generator):
        generator = value.bit_generator
        return Stateful(lambda: generator.state, functools.partial(setattr, generator, "state"))
    if isinstance(value, np.random.RandomState):
        return Stateful(value.get_state, value.set_state)
    if kind is random.Random:
        return Stateful(value.getstate, value.setstate)
    return Stateful(value.get_state, value.set_state) if is_instance(value, "torch", "Generator") else None


def is_value(value: Any) -> bool:
    """Restored by putting the saved one in its place."""
    plain = value is None or type(value) in (bool, int, float, str, bytes)
    return plain or isinstance(value, set | frozenset | deque) or library_of(value) == "scalar"


def is_converted(value: Any) -> bool:
    """Stored as a simpler value, which only the type of the program's own can turn back."""
    return isinstance(value, enum.Enum) or type(value) is complex


def simplified(value: Any) -> Any:
    return repr(value) if type(value) is complex else value.value if isinstance(value, enum.Flag) else value.name


def converted(like: Any, stored: Any) -> Any:
    kind: Any = type(like)
    return kind(stored) if isinstance(like, complex | enum.Flag) else kind[stored]


def is_plain_object(value: Any) -> bool:
    kind = type(value)
    if isinstance(value, type | enum.Enum | BaseException) or library_of(value):
        return False
    if kind.__module__.partition(".")[0] in _CLOSED_PACKAGES and kind.__name__ not in _NAMESPACES:
        return False
    return hasattr(value, "__dict__") or hasattr(kind, "__slots__")


def is_tracked(value: Any) -> bool:
    """Whether an object's attribute is stored. Functions, files, datasets and the like are not."""
    simple = isinstance(value, Mapping | list | tuple) or is_value(value) or is_converted(value)
    return bool(simple or library_of(value) or stateful(value) or is_plain_object(value))


def attributes_of(value: Any) -> dict[str, str]:
    """The attribute behind each stored name."""
    slots = [name for kind in type(value).__mro__ for name, member in vars(kind).items() if _is_slot(member)]
    renamed = naming_of(type(value)).renamed
    names = [name for name in (*getattr(value, "__dict__", ()), *slots) if hasattr(value, name)]
    found = {renamed.get(name, name): name for name in names if is_tracked(getattr(value, name))}
    if len({renamed.get(name, name) for name in names}) < len(set(names)):
        raise ValueError(f"checkpoint_name gives two attributes of {type(value).__name__} one name")
    return found


def _is_slot(member: Any) -> bool:
    return type(member).__name__ == "member_descriptor"
