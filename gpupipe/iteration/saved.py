"""An iterator's state as users hold it: plain data that says which pipeline and rank it is for."""

from typing import Any, NamedTuple

from gpupipe.core.cursor import State
from gpupipe.core.errors import CheckpointError
from gpupipe.core.node import Node, walk
from gpupipe.iteration.codec import StateCodec
from gpupipe.iteration.elastic import fits_every_rank, is_elastic
from gpupipe.iteration.ranks import rank_shards

STATE_FORMAT = "gpupipe.iterator"
STATE_VERSION = 1


class Saved(NamedTuple):
    # "new", "running" or "finished".
    stage: str
    # The seed and the pass of each random stream.
    passes: list[list[int]]
    # For a running pass: the planner's choices and the cursors' state.
    plan: list[bool] | None = None
    cursor: State | None = None


def write_state(root: Node, saved: Saved) -> dict[str, Any]:
    state: dict[str, Any] = {
        "format": STATE_FORMAT,
        "version": STATE_VERSION,
        "pipeline": _pipeline(root),
        "stage": saved.stage,
        "passes": saved.passes,
    }
    if saved.cursor is not None:
        state |= {"plan": saved.plan, "cursor": _codec(root).encode(saved.cursor)}
    if (ranks := ranks_of(root)) and not (is_elastic(root) and fits_every_rank(saved.cursor or {})):
        state["ranks"] = ranks
    return state


def read_state(root: Node, state: Any, streams: int) -> Saved:
    """Raises `CheckpointError` unless `state` is for this pipeline, which has that many random streams."""
    try:
        _check_owner(root, state)
        saved = Saved(state["stage"], [[int(seed), int(index)] for seed, index in state["passes"]])
        if saved.stage not in ("new", "running", "finished") or len(saved.passes) != streams:
            raise ValueError("it does not describe this pipeline's pass")
        if saved.stage == "running":
            saved = saved._replace(plan=list(state["plan"]), cursor={**_codec(root).decode(state["cursor"])})
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise CheckpointError(f"the iterator state is damaged: {error!r}") from error
    return saved


def ranks_of(root: Node) -> list[str]:
    return [f"rank {shard.index} of {shard.num_shards}" for shard in rank_shards(root)]


def _check_owner(root: Node, state: Any) -> None:
    if not isinstance(state, dict) or state.get("format") != STATE_FORMAT:
        raise CheckpointError("this is not the state of a gpupipe iterator")
    if state.get("version") != STATE_VERSION:
        raise CheckpointError(f"the state has format version {state.get('version')}; upgrade gpupipe to read it")
    saved, ours = list(state.get("pipeline", ())), _pipeline(root)
    for theirs, mine in zip([*saved, "nothing more"], [*ours, "nothing more"], strict=False):
        if theirs != mine:
            raise CheckpointError(f"the state is from another pipeline: it has {theirs} where this has {mine}")
    for theirs, mine in zip(state.get("ranks", ()), ranks_of(root), strict=False):
        if theirs != mine:
            raise CheckpointError(
                f"the state is that of {theirs}, and this is {mine}. Each rank needs its own state, unless only "
                "maps, batch and prefetch follow shard_for_rank and no element of the pass has failed"
            )


def _pipeline(root: Node) -> list[str]:
    return [text for node in walk(root) if (text := node.signature()) is not None]


def _codec(root: Node) -> StateCodec:
    return StateCodec([table for node in walk(root) for table in node.tables], root)
