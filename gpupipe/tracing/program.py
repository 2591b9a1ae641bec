"""A trace in the order it runs: unused work dropped, and each run of elementwise operations fused."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from gpupipe.tracing.expression import Expr
from gpupipe.tracing.trace import Trace


class Fused:
    """Elementwise operations of one shape, of which only the last is stored."""

    def __init__(self, operations: list[Expr]) -> None:
        self.operations = operations
        self.result = operations[-1]
        inside = set(operations)
        self.operands = list(dict.fromkeys(arg for each in operations for arg in each.args if arg not in inside))
        # What each back end has made of it.
        self.kernels: dict[type, Any] = {}

    def aligned(self, operand: Expr) -> tuple[int, ...]:
        """An operand's shape at the result's rank."""
        return (1,) * (len(self.result.shape) - len(operand.shape)) + operand.shape


class Program:
    def __init__(self, trace: Trace, fusable: Callable[[Expr], bool]) -> None:
        self.trace = trace
        results = [output for output in trace.outputs if isinstance(output, Expr)]
        roots = {*results, *trace.guards, *(result.extent for result in results if result.extent)}
        # For each expression that is needed, the stored expressions that it is computed for.
        users: dict[Expr, set[Expr]] = {root: {root} for root in roots}
        members: dict[Expr, list[Expr]] = {}
        for expr in reversed(trace.expressions):
            if expr in users:
                user, *others = users[expr]
                inlined = not others and fusable(expr) and fusable(user) and _layout(expr) == _layout(user)
                owner = user if inlined else expr
                members.setdefault(owner, []).append(expr)
                for arg in expr.args:
                    users.setdefault(arg, set()).add(owner)
        self.fused = {expr: Fused(group[::-1]) for expr, group in members.items() if expr.op == "elementwise"}
        self.stored = [expr for expr in trace.expressions if expr in members]
        self.reads = [expr for expr in self.stored if expr.op == "read"]
        # A column with one fused user is gathered by that user, as it goes.
        self.lazy = {expr for expr in self.reads if len(users[expr]) == 1 and users[expr] <= self.fused.keys()}
        self.lazy -= {expr for expr in self.reads if expr.extent}
        self.last_uses: dict[Expr, list[Expr]] = {expr: [] for expr in self.stored}
        order = {expr: position for position, expr in enumerate(self.stored)}
        for expr in self.stored:
            if expr not in roots:
                self.last_uses[max(users[expr], key=order.__getitem__)].append(expr)
        self.constants = {expr: expr.detail for expr in self.stored if expr.op == "constant"}
        self.constant_bytes = sum(expr.detail.nbytes for expr in trace.expressions if expr.op == "constant")
        self.guards = frozenset(trace.guards)
        self.repeated = {output for output, count in Counter(trace.outputs).items() if count > 1}


def _layout(expr: Expr) -> tuple[Any, ...]:
    return expr.shape, expr.extent, expr.on_host
