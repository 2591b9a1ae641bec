"""Operations that carry something from one element to the next."""

import itertools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Self

from gpupipe.core import arguments, nest
from gpupipe.core.node import INFINITE_CARDINALITY, walk
from gpupipe.core.random import Stream
from gpupipe.core.text import comparable
from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.checks import AssertCardinality, IgnoreErrors
from gpupipe.ops.resample import RejectionResample
from gpupipe.ops.scan import Scan, accumulator
from gpupipe.ops.unique import Unique


class Accumulating(DatasetBase):
    def scan(self, initial_state: Any, scan_func: Callable[[Any, Any], Any], name: str | None = None) -> Self:
        """`scan_func(state, element)` returns the next state and the element to yield."""
        return self._of(Scan(self.node, initial_state, arguments.function("scan", "scan_func", scan_func), name=name))

    def unique(self, name: str | None = None) -> Self:
        """The first of each integer or text."""
        return self._checked(Unique(self.node, name=name))

    def rejection_resample(
        self,
        class_func: Callable[..., Any],
        target_dist: Sequence[float],
        initial_dist: Sequence[float] | None = None,
        seed: int | None = None,
        name: str | None = None,
    ) -> Self:
        """(class, element) pairs, with elements dropped at random so that the classes follow `target_dist`."""
        operation = "rejection_resample"
        target = arguments.weights(operation, "target_dist", target_dist)
        initial = (
            None if initial_dist is None else arguments.weights(operation, "initial_dist", initial_dist, len(target))
        )
        function = arguments.function(operation, "class_func", class_func)
        return self._of(
            RejectionResample(self.node, function, target, initial, Stream(operation, seed, "order"), name=name)
        )

    def ignore_errors(self, log_warning: bool = False, name: str | None = None) -> Self:
        """Skip the elements that raise. `ignored_errors()` counts them."""
        return self._of(IgnoreErrors(self.node, bool(log_warning), name=name))

    def ignored_errors(self) -> Counter[str]:
        """How many errors of each type `ignore_errors` has skipped so far, over all passes."""
        return sum((node.ignored for node in walk(self.node) if isinstance(node, IgnoreErrors)), Counter[str]())

    def assert_cardinality(self, expected_cardinality: int, name: str | None = None) -> Self:
        """Declare the length. A pass that finds another raises `ValueError`."""
        expected = arguments.integer(
            "assert_cardinality", "the cardinality", expected_cardinality, INFINITE_CARDINALITY
        )
        return self._of(AssertCardinality(self.node, expected, name=name))

    def reduce(self, initial_state: Any, reduce_func: Callable[[Any, Any], Any], name: str | None = None) -> Any:
        """The state after `state = reduce_func(state, element)` for every element."""
        if self.cardinality() == INFINITE_CARDINALITY:
            raise ValueError("reduce would never end on an endless dataset; use take first")
        state = accumulator(initial_state, self.node.device)
        with iter(self) as elements:
            for first in elements:
                has_text = any(comparable(leaf) is not leaf for leaf in nest.flatten(first)[0])
                state = reduce_func(state, nest.map_leaves(comparable, first))
                for element in elements:
                    state = reduce_func(state, nest.map_leaves(comparable, element) if has_text else element)
        return state

    def get_single_element(self, name: str | None = None) -> Any:
        """The only element. Raises `ValueError` if there are none or several."""
        with iter(self) as elements:
            found = list(itertools.islice(elements, 2))
        if len(found) != 1:
            raise ValueError(
                f"get_single_element: the dataset has {'more than one element' if found else 'no elements'}"
            )
        return found[0]
