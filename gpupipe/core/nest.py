"""Nests: tuples, named tuples and dicts. A list is a leaf, because it stands for an array."""

import sys
from collections import OrderedDict, namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import optree

from gpupipe.core.errors import SpecError

Structure: TypeAlias = Any  # an optree.PyTreeSpec
LEAF: Structure = optree.treespec_leaf()


def _is_leaf(value: Any) -> bool:
    return value is not None and not isinstance(value, tuple | dict)


def flatten(value: Any) -> tuple[list[Any], Structure]:
    return optree.tree_flatten(value, _is_leaf)


def plain(value: Any) -> Any:
    """`value` with every kind of mapping, such as a tokeniser's output, as a dict."""
    leaves, structure = flatten(value)
    return structure.unflatten(plain(dict(leaf)) if isinstance(leaf, Mapping) else leaf for leaf in leaves)


def map_leaves(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    return optree.tree_map(function, value, *others, is_leaf=_is_leaf)


def is_spread(structure: Structure) -> bool:
    """Whether an element becomes several arguments of a function. As in tf.data, a named tuple does not."""
    return structure.type is tuple


def unflatten_rows(structure: Structure, columns: Sequence[Sequence[Any]], rows: int) -> Sequence[Any]:
    if structure.num_nodes == len(columns) == 1:
        return columns[0]
    if not columns:
        return [structure.unflatten(()) for _ in range(rows)]
    if structure.type is tuple and structure.num_nodes == len(columns) + 1:
        return list(zip(*columns, strict=True))
    return list(map(structure.unflatten, zip(*columns, strict=True)))


def labels(structure: Structure) -> list[str]:
    """How error messages name each leaf."""
    return [
        "component " + "".join(f"[{step!r}]" for step in path) if path else "the element" for path in structure.paths()
    ]


def outline(structure: Structure) -> str:
    return str(structure).removeprefix("PyTreeSpec(").removesuffix(")")


def component(value: Any, key: Any) -> Any:
    """The part of a nest that `on=key` names."""
    try:
        if isinstance(value, tuple | dict):
            return value[_slot(value, key)]
    except (LookupError, TypeError):
        pass
    raise SpecError(f"on={key!r} names no component of elements like {outline(flatten(value)[1])}")


def with_component(value: Any, key: Any, replacement: Any) -> Any:
    if isinstance(value, dict):
        changed = value.copy()
        changed[key] = replacement
        return changed
    parts = list(value)
    parts[_slot(value, key)] = replacement
    return value._make(parts) if hasattr(value, "_make") else tuple(parts)


def _slot(value: Any, key: Any) -> Any:
    fields = getattr(value, "_fields", ())
    return fields.index(key) if key in fields else key


def to_json(structure: Structure) -> Any:
    def describe(value: Any) -> Any:
        if isinstance(value, dict):
            # An OrderedDict's leaves come in its own order, and a dict's in the order of its keys.
            ordered = {"ordered": True} if isinstance(value, OrderedDict) else {}
            return {"dict": [[key, describe(part)] for key, part in value.items()], **ordered}
        if not isinstance(value, tuple):
            return value
        described: dict[str, Any] = {"tuple": [describe(part) for part in value]}
        if hasattr(value, "_fields"):
            kind = type(value)
            described |= {"module": kind.__module__, "name": kind.__name__, "fields": list(value._fields)}
        return described

    return describe(structure.unflatten(range(structure.num_leaves)))


def from_json(described: Any) -> Structure:
    def build(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        if "dict" in part:
            return (OrderedDict if part.get("ordered") else dict)((key, build(value)) for key, value in part["dict"])
        values = map(build, part["tuple"])
        if "fields" not in part:
            return tuple(values)
        return _named_tuple(part["module"], part["name"], tuple(part["fields"]))._make(values)

    return flatten(build(described))[1]


_known_named_tuples: dict[tuple[str, str, tuple[str, ...]], Any] = {}


def remember_named_tuples(structure: Structure) -> None:
    """Let `from_json` find these classes, even those defined inside a function."""
    kind: Any = structure.type
    if optree.is_namedtuple_class(kind):
        _known_named_tuples[kind.__module__, kind.__name__, kind._fields] = kind
    for child in structure.children():
        remember_named_tuples(child)


def _named_tuple(module: str, name: str, fields: tuple[str, ...]) -> Any:
    """The program's own class if it is loaded, else one like it. Nothing is imported."""
    found = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if optree.is_namedtuple_class(found) and getattr(found, "_fields", None) == fields:
        return found
    if (module, name, fields) not in _known_named_tuples:
        _known_named_tuples[module, name, fields] = namedtuple(name, fields, rename=True, module=module)
    return _known_named_tuples[module, name, fields]
