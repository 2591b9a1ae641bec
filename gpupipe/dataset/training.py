"""Feeding training loops, on one rank or many."""

from typing import TYPE_CHECKING, Self

from gpupipe.dataset.base import DatasetBase
from gpupipe.iteration.launcher import detect_rank
from gpupipe.ops.rank_shard import REMAINDERS, PlainRankShard, RankShard
from gpupipe.plan.guards import checked_shard

if TYPE_CHECKING:
    from gpupipe.interop.loader import Loader


class Training(DatasetBase):
    def as_torch(self) -> "Loader":
        """A loader of PyTorch tensors on the pipeline's device, with epochs and a state."""
        from gpupipe.interop.loader import Loader
        from gpupipe.interop.to_torch import TorchConverter

        return Loader(self.node, TorchConverter())

    def as_jax(self) -> "Loader":
        """A loader of JAX arrays on the pipeline's device, with epochs and a state."""
        from gpupipe.interop.loader import Loader
        from gpupipe.interop.to_jax import JaxConverter

        return Loader(self.node, JaxConverter())

    def shard_for_rank(
        self, rank: int | None = None, world_size: int | None = None, remainder: str = "drop", name: str | None = None
    ) -> Self:
        """This rank's share: every `world_size`th element. By default the launcher says which rank this is.

        Of a last round too short for all ranks, "drop" yields nothing and "uneven" what there is. "pad" fills
        it up, and yields `(element, valid)` throughout.
        """
        if remainder not in REMAINDERS:
            raise ValueError(f"shard_for_rank: remainder must be 'drop', 'pad' or 'uneven', not {remainder!r}")
        detected = rank is None and world_size is None
        if rank is None or world_size is None:
            found_rank, found_size = detect_rank()
            if rank is None and world_size not in (None, 1) and found_size == 1:
                raise ValueError(f"shard_for_rank: no launcher says which of {world_size} ranks this is; pass rank")
            rank = found_rank if rank is None else rank
            world_size = found_size if world_size is None else world_size
        world_size, rank = checked_shard("shard_for_rank", self.node, ("world_size", "rank"), world_size, rank)
        kind = RankShard if remainder == "pad" else PlainRankShard
        return self._of(kind(self.node, world_size, rank, remainder, detected, name=name))
