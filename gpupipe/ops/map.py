"""`map`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from gpupipe.core import nest
from gpupipe.core.context import Context
from gpupipe.core.node import UNKNOWN_SPEC, Node, tuning
from gpupipe.ops.function import ElementFunction, explain_function, is_pure, result_spec
from gpupipe.ops.rowwise import Rowwise, Transform, on_component


class MapOperation(ABC):
    """An argument of `map` that brings its own node, such as `gp.image.random_flip()`."""

    @abstractmethod
    def node(self, source: Node, on: Any, name: str | None) -> Node: ...


class Map(Rowwise):
    function: Callable[..., Any]
    on: Any = None
    num_parallel_calls: int | None = tuning(default=None)

    def transform(self, context: Context) -> Transform:
        return on_component(self.on, ElementFunction(self.function, self.label))

    def is_pure(self) -> bool:
        return is_pure(self.function)

    def can_run_later(self) -> bool:
        return self.is_pure()

    def infer_spec(self, *input_specs: Any) -> Any:
        (spec,) = input_specs
        result = result_spec(self.function, self._argument_spec(spec))
        if self.on is None or result is UNKNOWN_SPEC:
            return result
        return nest.with_component(spec, self.on, result)

    def explain(self, *input_specs: Any) -> str:
        return explain_function(self.function, self._argument_spec(input_specs[0]))

    def _argument_spec(self, spec: Any) -> Any:
        return spec if self.on is None or spec is UNKNOWN_SPEC else nest.component(spec, self.on)
