"""Running a pure per-element function on whole chunks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense
from gpupipe.core.nest import Structure
from gpupipe.core.node import UNKNOWN_SPEC
from gpupipe.core.spec import TEXT, TensorSpec
from gpupipe.devices.registry import CPU, get_device
from gpupipe.tracing.captures import Captures, is_plain_named_tuple
from gpupipe.tracing.evaluation import Evaluation
from gpupipe.tracing.expression import Expr
from gpupipe.tracing.program import Program
from gpupipe.tracing.rebinding import rebound
from gpupipe.tracing.trace import Output, Trace, trace

_MOST_REMEMBERED = 256
_MOST_REMEMBERED_BYTES = 1 << 18

# Programs by what the function captures and by its input, for later passes and for datasets inside `flat_map`.
_remembered: dict[Any, Program | str] = {}


class Lifter:
    """A function that is proven pure, for one pass."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._programs: dict[Any, Program | str] = {}
        self._uploaded: dict[Any, Any] = {}

    def apply(self, chunk: Chunk) -> Chunk | None:
        """The result for every element, or None if this chunk, left unchanged, must run per element."""
        name, program = self._program_for(chunk)
        if isinstance(program, str):
            return None
        device = CPU if name == HOST else get_device(name)
        evaluation = Evaluation(program, chunk, device, self._uploaded)
        try:
            with device.active():
                if not program.trace.branches:
                    return evaluation.result()
                # Every branch is computed for every row, so a row must not warn of one that it does not take.
                quiet: dict[str, Any] = {kind: "ignore" for kind, how in np.geterr().items() if how != "raise"}
                with np.errstate(**quiet):
                    return evaluation.result()
        except (FloatingPointError, RuntimeWarning):  # the user has made NumPy's warnings errors
            return None

    def _program_for(self, chunk: Chunk) -> tuple[str, Program | str]:
        name = chunk.device
        return name, self._program(chunk.structure, tuple(map(_layout, chunk.columns)), name != HOST)

    def lifts(self, chunk: Chunk) -> bool:
        """Whether only its values could keep this chunk from being lifted."""
        return isinstance(self._program_for(chunk)[1], Program)

    def for_host(self) -> Callable[..., Any]:
        """A function that `lifts`, with NumPy in place of whatever it captures on a GPU."""
        return rebound(self._function, {})

    def result_spec(self, element_spec: Any) -> Any:
        specs, structure = nest.flatten(element_spec)
        if all(_sized(spec, 0) == spec for spec in specs):
            programs = [self._program(structure, tuple(map(_key, specs)), False)]
        else:
            programs = [self._at_size(structure, specs, size) for size in _trial_sizes(specs)]
        traces = [program.trace for program in programs if isinstance(program, Program)]
        if isinstance(programs[-1], str) or len(traces) < min(2, len(programs)):
            return UNKNOWN_SPEC
        if any(each.structure != traces[0].structure for each in traces):
            return UNKNOWN_SPEC
        leaves = [_common(outputs, specs) for outputs in zip(*(each.outputs for each in traces), strict=True)]
        return UNKNOWN_SPEC if None in leaves else traces[0].structure.unflatten(leaves)

    def obstacle(self, element_spec: Any) -> str | None:
        """Why elements like these would run one by one."""
        specs, structure = nest.flatten(element_spec)
        program = self._program(structure, tuple(map(_key, specs)), False)
        if isinstance(program, Program):
            return None
        if all(_sized(spec, 0) == spec for spec in specs):
            return program
        regular = self._at_size(structure, specs, _trial_sizes(specs)[-1])
        return regular if isinstance(regular, str) else f"only where neighbouring elements differ in shape: {program}"

    def _at_size(self, structure: Structure, specs: list[Any], size: int) -> Program | str:
        with np.errstate(all="ignore"):
            return self._program(structure, tuple(_key(_sized(spec, size)) for spec in specs), False)

    def _program(self, structure: Structure, layouts: tuple[Any, ...], for_cuda: bool) -> Program | str:
        # Structures are equal whatever the order of a dict's keys, which a function can see.
        signature = structure, _key_order(structure), layouts, for_cuda
        program = self._programs.get(signature)
        if program is None:
            captured = Captures(self._function).key
            program = _remembered.get((captured, signature)) if captured else None
            if program is None:
                program = _compile(self._function, structure, layouts, for_cuda)
                if captured and (isinstance(program, str) or program.constant_bytes <= _MOST_REMEMBERED_BYTES):
                    _remember(_remembered, (captured, signature), program)
            _remember(self._programs, signature, program)
        return program


def _remember(programs: dict[Any, Program | str], key: Any, program: Program | str) -> None:
    if len(programs) >= _MOST_REMEMBERED:
        programs.clear()
    programs[key] = program


def _compile(
    function: Callable[..., Any], structure: Structure, layouts: tuple[Any, ...], for_cuda: bool
) -> Program | str:
    if _has_code(structure):
        return "the element is a named tuple with methods of its own"
    traced = trace(function, structure, [None if layout is None else TensorSpec(*layout) for layout in layouts])
    if not isinstance(traced, Trace):
        return traced
    if not for_cuda:
        return Program(traced, lambda expr: expr.op == "elementwise")
    from gpupipe.tracing.cuda import fusable

    return Program(traced, fusable)


def _has_code(structure: Structure) -> bool:
    kind = structure.type
    own = hasattr(kind, "_fields") and not is_plain_named_tuple(kind)
    return own or any(map(_has_code, structure.children()))


def _key_order(structure: Structure) -> Any:
    if structure.num_nodes <= structure.num_leaves + 1 and structure.type in (None, tuple):
        return None
    return repr(structure.unflatten(range(structure.num_leaves)))


def _layout(column: Column) -> Any:
    if type(column) is Dense and not column.array.dtype.hasobject:
        return column.array.shape[1:], column.array.dtype
    return _key(column.spec)


def _key(spec: Any) -> Any:
    return (spec.shape, spec.dtype) if type(spec) is TensorSpec else None


def _trial_sizes(specs: list[Any]) -> tuple[int, ...]:
    """What to try for the sizes that specs leave open. The last divides in many ways, and keeps an element small."""
    unknown = max((getattr(spec, "shape", None) or ()).count(None) for spec in specs)
    return 0, 1, 12, {1: 840, 2: 840, 3: 120}.get(unknown, 24)


def _sized(spec: Any, size: int) -> Any:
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
