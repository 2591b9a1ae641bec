"""What tracing a pure function tells before any element is read: the spec of its result, and whether it is lifted."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.node import UNKNOWN_SPEC
from gpupipe.core.spec import TEXT, TensorSpec
from gpupipe.tracing.expression import Expr
from gpupipe.tracing.lifting import Lifter, layout_of
from gpupipe.tracing.program import Program
from gpupipe.tracing.trace import Output


def result_spec(function: Callable[..., Any], element_spec: Any) -> Any:
    specs = nest.flatten(element_spec)[0]
    programs = [_program(function, element_spec, size) for size in _trial_sizes(specs) or (None,)]
    traces = [program.trace for program in programs if isinstance(program, Program)]
    if isinstance(programs[-1], str) or len(traces) < min(2, len(programs)):
        return UNKNOWN_SPEC
    if any(each.structure != traces[0].structure for each in traces):
        return UNKNOWN_SPEC
    leaves = [_common(outputs, specs) for outputs in zip(*(each.outputs for each in traces), strict=True)]
    return UNKNOWN_SPEC if None in leaves else traces[0].structure.unflatten(leaves)


def obstacle(function: Callable[..., Any], element_spec: Any) -> str | None:
    """Why elements like these would run one by one."""
    program = _program(function, element_spec, None)
    if isinstance(program, Program):
        return None
    if not (sizes := _trial_sizes(nest.flatten(element_spec)[0])):
        return program
    regular = _program(function, element_spec, sizes[-1])
    return regular if isinstance(regular, str) else f"only where neighbouring elements differ in shape: {program}"


def _program(function: Callable[..., Any], element_spec: Any, size: int | None) -> Program | str:
    """With `size` for each size that the spec leaves open."""
    specs, structure = nest.flatten(element_spec)
    with np.errstate(all=None if size is None else "ignore"):
        return Lifter(function).program(structure, tuple(layout_of(_sized(spec, size)) for spec in specs))


def _trial_sizes(specs: list[Any]) -> tuple[int, ...]:
    """What to try for the sizes that specs leave open. The last divides in many ways, and keeps an element small."""
    if all(_sized(spec, 0) == spec for spec in specs):
        return ()
    unknown = max((getattr(spec, "shape", None) or ()).count(None) for spec in specs)
    return 0, 1, 12, {1: 840, 2: 840, 3: 120}.get(unknown, 24)


def _sized(spec: Any, size: int | None) -> Any:
    if type(spec) is not TensorSpec or spec.shape is None:
        return spec
    return TensorSpec([size if own is None else own for own in spec.shape], spec.dtype)


def _common(outputs: tuple[Output, ...], specs: list[Any]) -> Any:
    """The spec of one output over the traces at several sizes, or None if they disagree."""
    first = outputs[0]
    if not isinstance(first, Expr):
        known = specs[first] if isinstance(first, int) else TensorSpec((), TEXT)
        return known if len(set(outputs)) == 1 else None
    exprs = [output for output in outputs if isinstance(output, Expr)]
    if len(exprs) < len(outputs) or len({(expr.dtype, len(expr.shape)) for expr in exprs}) > 1:
        return None
    axes = zip(*(expr.shape for expr in exprs), strict=True)
    # An axis that is empty in every trial may only be waiting for a longer input.
    shape = [sizes[0] if len(set(sizes)) == 1 and (sizes[0] or len(sizes) == 1) else None for sizes in axes]
    return TensorSpec(shape, first.dtype)
