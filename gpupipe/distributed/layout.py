"""Which part of a pipeline runs where."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import Node, walk
from gpupipe.distributed.cluster import Cluster
from gpupipe.distributed.shipping import call_stride
from gpupipe.distributed.tasks import Tasks, steps_ending_at
from gpupipe.distributed.turns import Turns
from gpupipe.ops.batch import Batch
from gpupipe.ops.cache import Cache
from gpupipe.ops.checks import IgnoreErrors
from gpupipe.ops.filter import Filter
from gpupipe.ops.interleave import Interleave
from gpupipe.ops.prefetch import Prefetch
from gpupipe.ops.repeat import Concatenate, Repeat
from gpupipe.ops.rowwise import Rowwise
from gpupipe.ops.select import Shard
from gpupipe.ops.shuffle import Shuffle
from gpupipe.ops.unbatch import Unbatch
from gpupipe.sources.table import Table

# What these make of one element does not depend on the others.
_SEPARABLE = Rowwise | Filter | Interleave | Unbatch | Prefetch
# These pass on the same samples in whatever order they arrive. `take` and `zip` do not, and a cache would keep it.
_ANY_ORDER = _SEPARABLE | Batch | Shuffle | Repeat | Concatenate | IgnoreErrors
# These are not left to a single worker: they become tasks, or keep something that the consumer needs.
_LOOKED_INTO = Rowwise | Filter | Cache | IgnoreErrors


@dataclass(frozen=True)
class Layout:
    cluster: Cluster
    workers: int
    pure: Callable[[Node], bool]

    def copies(self, root: Node) -> Node:
        return Turns(root, self.cluster, self.workers, _own_copy)

    def divided(self, root: Node) -> Node:
        """Each element once, and each call of a function on one worker alone."""
        divided = self._divide(root, any_order=True)
        return self._on_one_worker(root) if divided is root else divided

    def _on_one_worker(self, node: Node) -> Node:
        return Turns(node, self.cluster, 1, _whole)

    def _divide(self, node: Node, any_order: bool) -> Node:
        *separable, head = _down_separable(node)
        expands = any(isinstance(each, Interleave) for each in separable)
        if any_order and expands and self.pure(head) and not _has(head, _LOOKED_INTO | Interleave):
            # Every worker runs `head`, typically a list of files, and expands its own share of that.
            return Turns(node, self.cluster, self.workers, _own_inputs)
        if isinstance(node, Rowwise | Filter):
            first, *rest = steps_ending_at(node)
            chain = first.replace(source=self._divide(first.inputs[0], any_order))
            for step in rest:
                chain = step.replace(source=chain)
            return Tasks(chain, self.cluster, self.workers, call_stride())
        any_order = any_order and isinstance(node, _ANY_ORDER)
        if _has(node, _LOOKED_INTO) or (any_order and _has(node, Interleave) and not isinstance(node, Interleave)):
            return node.map_inputs(lambda before: self._divide(before, any_order))
        # Picking rows of a table is work on ids, which is cheaper to do than to send.
        ids_only = not _has(node, Interleave) and all(each.inputs or isinstance(each, Table) for each in walk(node))
        return node if ids_only else self._on_one_worker(node)


def _has(root: Node, kinds: Any) -> bool:
    return any(isinstance(node, kinds) for node in walk(root, captured=False))


def _down_separable(root: Node) -> list[Node]:
    chain = [root]
    while isinstance(chain[-1], _SEPARABLE):
        chain.append(chain[-1].inputs[0])
    return chain


def _whole(root: Node, count: int, index: int, context: Context) -> tuple[Node, Context]:
    return root, context


def _own_copy(root: Node, count: int, index: int, context: Context) -> tuple[Node, Context]:
    return root, context.child("worker", index)


def _own_inputs(root: Node, count: int, index: int, context: Context) -> tuple[Node, Context]:
    *separable, head = _down_separable(root)
    node: Node = Shard(_Agreed(head, context.path), count, index)
    for step in reversed(separable):
        node = step.replace(source=node)
    return node, context.child("worker", index)


class _Agreed(Node):
    """Draws as the consumer would, so that all workers see one order."""

    source: Node
    path: int

    one_to_one = True

    def open(self, context: Context, state: State) -> Cursor:
        return replace(context, path=self.path).open(self.source, state)
