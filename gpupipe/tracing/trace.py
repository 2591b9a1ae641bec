"""Calling a function with stand-ins, once for each way through its branches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from gpupipe.core import nest
from gpupipe.core.nest import Structure
from gpupipe.core.spec import TensorSpec
from gpupipe.core.values import as_value
from gpupipe.tracing.arithmetic import Operand, computed, elementwise
from gpupipe.tracing.expression import INT64, Expr, Recording, Untraceable, is_numeric, record, recording
from gpupipe.tracing.rebinding import rebound
from gpupipe.tracing.tracer import Opaque, StandIn, Tracer, has_stand_in, operand

# An expression, the index of a column that is passed on as it is, or constant text.
Output: TypeAlias = Expr | int | bytes
_MOST_PATHS = 32


@dataclass(frozen=True)
class Trace:
    structure: Structure
    outputs: Sequence[Output]
    guards: Sequence[Expr]
    # Operands come before what is computed from them.
    expressions: Sequence[Expr]
    branches: bool


def trace(function: Callable[..., Any], structure: Structure, specs: Sequence[Any]) -> Trace | str:
    """The trace for elements with these components, or why there is none."""
    current = Recording()
    token = recording.set(current)
    try:
        paths = _Paths(rebound(function, {}), structure, specs)
        result, outputs = paths.explore([])
    except Exception as error:
        return current.obstacle or f"tracing it raised {type(error).__name__}: {error}"
    finally:
        recording.reset(token)
    outputs = [output.detail if isinstance(output, Expr) and output.op == "read" else output for output in outputs]
    expressions = list(current.expressions.values())
    return current.obstacle or Trace(result, outputs, list(current.guards), expressions, paths.count > 1)


class _Paths:
    def __init__(self, function: Callable[..., Any], structure: Structure, specs: Sequence[Any]) -> None:
        self._function = function
        self._structure = structure
        self._specs = specs
        self.count = 0

    def explore(self, script: list[bool]) -> tuple[Structure, list[Output]]:
        """The result over all paths that start with these answers."""
        self.count += 1
        if self.count > _MOST_PATHS:
            raise Untraceable("it branches too often on the element's values")
        current = recording.get()
        current.script, current.decisions = script, {}
        structure, outputs = self._run()
        conditions, answers = list(current.decisions), list(current.decisions.values())
        for depth in reversed(range(len(script), len(conditions))):
            other_structure, others = self.explore([*answers[:depth], False])
            if other_structure != structure:
                raise Untraceable("its branches return different structures")
            outputs = [_either(conditions[depth], yes, no) for yes, no in zip(outputs, others, strict=True)]
        return structure, outputs

    def _run(self) -> tuple[Structure, list[Output]]:
        element = self._structure.unflatten(_stand_in(column, spec) for column, spec in enumerate(self._specs))
        result = self._function(*element) if nest.is_spread(self._structure) else self._function(element)
        if result is None:
            raise Untraceable("it returns None")
        leaves, structure = nest.flatten(result)
        return structure, list(map(_output, leaves))


def _stand_in(column: int, spec: Any) -> StandIn:
    if type(spec) is not TensorSpec or spec.shape is None or None in spec.shape[1:]:
        return Opaque(column, False, "a component that is not a regular array")
    if not is_numeric(spec.dtype):
        return Opaque(column, spec.is_text and not spec.shape, "text" if spec.is_text else str(spec.dtype))
    extent = None if spec.is_static else record("lengths", (), column, (), INT64)
    shape = tuple(size for size in spec.shape if size is not None)
    return Tracer(computed(record("read", (), column, shape, spec.dtype, extent)))


def _output(leaf: Any) -> Output:
    if isinstance(leaf, Opaque):
        return leaf._column
    if isinstance(leaf, list) and any(_is_array(item) for item in leaf):
        raise Untraceable("it returns a list of arrays")
    value = leaf if has_stand_in(leaf) else as_value(leaf)
    return value if isinstance(value, bytes) else operand(value).expr


def _is_array(item: Any) -> bool:
    value: Operand | None = operand(item) if isinstance(item, Tracer) else None
    return isinstance(item, np.ndarray) or (value is not None and value.kind == "array")


def _either(condition: Expr, yes: Output, no: Output) -> Output:
    if yes == no:
        return yes
    if not isinstance(yes, Expr) or not isinstance(no, Expr):
        raise Untraceable("its branches return different text or irregular components")
    if (yes.shape, yes.dtype, yes.extent) != (no.shape, no.dtype, no.extent):
        raise Untraceable(f"its branches return {yes.dtype} of shape {yes.shape} and {no.dtype} of shape {no.shape}")
    return elementwise("where", [condition, yes, no], yes.dtype)
