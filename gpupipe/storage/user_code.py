"""Telling the user's code from libraries, and finding what it refers to."""

import dis
import functools
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *site.getsitepackages()]
    folders += [site.getusersitepackages(), os.path.dirname(os.path.dirname(__file__))]
    return tuple(os.path.realpath(folder) + os.sep for folder in folders)


@functools.cache
def is_library_file(path: str) -> bool:
    return path.startswith("<frozen ") or os.path.realpath(path).startswith(_library_folders())


def is_library_module(name: str | None) -> bool:
    if name == "__main__" or name not in sys.modules:
        return False
    known = vars(sys.modules[name])
    path = known.get("__file__") or next(iter(known.get("__path__") or ()), None)
    return is_library_file(path) if path else name.partition(".")[0] in sys.stdlib_module_names or "." in name


def library_version(module: str | None) -> str:
    top = sys.modules.get((module or "").partition(".")[0])
    return str(vars(top).get("__version__", "")) if top else ""


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def names_in(code: CodeType) -> list[str]:
    """Every global and attribute that the code, or code inside it, may use."""
    parts = list(_with_nested(code))
    texts = {each for part in parts for each in part.co_consts if isinstance(each, str)}
    return sorted(texts.union(*(part.co_names for part in parts)))


def globals_in(code: CodeType) -> list[str]:
    steps = (step for part in _with_nested(code) for step in dis.get_instructions(part))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def user_imports(code: CodeType, package: str | None) -> list[str]:
    """The user's own modules that the code imports when it runs."""
    found = set()
    for part in _with_nested(code):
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
