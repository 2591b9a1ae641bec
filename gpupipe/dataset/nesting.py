"""Operations on datasets of datasets."""

from collections.abc import Callable
from typing import Any, Self

from gpupipe.core import arguments
from gpupipe.core.arguments import AUTOTUNE, integer
from gpupipe.core.random import Stream
from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.group import GroupByKey
from gpupipe.ops.interleave import DEFAULT_CYCLE_LENGTH, FlatMap, Interleave
from gpupipe.ops.window import Window


class Nesting(DatasetBase):
    def flat_map(self, map_func: Callable[..., Any], name: str | None = None) -> Self:
        """The elements of the dataset that `map_func` makes of each element, one dataset after another."""
        function = arguments.function("flat_map", "map_func", map_func)
        return self._of(FlatMap(self.node, function, Stream("flat_map", role="scope"), name=name))

    def interleave(
        self,
        map_func: Callable[..., Any],
        cycle_length: int | None = None,
        block_length: int | None = None,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Self:
        """Like `flat_map`, taking `block_length` elements from each of `cycle_length` datasets in turn."""
        function = arguments.function("interleave", "map_func", map_func)
        cycle = arguments.tunable("interleave", "cycle_length", AUTOTUNE if cycle_length is None else cycle_length)
        block = 1 if block_length is None else integer("interleave", "block_length", block_length, minimum=1)
        calls = arguments.parallel_calls("interleave", num_parallel_calls)
        cycle = DEFAULT_CYCLE_LENGTH if cycle == AUTOTUNE else cycle
        return self._of(
            Interleave(self.node, function, Stream("interleave", role="scope"), cycle, block, calls, name=name)
        )

    def window(
        self,
        size: int,
        shift: int | None = None,
        stride: int = 1,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Self:
        """Datasets of `size` elements, `stride` apart, starting every `shift`; one for each component."""
        size, stride = integer("window", "size", size, minimum=1), integer("window", "stride", stride, minimum=1)
        shift = size if shift is None else integer("window", "shift", shift, minimum=1)
        return self._of(Window(self.node, size, shift, stride, bool(drop_remainder), name=name))

    def group_by_window(
        self,
        key_func: Callable[..., Any],
        reduce_func: Callable[[Any, Any], Any],
        window_size: int | None = None,
        window_size_func: Callable[[Any], Any] | None = None,
        name: str | None = None,
    ) -> Self:
        """`reduce_func(key, window)` for each window of elements with one key, as it fills."""
        if (window_size is None) == (window_size_func is None):
            raise ValueError("group_by_window needs either window_size or window_size_func, and not both")
        size = window_size_func or integer("group_by_window", "window_size", window_size, minimum=1)
        windows = GroupByKey(self.node, arguments.function("group_by_window", "key_func", key_func), size)
        return self._of(windows).flat_map(arguments.function("group_by_window", "reduce_func", reduce_func), name)
