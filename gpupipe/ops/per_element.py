"""The base of operations that run a user's code on each element, alone or in parallel."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import field
from typing import Any, TypeAlias

from gpupipe.core.arguments import AUTOTUNE, parallel_calls
from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import UNKNOWN_SPEC
from gpupipe.devices.registry import get_device
from gpupipe.ops.rowwise import Rowwise, Transform, on_component

# Makes the transform of one thread, given `uniform`. It is pickled for worker processes.
Job: TypeAlias = Callable[[bool], Transform]


def parallel_options(operation: str, num_parallel_calls: Any, processes: Any) -> dict[str, Any]:
    """Users' arguments, checked, as the fields of a `PerElement`."""
    if not isinstance(processes, bool):
        raise TypeError(f"{operation}: processes must be True or False; num_parallel_calls says how many")
    count = parallel_calls(operation, num_parallel_calls)
    return {"num_parallel_calls": AUTOTUNE if count is None and processes else count, "processes": processes}


class PerElement(Rowwise):
    on: Any = field(default=None, kw_only=True)
    num_parallel_calls: int | None = field(default=None, kw_only=True, metadata={"tuning": True})
    processes: bool = field(default=False, kw_only=True, metadata={"tuning": True})

    @abstractmethod
    def job(self, context: Context) -> Job: ...

    @property
    def is_parallel(self) -> bool:
        """Calls on a GPU only queue work, so they gain nothing from more threads."""
        return self.num_parallel_calls is not None and self.device == HOST

    def transform(self, context: Context) -> Transform:
        return self.applying(self.job(context)(True))

    def applying(self, transform: Transform) -> Transform:
        """`transform` on the component `on`. Numbers that it makes from text join the others on the GPU."""
        if self.device == HOST:
            return on_component(self.on, transform)
        device, label = get_device(self.device), f"the result of {self.label}"

        def admitted(column: Column) -> Column:
            return device.admit(column, label, False) if column.device == HOST and not column.host_only else column

        def apply(chunk: Chunk, position: int) -> list[Chunk]:
            return [result.with_columns(list(map(admitted, result.columns))) for result in transform(chunk, position)]

        return on_component(self.on, apply)

    def open(self, context: Context, state: State) -> Cursor:
        if not self.is_parallel:
            return super().open(context, state)
        from gpupipe.ops.parallel.cursors import ParallelCursor

        return ParallelCursor(self, context, state)

    def is_pure(self) -> bool:
        return False

    def infer_spec(self, *input_specs: Any) -> Any:
        return UNKNOWN_SPEC

    def explain(self, *input_specs: Any) -> str:
        return "per element, on demand" + self.explain_workers()

    def explain_workers(self) -> str:
        if not self.is_parallel:
            return "" if self.num_parallel_calls is None else "; on one thread, as its elements are on a GPU"
        count = "a tuned number of" if self.num_parallel_calls == AUTOTUNE else self.num_parallel_calls
        return f"; on {count} {'worker processes' if self.processes else 'threads'}"
