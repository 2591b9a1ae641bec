"""Reading from bytecode which dict or set an instruction looks in, and which others its function names."""

import dis
import functools
import itertools
from collections import Counter
from types import CodeType
from typing import Any, NamedTuple, TypeAlias

# How to get at a value: ("local" | "global" | "constant", what), then ("attribute", name) and ("item", path) steps.
Path: TypeAlias = tuple[tuple[str, Any], ...]
# What a call or an operator returns, which only the interpreter's own stack holds.
COMPUTED: Path = (("computed", None),)
# A display such as `{"a": 1}`, one of two branches, or the empty slot of a call.
_OTHER: Path = ()

KEY_METHODS = frozenset({"get", "pop", "setdefault", "add", "discard", "remove", "__contains__", "__getitem__"})
_NO_RESULT = ("STORE_", "DELETE_", "POP_", "JUMP_", "END_", "NOP", "NOT_TAKEN", "RESUME", "EXTENDED_ARG", "KW_NAMES")
_DISPLAYS = ("BUILD_", "PUSH_NULL")
_LEAVING = ("JUMP_FORWARD", "JUMP_BACKWARD", "RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")


class Lookups(NamedTuple):
    # By offset, the container in which an instruction looks for one key.
    containers: dict[int, Path]
    # All that the code names, but for containers in which it only looks for one key at a time.
    paths: tuple[Path, ...]
    # Constants, and whatever else a display has as a key.
    keys: tuple[Path, ...]


@functools.lru_cache(maxsize=1024)
def lookups_in(code: CodeType) -> Lookups:
    containers: dict[int, Path] = {}
    uses: Counter[Path] = Counter()
    keys: list[Path] = []
    at_targets: dict[int, list[Path]] = {}
    loops: dict[int, int] = {}
    # The stack of an exception handler is not followed, so there is always something to pop.
    floor = [_OTHER] * (code.co_stacksize + 2)
    stack: list[Path] | None = None
    for step in dis.get_instructions(code):
        stack = _merged(stack, at_targets.get(step.offset)) or floor
        if step.opcode in dis.hasjrel:
            jumping = _resized(stack, dis.stack_effect(step.opcode, step.arg, jump=True))
            at_targets[step.argval] = _merged(jumping, at_targets.get(step.argval))
        if step.opname == "FOR_ITER":
            loops[step.offset] = step.argval
        elif step.opname == "JUMP_BACKWARD" and (end := loops.get(step.argval)):
            at_targets[end] = _merged([*stack, _OTHER], at_targets[end])  # with what a comprehension has filled
        if step.opname in ("BUILD_SET", "BUILD_MAP") and step.arg:
            width = 2 if step.opname == "BUILD_MAP" else 1
            keys += stack[-step.arg * width :: width]
        if container := _container(step, stack):
            containers[step.offset] = container
            uses[container] -= step.opname not in ("PRECALL", "STORE_SUBSCR")  # `d[k] += 1` names `d` once
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") and step.argval == "encode":
            uses[stack[-1]] -= 1  # `"é".encode()` spells a bytes key, and no str key
        before, stack = stack, _after(step, stack)
        uses.update(new for new, old in itertools.zip_longest(stack, before) if new and new is not old)
        if step.opname.startswith(_LEAVING):
            stack = None
    named = tuple(path for path in +uses if path[0] not in COMPUTED)
    return Lookups(containers, named, tuple(path for path in named if path in keys or _is_constant(path)))


def _is_constant(path: Path) -> bool:
    return len(path) == 1 and path[0][0] == "constant"


def _merged(one: list[Path] | None, other: list[Path] | None) -> list[Path]:
    """The stack where two ways through the code meet."""
    if not one or not other:
        return one or other or []
    return [a if a == b else COMPUTED if COMPUTED in (a, b) else _OTHER for a, b in zip(one, other, strict=False)]


def _resized(stack: list[Path], effect: int) -> list[Path]:
    return (stack + [_OTHER] * effect)[: len(stack) + effect]


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or (step.opname, step.argrepr) == ("BINARY_OP", "[]")


def _method_call(step: dis.Instruction, stack: list[Path]) -> tuple[Path, Any]:
    """The receiver and the method's name, if this calls one. Python 3.11 may make the call at PRECALL."""
    callee = stack[-step.argval - 2] or stack[-step.argval - 1] if step.opname in ("PRECALL", "CALL") else _OTHER
    return (callee[:-1], callee[-1][1]) if callee and callee[-1][0] == "attribute" else (_OTHER, None)


def _container(step: dis.Instruction, stack: list[Path]) -> Path:
    if step.opname == "CONTAINS_OP":
        return stack[-1]
    if _is_subscript(step) or step.opname in ("STORE_SUBSCR", "DELETE_SUBSCR"):
        return stack[-2]
    receiver, method = _method_call(step, stack)
    return receiver if method in KEY_METHODS else _OTHER


def _item(owner: Path, index: Path) -> Path:
    return (*owner, ("item", index)) if owner and index else COMPUTED


def _after(step: dis.Instruction, before: list[Path]) -> list[Path]:
    name, value = step.opname, step.argval
    if name == "PRECALL":
        return before
    stack = _resized(before, dis.stack_effect(step.opcode, step.arg, jump=False))
    if name == "CALL":
        receiver, method = _method_call(step, before)
        result = _item(receiver, before[-value]) if method in ("get", "setdefault") and value else COMPUTED
        if method == "encode" and _is_constant(receiver) and isinstance(text := receiver[0][1], str):
            result = (("constant", text.encode("utf-8", "surrogatepass")),)
        return [*before[: -value - 2], receiver if method == "keys" else result]
    if name in ("LOAD_ATTR", "LOAD_METHOD"):
        stack[len(before) - 1] = before[-1] and (*before[-1], ("attribute", value))
    elif name.startswith(("LOAD_FAST", "LOAD_DEREF", "STORE_FAST_LOAD_FAST", "LOAD_NAME")):
        names = value[name.startswith("STORE") :] if isinstance(value, tuple) else (value,)
        stack[-len(names) :] = [(("local", each),) for each in names]
    elif name == "LOAD_GLOBAL":
        stack[-1] = (("global", value),)
    elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
        stack[-1] = (("constant", value),)
    elif name == "COPY":
        stack[-1] = before[-value]
    elif name == "SWAP":
        stack[-1], stack[-value] = stack[-value], stack[-1]
    elif _is_subscript(step):
        stack[-1] = _item(*before[-2:])
    elif name in ("SET_ADD", "SET_UPDATE", "MAP_ADD", "DICT_UPDATE"):
        if not _is_constant(before[len(stack)]):
            stack[-value] = COMPUTED
    elif not name.startswith(_NO_RESULT):
        stack[-1] = _OTHER if name.startswith(_DISPLAYS) else COMPUTED
    return stack
