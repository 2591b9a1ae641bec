"""What a graph with `shard_for_rank` in it must promise."""

from gpupipe.core.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Node, walk
from gpupipe.iteration.launcher import detect_rank
from gpupipe.ops.batch import Batch
from gpupipe.ops.filter import TakeWhile
from gpupipe.ops.rank_shard import RankShard
from gpupipe.ops.select import Take

# Besides one-to-one operations and batching: how many elements these yield depends only on how many they get.
_COUNTED_BY_INPUTS = {
    f"{name}Dataset"
    for name in (
        "Cache",
        "Concatenate",
        "Enumerate",
        "Repeat",
        "Scan",
        "Shard",
        "Shuffle",
        "Skip",
        "Take",
        "Window",
        "Zip",
    )
}


def rank_shards(root: Node) -> list[RankShard]:
    return [node for node in walk(root, captured=False) if isinstance(node, RankShard)]


def check_ranks(root: Node, shards: list[RankShard]) -> None:
    """Refuse a pass that would hang a job or give its ranks the same data."""
    for shard in shards:
        if shard.detected and (now := detect_rank()) != (shard.index, shard.num_shards):
            raise ValueError(
                f"shard_for_rank was called as rank {shard.index} of {shard.num_shards}, but this process is now "
                f"rank {now[0]} of {now[1]}; build the dataset in each process, after the process group is initialised"
            )
    culprit = _unequal(root)
    if culprit is not None:
        raise ValueError(
            f"{culprit.label} comes after shard_for_rank, so the ranks may take different numbers of steps and hang; "
            "move it before shard_for_rank, fix the count with repeat().take(steps), or pass remainder='uneven'"
        )


def _unequal(node: Node) -> Node | None:
    """The operation that may leave this dataset longer on one rank than on another."""
    if _endless(node) or not any(each.remainder != "uneven" and each.num_shards > 1 for each in rank_shards(node)):
        return None
    if node.cardinality >= 0 or (isinstance(node, Take) and _endless(node.source)):
        return None
    if node.one_to_one or isinstance(node, Batch | RankShard) or node.op in _COUNTED_BY_INPUTS:
        return next(filter(None, map(_unequal, node.inputs)), None)
    return node


def _endless(node: Node) -> bool:
    if node.cardinality != UNKNOWN_CARDINALITY:
        return node.cardinality == INFINITE_CARDINALITY
    return not isinstance(node, Take | TakeWhile) and bool(node.inputs) and all(map(_endless, node.inputs))
