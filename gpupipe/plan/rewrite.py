"""Rewrites that make a pipeline cheaper and never change what it yields."""

from collections.abc import Iterable

from gpupipe.core.node import Node
from gpupipe.ops.fusable import Fusable
from gpupipe.ops.map import Map
from gpupipe.ops.progress import Progress
from gpupipe.ops.select import Selection
from gpupipe.ops.shuffle import Shuffle
from gpupipe.ops.to_device import ToDevice


class Planner:
    """Moves row selection in front of work on the rows, so that it acts on ids, and joins image steps.

    Whether a function is proven pure can differ between versions of Python and of gpupipe, so a state
    records each such choice, and a restore repeats them.
    """

    def __init__(self, recorded: Iterable[bool] | None = None) -> None:
        self.choices: list[bool] = []
        self._recorded = None if recorded is None else iter(recorded)
        self._planned: dict[Node, Node] = {}

    def __call__(self, node: Node) -> Node:
        if node not in self._planned:
            planned = node.map_inputs(self)
            self._planned[node] = _fused(planned) if isinstance(planned, Fusable) else self._select_first(planned)
        return self._planned[node]

    def _select_first(self, node: Node) -> Node:
        if not isinstance(node, Shuffle | Selection):
            return node
        before = node.source
        if not isinstance(before, ToDevice) and not self._runs_later(before, node):
            return node
        selection = self._select_first(node.map_inputs(lambda _: before.inputs[0]))
        if isinstance(before, ToDevice) and selection.inputs == before.inputs:
            return node
        return before.map_inputs(lambda _: selection)

    def _runs_later(self, before: Node, selection: Node) -> bool:
        # A sliding buffer raises errors as they arrive, so moving a map would move its errors.
        if isinstance(before, Map | Fusable) and isinstance(selection, Shuffle) and not selection.is_full:
            return False
        if not isinstance(before, Map):
            return before.can_run_later()
        choice = before.can_run_later() if self._recorded is None else next(self._recorded, False)
        self.choices.append(choice)
        return choice


def _fused(node: Fusable) -> Node:
    """A bar between two steps goes after them, so that it changes neither the kernel nor the state."""
    bar = node.source
    if not isinstance(bar, Progress):
        return node.fused()
    without = node.replace(source=bar.source)
    fused = _fused(without)
    return node if fused is without else bar.replace(source=fused)


def plan_nested(root: Node) -> Node:
    """For datasets that functions build during a pass, where there is no place to record choices."""
    return Planner(recorded=())(root) if root.inputs else root
