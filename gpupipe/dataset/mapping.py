"""Operations that call a function on each element."""

from collections.abc import Callable
from typing import Any, Self

from gpupipe.core import arguments
from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.filter import Filter, TakeWhile
from gpupipe.ops.map import Map, MapOperation


class Mapping(DatasetBase):
    def map(
        self,
        map_func: Callable[..., Any] | MapOperation,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
        *,
        on: Any = None,
    ) -> Self:
        """`map_func` of each element, or of its component `on`. Order is always kept."""
        calls = arguments.parallel_calls("map", num_parallel_calls)
        if isinstance(map_func, MapOperation):
            return self._of(map_func.node(self.node, on, name))
        return self._of(Map(self.node, arguments.function("map", "map_func", map_func), on, calls, name=name))

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> Self:
        """The elements for which `predicate` is true."""
        return self._of(Filter(self.node, arguments.function("filter", "predicate", predicate), name=name))

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> Self:
        """The elements before the first for which `predicate` is false."""
        return self._of(TakeWhile(self.node, arguments.function("take_while", "predicate", predicate), name=name))
