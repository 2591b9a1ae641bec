"""Unique names for the nodes of a graph, and references to them."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpupipe.core.node import Node, walk
from gpupipe.dataset.base import DatasetBase, node_of

CONTROL = "^"


@dataclass(frozen=True)
class GraphNode:
    """An operation within one graph. The same operation may have another name in another graph."""

    name: str
    op: str
    # References: `name:0` for each input, then `^name` for each dataset that its function captures.
    inputs: tuple[str, ...]
    node: Node = field(repr=False, compare=False)


class UniqueNames:
    """Hands out `name`, then `name_1`, `name_2` and so on. The suffixed ones keep clear of `reserved`."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._reserved = set(reserved)
        self._given: set[str] = set()
        self._suffixes: Counter[str] = Counter()

    def take(self, wanted: str, owns_reservation: bool = False) -> str:
        name = wanted
        while name in self._given or (name in self._reserved and not (owns_reservation and name == wanted)):
            self._suffixes[wanted] += 1
            name = f"{wanted}_{self._suffixes[wanted]}"
        self._given.add(name)
        return name


def nodes(dataset: DatasetBase) -> list[GraphNode]:
    """Every node once, inputs first, with those of datasets that functions capture. Nothing is run."""
    return named(node_of("graph.nodes", dataset))


def named(root: Node) -> list[GraphNode]:
    order = walk(root)
    # These two characters have a meaning in references.
    chosen = {node: re.sub(r"[:^]", "_", str(node.name)) for node in order if node.name}
    unique = UniqueNames(chosen.values())
    names = {node: unique.take(chosen.get(node, node.op), node in chosen) for node in order}
    return [
        GraphNode(
            names[node],
            node.op,
            (*(f"{names[each]}:0" for each in node.inputs), *(CONTROL + names[each] for each in node.captured)),
            node,
        )
        for node in order
    ]


def name_or_str(node: GraphNode | str) -> str:
    """The reference to a node's first output, such as `foo:0`. A reference is returned as it is."""
    if isinstance(node, GraphNode):
        return f"{node.name}:0"
    if not isinstance(node, str):
        raise TypeError(f"expected a node from graph.nodes or a reference, not {type(node).__name__}")
    return node


def bare_name(node: GraphNode | str) -> str:
    """The name of a node, or of the node that a reference points to: `^bar/foo:output:2` gives `bar/foo`."""
    return name_or_str(node).removeprefix(CONTROL).partition(":")[0]
