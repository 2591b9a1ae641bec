"""Refusing pipelines that would run, but leak or overlap data without a sign."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from gpupipe.core.arguments import integer
from gpupipe.core.node import Node
from gpupipe.core.random import Stream
from gpupipe.ops.cache import Cache
from gpupipe.ops.filter import deciding_streams
from gpupipe.ops.select import Skip, Take

_cuts: WeakKeyDictionary[Stream, set[tuple[str, int]]] = WeakKeyDictionary()


def check_cut(node: Take | Skip) -> None:
    """`take(k)` and `skip(k)` of a dataset that is reshuffled do not split it."""
    for stream in _reshuffles(node.source):
        cuts = _cuts.setdefault(stream, set())
        other = "SkipDataset" if isinstance(node, Take) else "TakeDataset"
        if node.count and (other, node.count) in cuts:
            raise ValueError(
                f"take({node.count}) and skip({node.count}) of one dataset that is reshuffled on every pass would "
                "share elements, so validation data would leak into training; use dataset.split(fractions, seed)"
            )
        cuts.add((node.op, node.count))


def _reshuffles(node: Node) -> Iterator[Stream]:
    # A cache holds what is before it at one order.
    if not isinstance(node, Take | Skip | Cache):
        yield from (stream for stream in node.streams if stream.role == "order" and stream.each_pass)
        for before in node.inputs:
            yield from _reshuffles(before)


def check_seeded(operation: str, source: Node) -> None:
    """Shards are disjoint only if every process sees the same order."""
    for stream in deciding_streams(source):
        if stream.seed is None and stream.role != "scope":
            raise ValueError(
                f"{operation} comes after a {stream.kind} without a seed, so each process would see another "
                f"order and the shards would overlap; give {stream.kind} a seed, or shard first"
            )


def checked_shard(operation: str, source: Node, names: tuple[str, str], count: Any, index: Any) -> tuple[int, int]:
    """The number of shards and this one's index. `names` is what the operation calls those two."""
    count = integer(operation, names[0], count, minimum=1)
    index = integer(operation, names[1], index, minimum=0)
    if index >= count:
        raise ValueError(f"{operation}: {names[1]} must be below {names[0]} ({count}), not {index}")
    if count > 1:
        check_seeded(operation, source)
    return count, index
