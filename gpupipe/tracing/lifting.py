"""Running a pure per-element function on whole chunks."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense
from gpupipe.core.nest import Structure
from gpupipe.core.spec import TensorSpec
from gpupipe.devices.registry import CPU, get_device
from gpupipe.tracing.captures import Captures, is_plain_named_tuple
from gpupipe.tracing.evaluation import Evaluation
from gpupipe.tracing.program import Program
from gpupipe.tracing.rebinding import rebound
from gpupipe.tracing.trace import Trace, trace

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
        name = chunk.device
        program = self.program(chunk.structure, tuple(map(_layout, chunk.columns)), name != HOST)
        if isinstance(program, str):
            return None
        device = CPU if name == HOST else get_device(name)
        evaluation = Evaluation(program, chunk, device, self._uploaded)
        try:
            if device is CPU and not program.trace.branches:
                return evaluation.result()
            # Every branch is computed for every row, so a row must not warn of one that it does not take.
            quiet: dict[str, Any] = {kind: "ignore" for kind, how in np.geterr().items() if how != "raise"}
            with device.active(), np.errstate(**(quiet if program.trace.branches else {})):
                return evaluation.result()
        except (FloatingPointError, RuntimeWarning):  # the user has made NumPy's warnings errors
            return None

    def lifts(self, chunk: Chunk) -> bool:
        """Whether only its values could keep this chunk from being lifted."""
        program = self.program(chunk.structure, tuple(map(_layout, chunk.columns)), chunk.device != HOST)
        return isinstance(program, Program)

    def for_host(self) -> Callable[..., Any]:
        """A function that `lifts`, with NumPy in place of whatever it captures on a GPU."""
        return rebound(self._function, {})

    def program(self, structure: Structure, layouts: tuple[Any, ...], for_cuda: bool = False) -> Program | str:
        """The program for components with these `layout_of`s, or why there is none."""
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
    from gpupipe.tracing.cuda_operations import fusable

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
    return layout_of(column.spec)


def layout_of(spec: Any) -> Any:
    return (spec.shape, spec.dtype) if type(spec) is TensorSpec else None
