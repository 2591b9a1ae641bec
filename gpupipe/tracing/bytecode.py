"""The allowed opcodes of Python 3.11 to 3.13, as a few kinds of instruction that are the same in all of them."""

import dis
import functools
import itertools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from gpupipe.core.code import with_nested


class Instruction(NamedTuple):
    kind: str
    pops: int = 0
    detail: Any = None


def _kinds(**names: str) -> dict[str, str]:
    return {name: kind for kind, group in names.items() for name in group.split()}


# These leave one value in place of those they take.
_PRODUCERS = _kinds(
    plain="COMPARE_OP IS_OP CONTAINS_OP UNARY_NOT TO_BOOL BUILD_STRING FORMAT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC "
    "CONVERT_VALUE RETURN_GENERATOR LOAD_CLOSURE LOAD_CONST",
    compute="UNARY_NEGATIVE UNARY_POSITIVE UNARY_INVERT LIST_TO_TUPLE",
    build="BUILD_TUPLE BUILD_LIST BUILD_MAP BUILD_CONST_KEY_MAP BUILD_SLICE BUILD_SET",
    part="BINARY_SUBSCR BINARY_SLICE",
    iterate="GET_ITER",
    emit="YIELD_VALUE",
    null="PUSH_NULL",
)
_CONSUMERS = _kinds(
    drop="NOP RESUME EXTENDED_ARG MAKE_CELL COPY_FREE_VARS KW_NAMES DELETE_FAST POP_TOP END_FOR",
    extend="LIST_APPEND LIST_EXTEND MAP_ADD DICT_UPDATE DICT_MERGE SET_ADD SET_UPDATE",
    store_item="STORE_SUBSCR STORE_SLICE",
    delete_item="DELETE_SUBSCR",
)
_VARIABLES = _kinds(
    load="LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_AND_CLEAR LOAD_DEREF LOAD_FAST_LOAD_FAST",
    store="STORE_FAST STORE_FAST_STORE_FAST",
    store_cell="STORE_DEREF",
)
_REASONS = {
    "RAISE_VARARGS": "raises or asserts",
    "LOAD_ASSERTION_ERROR": "raises or asserts",
    "PUSH_EXC_INFO": "has a try or with statement",
    "STORE_GLOBAL": "assigns to a global",
    "STORE_ATTR": "assigns to an attribute",
    "IMPORT_NAME": "imports a module",
}


@functools.lru_cache(maxsize=1024)
def tests_identity(code: CodeType) -> bool:
    """Whether `code` or a function defined in it uses `is` with anything but None."""
    return any(
        each.opname == "IS_OP" and (before.opname, before.argval) != ("LOAD_CONST", None)
        for part in with_nested(code)
        for before, each in itertools.pairwise(dis.get_instructions(part))
    )


@functools.lru_cache(maxsize=1024)
def instructions(code: CodeType) -> list[tuple[int, list[Instruction]]]:
    """Each offset with what happens there."""
    raw = list(dis.get_instructions(code))
    # Exception handlers are not followed. The only ones allowed are the compiler's own, which just raise again.
    if any(each.opname == "PUSH_EXC_INFO" for each in raw):
        return [(0, [Instruction("refuse", 0, _REASONS["PUSH_EXC_INFO"])])]
    translated = []
    keywords: tuple[str, ...] = ()
    for index, each in enumerate(raw):
        if each.opname == "KW_NAMES":
            keywords = code.co_consts[each.arg or 0]
        elif each.opname == "CALL_KW":
            keywords = raw[index - 1].argval
        translated.append((each.offset, list(_translate(each, keywords))))
        if each.opname in ("CALL", "CALL_KW"):
            keywords = ()
    return translated


def _translate(raw: dis.Instruction, keywords: tuple[str, ...]) -> Iterator[Instruction]:
    name, arg, value = raw.opname, raw.arg or 0, raw.argval
    effect = dis.stack_effect(raw.opcode, raw.arg, jump=False)
    if name == "BINARY_OP" and raw.argrepr != "[]":
        joins_containers = raw.argrepr.rstrip("=") in ("+", "*", "|")
        if raw.argrepr.endswith("="):
            yield Instruction("in_place", 2, joins_containers)
        else:
            yield Instruction("compute" if joins_containers else "plain", 2)
    elif name == "LOAD_CONST" and isinstance(value, CodeType):
        yield Instruction("code", 0, value)
    elif name == "RETURN_GENERATOR":
        yield Instruction("plain")
    elif name in _PRODUCERS:
        yield Instruction(_PRODUCERS[name], 1 - effect)
    elif name in _CONSUMERS:
        yield Instruction(_CONSUMERS[name], -effect, arg)
    elif name in _VARIABLES:
        for variable in value if isinstance(value, tuple) else (value,):
            yield Instruction(_VARIABLES[name], int(name.startswith("STORE")), variable)
    elif name == "STORE_FAST_LOAD_FAST":
        yield from (Instruction("store", 1, value[0]), Instruction("load", 0, value[1]))
    elif name in ("LOAD_GLOBAL", "LOAD_ATTR", "LOAD_METHOD"):
        pops = int(name != "LOAD_GLOBAL")
        yield Instruction("attribute" if pops else "load_global", pops, value)
        if effect + pops == 2:  # with the empty slot that a call needs, which was below the callee until 3.13
            yield Instruction("null")
            yield Instruction("swap", 0, 2 if sys.version_info < (3, 13) else 1)
    elif name in ("CALL", "CALL_KW"):
        yield Instruction("drop", int(name == "CALL_KW"))
        yield Instruction("call", arg + 2, keywords)
    elif name == "CALL_FUNCTION_EX":
        yield Instruction("call_spread", 3 + (arg & 1))
    elif name == "CALL_INTRINSIC_1" and raw.argrepr in ("INTRINSIC_UNARY_POSITIVE", "INTRINSIC_LIST_TO_TUPLE"):
        yield Instruction("compute", 1)
    elif name in ("MAKE_FUNCTION", "SET_FUNCTION_ATTRIBUTE"):
        yield Instruction("function", 1 - effect, (arg & 3).bit_count())  # the two lowest bits announce defaults
    elif name in ("UNPACK_SEQUENCE", "UNPACK_EX"):
        yield Instruction("unpack", 1, effect + 1)
    elif name in ("COPY", "SWAP"):
        yield Instruction(name.lower(), 0, arg)
    elif name in ("RETURN_VALUE", "RETURN_CONST"):
        yield from (Instruction("result", int(name == "RETURN_VALUE")), Instruction("stop"))
    elif name.startswith(("JUMP_", "POP_JUMP_")) or name == "FOR_ITER":
        yield Instruction("jump", 0, (value, dis.stack_effect(raw.opcode, raw.arg, jump=True)))
        if name == "FOR_ITER":
            yield from (Instruction("copy", 0, 1), Instruction("part", 1))
        else:
            yield Instruction("drop", -effect) if "_IF_" in name else Instruction("stop")
    elif name != "PRECALL":
        version = "{}.{}".format(*sys.version_info)
        yield Instruction("refuse", 0, _REASONS.get(name, f"uses {name}, an operation of Python {version}"))
