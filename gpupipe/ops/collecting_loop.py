"""The `Collector`'s inner loop, written out for one structure and one slot for each of its components."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from gpupipe.core.nest import Structure
from gpupipe.ops.slots import SCOPE, Slot

# A list of stored values for each slot, and one even if there is none: its length is the number of rows.
Kept: TypeAlias = tuple[list[Any], ...]
# `loop(source, count, capacity, kept or None)` stores up to `count` more elements. It returns `kept`, and None
# if nothing stopped it, else the exception that did or, in a tuple, the element that fits no slot.
Loop: TypeAlias = Callable[[Any, int, int, Kept | None], tuple[Kept, Any]]

_MISFIT = "return kept, (element,)"


def loop_for(structure: Structure, slots: Sequence[Slot], iterates: bool) -> Loop:
    """The source is an iterator if it `iterates`, else a function. Without a structure, nothing fits.

    Only names go into the loop's text; users' keys and types are passed as arguments.
    """
    constants = {
        f"{name}{at}": value for at, slot in enumerate(slots) for name, value in (("a", slot.a), ("b", slot.b))
    }

    def each(lines: Iterable[str]) -> list[str]:
        return [line.replace("#", str(at)) for at, line in enumerate(lines)]

    if structure is None:
        body = [_MISFIT]
    else:
        unpacking = _unpacking(structure.unflatten(range(len(slots))), "element", constants)
        body = ["try:", *(f"    {line}" for line in unpacking), f"except (ValueError, KeyError): {_MISFIT}"]
        body += each(f"if not ({slot.test}): {_MISFIT}" for slot in slots)
        body += each(slot.store for slot in slots) or ["kept0.append(None)"]
    # A `for` would take a `StopIteration` that escapes a function for the end, and lose its traceback.
    header = "for element in islice(source, count):" if iterates else "for _ in repeat(None, count):"
    lists = range(len(slots) or 1)
    lines = [
        f"def collect({''.join(name + ', ' for name in constants)}source, count, capacity, kept):",
        f"    {''.join(f'kept{at}, ' for at in lists)}= kept = kept or ({'[], ' * len(lists)})",
        *(f"    {line}" for line in each(slot.setup for slot in slots)),
        "    try:",
        f"        {header}",
        *(f"            {line}" for line in ["element = source()"] * (not iterates) + body),
        "    except Exception as error:",
        "        return kept, error",
        "    return kept, None",
    ]
    return functools.partial(_compile("\n".join(lines)), *constants.values())


def _unpacking(part: Any, name: str, constants: dict[str, Any]) -> Iterator[str]:
    """Lines that put the leaves of the nest `name` into `v0`, `v1` and so on, if it is arranged as `part`."""

    def constant(value: Any) -> str:
        constants[key := f"k{len(constants)}"] = value
        return key

    if part is None:
        yield f"if {name} is not None: {_MISFIT}"
    elif isinstance(part, int):
        if name != f"v{part}":
            yield f"v{part} = {name}"
    else:
        children = list(part.values() if isinstance(part, dict) else part)
        names = [f"v{child}" if isinstance(child, int) else f"{name}_{at}" for at, child in enumerate(children)]
        yield f"if type({name}) is not {constant(type(part))}: {_MISFIT}"
        if isinstance(part, dict):
            if isinstance(part, defaultdict):  # it would make up a missing key
                yield f"if {name}.keys() != {constant(set(part))}: {_MISFIT}"
            yield f"if len({name}) != {len(part)}: {_MISFIT}"
            yield from (f"{child} = {name}[{constant(key)}]" for key, child in zip(part, names, strict=True))
        else:
            yield f"[{', '.join(names)}] = {name}"
        for child, child_name in zip(children, names, strict=True):
            yield from _unpacking(child, child_name, constants)


@functools.lru_cache(maxsize=256)
def _compile(source: str) -> Callable[..., Any]:
    scope: dict[str, Any] = {**SCOPE, "islice": itertools.islice, "repeat": itertools.repeat}
    exec(compile(source, "<gpupipe collector>", "exec"), scope)
    return scope["collect"]
