"""Refusing pipelines that would run, but leak or overlap data without a sign."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from gpupipe.core.arguments import integer
from gpupipe.core.node import INFINITE_CARDINALITY, Node, walk
from gpupipe.core.random import PASS_LOCK, Draw, Stream
from gpupipe.ops.batch import Batch, Rebatch
from gpupipe.ops.filter import deciding_streams
from gpupipe.ops.repeat import Repeat
from gpupipe.ops.select import Shard, Skip, Take

# Operations from the last down to a shuffle, without it.
_Path: TypeAlias = tuple[Node, ...]

# These hold what is before them at one order.
_HOLDING = {f"{name}Dataset" for name in ("Cache", "Snapshot", "Split")}
# Besides one-to-one operations: these count in the same elements as their inputs.
_SAME_UNIT = {
    f"{name}Dataset" for name in ("AssertCardinality", "Filter", "IgnoreErrors", "Repeat", "Scan", "Shuffle", "Zip")
}
# Each run of an input of these has an order of its own.
_REDRAWING = {f"{name}Dataset" for name in ("ChooseFromDatasets", "Concatenate", "Repeat", "SampleFromDatasets")}
_FEW = 10
_FEW_OF_UNKNOWN_LENGTH = 100
_USE_SPLIT = "so validation data would leak into training; use dataset.split(fractions, seed)"


def _reshuffles(node: Node, path: _Path = ()) -> Iterator[tuple[Stream, _Path]]:
    """Each order that changes from pass to pass, with the operations that follow it."""
    if node.op not in _HOLDING:
        yield from ((stream, path) for stream in node.streams if stream.role == "order" and stream.each_pass)
        for before in (*node.inputs, *node.captured):
            yield from _reshuffles(before, (*path, node))


@dataclass
class _Edges:
    """Where the parts that have been cut from one order start and stop."""

    starts: set[float] = field(default_factory=set)
    stops: set[float] = field(default_factory=set)
    last_start: float = 0
    # Of the parts that are more than a look.
    first_stop: float = math.inf


_cuts: WeakKeyDictionary[Stream, dict[tuple[Any, ...], _Edges]] = WeakKeyDictionary()


def check_cut(node: Take | Skip) -> None:
    """Parts that would share nothing if the order were fixed are meant as a split, which a reshuffle undoes.

    A look at a few elements makes no split with a part that starts further on.
    """
    for stream, path in _reshuffles(node):
        route, start, stop = _positions(path)
        if start >= stop or node.cardinality == 0:
            continue
        repeats = node.source.cardinality == INFINITE_CARDINALITY or any(isinstance(each, Repeat) for each in path)
        takes = isinstance(node, Take)
        pages = isinstance(node.source, Skip) and (repeats or node.count == 1)
        edges = _cuts.setdefault(stream, {}).setdefault(route, _Edges())
        ends = takes and not pages
        is_part = ends and not repeats and not _is_look(node.count, node.source.cardinality)
        if (
            (ends and stop in edges.starts)
            or (is_part and stop <= edges.last_start)
            or (not takes and (start in edges.stops or start >= edges.first_stop))
        ):
            raise ValueError(
                f"{node.label}({node.count}) and an earlier take or skip cut separate parts from one dataset, but its "
                f"{stream.kind} gives another order on every pass, {_USE_SPLIT}"
            )
        if ends:
            edges.stops.add(stop)
        if is_part:
            edges.first_stop = min(edges.first_stop, stop)
        if not takes:
            edges.starts.add(start)
            edges.last_start = max(edges.last_start, start)


def _is_look(count: int, length: int) -> bool:
    if length < 0:
        return count <= _FEW_OF_UNKNOWN_LENGTH
    return count == 1 or 10 * count < length or (count <= _FEW and 2 * count < length)


def _positions(path: _Path) -> tuple[tuple[Any, ...], float, float]:
    """The operations that positions cannot be traced back through, and the part of their output that `path` keeps."""
    start, stop = 0, math.inf
    for depth, node in enumerate(path):
        if isinstance(node, Take):
            stop = min(stop, node.count)
        elif isinstance(node, Skip):
            start, stop = start + node.count, stop + node.count
        elif isinstance(node, Batch) and not isinstance(node, Rebatch):
            start, stop = start * node.batch_size, stop * node.batch_size
        elif not _keeps_unit(node):
            return tuple((each.signature(), each.lane) for each in path[depth:] if not _keeps_unit(each)), start, stop
    return (), start, stop


def _keeps_unit(node: Node) -> bool:
    return node.one_to_one or node.op in _SAME_UNIT


@dataclass
class _ShardUse:
    # What followed the shuffle when this shard was first read, and on which pass.
    steps: list[str | None]
    first_pass: int
    several_orders: bool = False


_shard_uses: WeakKeyDictionary[Stream, dict[frozenset[tuple[int, int]], _ShardUse]] = WeakKeyDictionary()


def check_shards(root: Node, draws: dict[Stream, Draw]) -> None:
    """As a pass starts: shards of a reshuffled dataset trade elements between passes.

    That suits workers, which all run the same steps. Shards with different steps are meant as a split.
    """
    if not draws or not any(type(node) is Shard for node in walk(root)):
        return
    paths: dict[Stream, list[Node]] = {}
    for stream, path in _reshuffles(root):
        paths.setdefault(stream, []).extend(path)
    for stream, nodes in paths.items():
        if shards := frozenset(each.lane for each in nodes if type(each) is Shard and each.num_shards > 1):
            steps = list(map(_step, nodes))
            with PASS_LOCK:
                uses = _shard_uses.setdefault(stream, {})
                use = uses.setdefault(shards, _ShardUse(steps, draws[stream].pass_index))
                use.several_orders |= use.first_pass != draws[stream].pass_index
                use.several_orders |= any(each.op in _REDRAWING for each in nodes)
                others = [other for theirs, other in uses.items() if _apart(shards, theirs)]
            if any(other.steps != use.steps and (use.several_orders or other.several_orders) for other in others):
                raise ValueError(
                    f"shards of one dataset are put to different uses, but its {stream.kind} deals them other "
                    f"elements on every pass, {_USE_SPLIT}, or shard before the {stream.kind}"
                )


def _step(node: Node) -> str | None:
    """What workers have in common. Each has its own shard, and may have its own seeds."""
    signature = node.op if type(node) is Shard else node.signature()
    for stream in node.streams:
        signature = signature and signature.replace(f"(seed {stream.seed},", "(")
    return signature


def _apart(first: frozenset[tuple[int, int]], second: frozenset[tuple[int, int]]) -> bool:
    """Whether two sets of lanes have no position in common."""
    return all((a - b) % math.gcd(a_stride, b_stride) for a_stride, a in first for b_stride, b in second)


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
