"""`map`."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from gpupipe.core import nest
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import UNKNOWN_SPEC, Node
from gpupipe.ops.calls import Calls
from gpupipe.ops.function import ChunkFunction, ElementFunction, explain_function, is_pure, result_spec
from gpupipe.ops.per_element import Job, PerElement
from gpupipe.ops.rowwise import Transform


class MapOperation(ABC):
    """An argument of `map` that brings its own node, such as `gp.image.random_flip()`."""

    @abstractmethod
    def node(self, source: Node, on: Any, name: str | None) -> Node: ...


class Map(PerElement):
    function: Callable[..., Any]

    def transform(self, context: Context) -> Transform:
        return self.applying(ElementFunction(self.function, self.label))

    def job(self, context: Context) -> Job:
        return functools.partial(Calls, self.function, self.label)

    @property
    def is_parallel(self) -> bool:
        return super().is_parallel and not isinstance(self.function, ChunkFunction)

    def open(self, context: Context, state: State) -> Cursor:
        if not (self.is_parallel and self.is_pure()):
            return super().open(context, state)
        from gpupipe.ops.parallel.cursors import SpreadCursor

        return SpreadCursor(self, context, state, ElementFunction(self.function, self.label).on_whole_chunk)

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
        text = explain_function(self.function, self._argument_spec(input_specs[0]))
        return text + self.explain_workers() if text.startswith("per element") else text

    def _argument_spec(self, spec: Any) -> Any:
        return spec if self.on is None or spec is UNKNOWN_SPEC else nest.component(spec, self.on)
