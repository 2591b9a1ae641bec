"""Telling the user's code from libraries, and finding what it refers to."""

import copyreg
import dataclasses
import dis
import functools
import importlib.util
import os
import site
import sys
import sysconfig
from contextlib import suppress
from types import CodeType, FunctionType, MethodType
from typing import Any

import numpy as np

from gpupipe.core.code import with_nested


@functools.cache
def library_folders() -> tuple[str, ...]:
    folders = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *site.getsitepackages()]
    folders += [site.getusersitepackages(), *sys.modules["gpupipe"].__path__]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


@functools.cache
def is_library_file(path: str) -> bool:
    return path.startswith("<frozen ") or os.path.realpath(path).startswith(library_folders())


def is_library_module(name: str | None) -> bool:
    if name == "__main__" or name not in sys.modules:
        return False
    known = vars(sys.modules[name])
    path = known.get("__file__") or next(iter(known.get("__path__") or ()), None)
    return is_library_file(path) if path else name.partition(".")[0] in sys.stdlib_module_names or "." in name


def library_version(module: str | None) -> str:
    top = sys.modules.get((module or "").partition(".")[0])
    return str(vars(top).get("__version__", "")) if top else ""


def names_in(code: CodeType) -> set[str]:
    """Every global and attribute that the code, or code inside it, names."""
    return {name for part in with_nested(code) for name in part.co_names}


def user_imports(code: CodeType, package: str | None) -> list[str]:
    """The user's own modules that the code imports when it runs."""
    found = set()
    for part in with_nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME" and (package or not level.argval):
                name = importlib.util.resolve_name("." * level.argval + step.argval, package)
                if _is_users(name.partition(".")[0]):
                    found |= {name, *(f"{name}.{member}" for member in members.argval or ())}
    return sorted(found)


def _is_users(top: str) -> bool:
    if top in sys.modules:
        return not is_library_module(top)
    spec = importlib.util.find_spec(top)
    path = spec and (spec.origin if spec.has_location else next(iter(spec.submodule_search_locations or ()), None))
    return bool(path) and not is_library_file(str(path))


def is_library_export(function: FunctionType) -> bool:
    """Whether its name says all there is to say. What a library's decorator wraps may be the user's."""
    module = function.__module__
    return is_library_module(module) and vars(sys.modules[module]).get(function.__name__) is function


def parts_of(value: Any) -> list[Any] | None:
    """What the value is made of, as pickle would see it; None if it cannot say."""
    kind = type(value)
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, functools.cached_property):
        return [value.func]
    # Static and class methods, `functools.cache`, and compiled functions such as Numba's and JAX's.
    if callable(value) or isinstance(value, classmethod):
        with suppress(AttributeError):
            wrapped = object.__getattribute__(value, "__wrapped__")
            if is_library_module(kind.__module__) and not isinstance(value, np.vectorize):
                return [kind, wrapped]
    if dataclasses.is_dataclass(value) and kind.__module__.startswith("gpupipe."):
        return [kind, *(getattr(value, field.name) for field in dataclasses.fields(value))]
    try:
        reducer = copyreg.dispatch_table.get(kind)
        reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    except Exception:  # whatever a class raises to say that it cannot be pickled
        return None
    if isinstance(reduced, str):
        return [kind, reduced, library_version(getattr(value, "__module__", None))]
    return [kind, *reduced[:3], *(list(rest or ()) for rest in reduced[3:5])]
