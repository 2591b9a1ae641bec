"""Which classes a graph may name. They are gpupipe's own descriptions: making one only stores its fields."""

import dataclasses
import importlib
import re
from typing import Any

# No `__main__`, and nothing outside the package.
_OWN_CLASS = re.compile(r"(gpupipe(?:\.[a-z]\w*)+):(\w+)", re.ASCII)


def class_path(kind: type) -> str | None:
    """How a graph names `kind`, or None if the reader has to supply it."""
    path = f"{kind.__module__}:{kind.__qualname__}"
    frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    return path if frozen and _OWN_CLASS.fullmatch(path) else None


def find_class(path: str) -> type:
    found = None
    if match := _OWN_CLASS.fullmatch(path):
        try:
            found = vars(importlib.import_module(match[1])).get(match[2])
        except ModuleNotFoundError as error:
            if not (error.name or "").startswith("gpupipe."):
                raise
    if not isinstance(found, type) or class_path(found) != path:
        raise ValueError(f"the graph names {path!r:.200}, which is no operation or setting in this version of gpupipe")
    return found


def fields_of(value: Any) -> dict[str, Any]:
    """The arguments that make a dataclass instance again, without what passes have left in it."""
    fields = [each for each in dataclasses.fields(value) if each.init and "runtime" not in each.metadata]
    return {each.name: getattr(value, each.name) for each in fields}
