"""Operations that call a function on each element."""

from collections.abc import Callable
from typing import Any, Self

from gpupipe.core import arguments
from gpupipe.core.random import Stream
from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.filter import Filter, TakeWhile
from gpupipe.ops.map import Map, MapOperation
from gpupipe.ops.per_element import parallel_options


class Mapping(DatasetBase):
    def map(
        self,
        map_func: Callable[..., Any] | MapOperation,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        synchronous: bool | None = None,
        use_unbounded_threadpool: bool = False,
        name: str | None = None,
        *,
        on: Any = None,
        processes: bool = False,
    ) -> Self:
        """`map_func` of each element, or of its component `on`. Order is always kept.

        `num_parallel_calls` runs it on that many threads, or with `processes`, in worker processes.
        tf.data's other scheduling options are accepted and change nothing.
        """
        options = parallel_options("map", num_parallel_calls, processes)
        if isinstance(map_func, MapOperation):
            return self._of(map_func.node(self.node, on, name))
        return self._of(Map(self.node, arguments.function("map", "map_func", map_func), on=on, name=name, **options))

    def random_map(
        self,
        fn: Callable[..., Any],
        seed: int | None = None,
        num_parallel_calls: int | None = None,
        name: str | None = None,
        *,
        on: Any = None,
        processes: bool = False,
    ) -> Self:
        """Like `map`, with a `numpy.random.Generator` of that element's own as the last argument."""
        from gpupipe.ops.random_map import RandomMap

        function = arguments.function("random_map", "fn", fn)
        options = parallel_options("random_map", num_parallel_calls, processes)
        return self._of(RandomMap(self.node, function, Stream("random_map", seed), on=on, name=name, **options))

    def filter(self, predicate: Callable[..., Any], name: str | None = None) -> Self:
        """The elements for which `predicate` is true."""
        return self._of(Filter(self.node, arguments.function("filter", "predicate", predicate), name=name))

    def take_while(self, predicate: Callable[..., Any], name: str | None = None) -> Self:
        """The elements before the first for which `predicate` is false."""
        return self._of(TakeWhile(self.node, arguments.function("take_while", "predicate", predicate), name=name))
