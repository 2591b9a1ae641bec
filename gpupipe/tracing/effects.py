"""Following values through bytecode, to show that nothing unknown is called and nothing captured is written to.

Nothing runs. A variable stands for everything that it is ever assigned, and the code is gone over until that
stops growing, so the answer holds for every input and every branch.
"""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpupipe.tracing import allowed
from gpupipe.tracing.allowed import Library, Module
from gpupipe.tracing.bytecode import Instruction, instructions
from gpupipe.tracing.captures import DATASET, HOLDS, PLAIN, SHARED, Function, Partial, Scope, Value, held

_NULL: Value = frozenset({"the empty slot of a call"})
_MARKS: Value = frozenset({SHARED, HOLDS, DATASET})
_CAPTURED: Value = frozenset({SHARED, HOLDS})


class _Field(NamedTuple):
    """An attribute that is allowed as data. If it turns out to be called, it is some unknown method."""

    field: str
    # Sets it apart from a `Module` of the same name: both are tuples.
    is_field: bool = True


class Unproven(Exception):
    pass


def _union(values: Sequence[Value]) -> Value:
    return PLAIN.union(*values)


class Effects:
    def __init__(self, scopes: Sequence[Scope], builds_datasets: bool) -> None:
        self._scopes = scopes
        self._builds_datasets = builds_datasets
        # Variables by (scope, name), stack slots at jump targets, functions' results, and "heap": all that is
        # ever put into an existing container.
        self._known: dict[Any, Value] = {}
        self._reached: dict[Function, None] = {}
        self._targets: dict[tuple[Function, int], int] = {}
        self._grew = True
        self._unknown_call = False
        for index, scope in enumerate(scopes):
            for name, value in scope.variables:
                self._add((index, name), value)
        captured = _union([value for scope in scopes for _, value in (*scope.globals, *scope.variables)])
        self._worst = _CAPTURED if captured & _CAPTURED or any(type(atom) is Partial for atom in captured) else PLAIN

    def check(self, root: Value) -> None:
        """Raises `Unproven`."""
        while self._grew:
            self._grew, self._unknown_call = False, False
            self._call(root, [], {}, spread=PLAIN)
            for function in list(self._reached):
                self._follow(function)
        if self._unknown_call:
            raise Unproven("it calls something that is not known to be pure")

    def _get(self, key: Any) -> Value:
        return self._known.get(key, PLAIN)

    def _add(self, key: Any, value: Value) -> None:
        if not value <= self._get(key):
            self._known[key] = self._get(key) | value
            self._grew = True

    def _part(self, value: Value) -> Value:
        """An item, slice or view of `value`."""
        value |= self._get("heap")
        return value | {SHARED} if HOLDS in value else value

    def _write(self, target: Value) -> None:
        if SHARED in target:
            raise Unproven("it may write to a captured array or container")

    def _read(self, value: Value) -> Value:
        if DATASET in value:
            raise Unproven("it may read the elements of a captured dataset")
        return self._part(value)

    def _follow(self, function: Function) -> None:
        stack: list[Value] | None = []
        for offset, steps in instructions(function.code):
            if (function, offset) in self._targets:
                if stack is not None:
                    self._jump(function, offset, stack)
                stack = [self._get((function, offset, slot)) for slot in range(self._targets[function, offset])]
            for step in steps:
                if stack is None or step.kind == "stop":
                    stack = None
                    break
                taken = [stack.pop() for _ in range(step.pops)][::-1]
                stack += self._step(function, step, taken, stack)

    def _jump(self, function: Function, offset: int, stack: list[Value]) -> None:
        self._grew |= (function, offset) not in self._targets
        self._targets[function, offset] = len(stack)
        for slot, value in enumerate(stack):
            self._add((function, offset, slot), value)

    def _step(self, function: Function, step: Instruction, taken: list[Value], stack: list[Value]) -> list[Value]:
        """What one instruction pushes."""
        scope, detail = self._scopes[function.scope], step.detail
        match step.kind:
            case "plain":
                return [PLAIN]
            case "null":
                return [_NULL]
            case "code":
                return [frozenset({Function(function.scope, detail)})]
            case "compute":
                return [_union(taken) - {SHARED}]
            case "build":
                return [held(_union(taken))]
            case "part":
                return [self._part(taken[0])]
            case "iterate" | "unpack":
                return [self._read(taken[0])] * (detail or step.kind == "iterate")
            case "load":
                return [self._get((function.scope, detail))]
            case "load_global":
                if detail not in dict(scope.globals):
                    raise Unproven(f"it uses `{detail}`, which is not defined")
                return [dict(scope.globals)[detail]]
            case "attribute":
                return [self._attribute(taken[0], detail)]
            case "in_place":
                self._write(taken[0])
                joined = taken[1] - {SHARED} if detail else PLAIN
                self._add("heap", joined)
                return [taken[0] | joined]
            case "call":
                callee, *arguments = [value for value in taken if value != _NULL]
                count = len(arguments) - len(detail)
                return [self._call(callee, arguments[:count], dict(zip(detail, arguments[count:], strict=True)))]
            case "call_spread":
                return [self._call(_union(taken[:2]) - _NULL, [], {}, self._part(_union(taken[2:])))]
            case "function":
                self._add("heap", _union(taken[:detail]))
                return [taken[-1]]
            case "emit":
                self._add(function, held(taken[0]))
                return [PLAIN]
            case "copy":
                return [stack[-detail]]
            case "swap":
                stack[-1], stack[-detail] = stack[-detail], stack[-1]
            case "store_cell" if detail in scope.code.co_freevars:
                raise Unproven(f"it assigns to the captured variable `{detail}`")
            case "store" | "store_cell":
                self._add((function.scope, detail), taken[0])
            case "extend":
                stack[-detail] |= held(_union(taken))
            case "store_item":
                self._write(taken[1])
                self._add("heap", held(taken[0]))
            case "delete_item":
                self._write(taken[0])
            case "result":
                self._add(function, _union(taken))
            case "jump":
                offset, effect = detail
                self._jump(function, offset, [*stack, PLAIN][: len(stack) + effect])
            case "refuse":
                raise Unproven(f"it {detail}")
        return []

    def _attribute(self, owner: Value, name: str) -> Value:
        modules = [atom for atom in owner if type(atom) is Module]
        found: set[Any] = set()
        try:
            found.update(allowed.member(module, name, self._builds_datasets) for module in modules)
            if not modules or owner & _MARKS:
                if name in allowed.DESCRIPTIVE_ATTRIBUTES and not owner >= _CAPTURED:  # else perhaps a field
                    return frozenset(found - {None})
                method = allowed.attribute(name, self._builds_datasets)
                if method is None and any(type(atom) in (Function, Partial, Library) for atom in owner):
                    raise KeyError(name)
                # A method carries the marks of its receiver.
                found |= {method or _Field(name), *(owner if method else self._part(owner))}
                found -= {atom for atom in owner if type(atom) is _Field and atom.field != name}
        except KeyError:
            prefix = modules[0].name if modules else ""
            raise Unproven(f"it uses `{prefix}.{name}`, which is not known to be pure") from None
        return frozenset(found - {None})

    def _call(
        self, callee: Value, arguments: list[Value], keywords: dict[str, Value], spread: Value | None = None
    ) -> Value:
        """`spread` stands for any number of further arguments, by position or name."""
        results = []
        for atom in callee:
            if type(atom) is Function:
                results.append(self._enter(atom, arguments, keywords, spread))
            elif type(atom) is Library:
                results.append(self._library(atom, callee & _MARKS, arguments, keywords, spread))
            elif type(atom) is _Field:
                raise Unproven(f"it calls `{atom.field}`, which is not known to be pure")
            elif type(atom) is Partial:
                given = dict(atom.keywords)
                given |= {name: value | given.get(name, PLAIN) for name, value in keywords.items()}
                results.append(self._call(atom.callee, [*atom.arguments, *arguments], given, spread))
        self._unknown_call |= not results
        return _union(results)

    def _enter(
        self, function: Function, arguments: list[Value], keywords: dict[str, Value], spread: Value | None
    ) -> Value:
        self._grew |= function not in self._reached
        self._reached[function] = None
        code = function.code
        named = code.co_argcount + code.co_kwonlyargcount
        collectors = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
        for index, name in enumerate(code.co_varnames[: named + collectors]):
            if index >= named:
                value = held(_union([*arguments, *keywords.values(), spread or PLAIN]))
            elif index < min(len(arguments), code.co_argcount):
                value = arguments[index]
            else:  # the defaults of inner functions are on the heap
                value = keywords.get(name, self._part(spread or PLAIN))
            self._add((function.scope, name), value)
        return self._get(function)

    def _library(
        self, entry: Library, receiver: Value, arguments: list[Value], keywords: dict[str, Value], spread: Value | None
    ) -> Value:
        given = _union([*arguments, *keywords.values(), spread or PLAIN])
        outputs = [*arguments[entry.inputs :], keywords.get("out", PLAIN)]
        if entry.inputs == 0:
            outputs.append(given)
        if spread is not None and (entry.inputs != allowed.ANY or entry.name == "einsum"):
            outputs.append(spread)
        for output in outputs:
            self._write(self._part(output) if HOLDS in output else output)
        if entry.writes_receiver:
            self._write(receiver)
            self._add("heap", held(given))
        if not entry.takes_datasets:
            self._read(given)
        if entry.name == "array_module":
            return frozenset({Module("numpy")})
        results = [given, receiver]
        callbacks = [keywords.get("key", PLAIN), keywords.get("mode", PLAIN)]
        if entry.name in ("map", "filter"):
            callbacks += arguments[:1] or [given]
        # Any function that it is given may be called, and so may whatever is in a function's place.
        for atom in _union(callbacks) | {atom for atom in given if type(atom) in (Function, Partial)}:
            if type(atom) in (Function, Partial, _Field):
                results.append(self._call(frozenset({atom}), [], {}, self._worst))
            elif type(atom) is Library:
                results.append(self._library(atom, given & _MARKS, [], {}, self._part(given) & _MARKS))
        marks = _union(results) & _MARKS
        may_skip_copy = "copy" in keywords or spread is not None or (entry.name == "astype" and len(arguments) > 2)
        if entry.fresh and not entry.takes_datasets and not may_skip_copy:
            return marks - {SHARED}
        return self._part(held(marks))
