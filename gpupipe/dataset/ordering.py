"""Operations that choose which elements come, and in what order."""

import copy
import itertools
import math
from collections.abc import Sequence
from typing import Self

from gpupipe.core.arguments import integer, weights
from gpupipe.core.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY
from gpupipe.core.random import Stream
from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.repeat import Repeat
from gpupipe.ops.select import Shard, Skip, Take
from gpupipe.ops.shuffle import Shuffle
from gpupipe.ops.split import Split
from gpupipe.plan.guards import check_cut, checked_shard


class Ordering(DatasetBase):
    def shuffle(
        self,
        buffer_size: int,
        seed: int | None = None,
        reshuffle_each_iteration: bool | None = True,
        name: str | None = None,
    ) -> Self:
        """Shuffle through a buffer. One that holds the whole dataset gives a uniform permutation."""
        size = integer("shuffle", "buffer_size", buffer_size)
        count = self.cardinality()
        # `shuffle(ds.cardinality())` and `shuffle(len(ds))` mean everything, also when that is unknown or 0.
        if not (size == UNKNOWN_CARDINALITY and count != INFINITE_CARDINALITY) and not size == count == 0:
            integer("shuffle", "buffer_size", size, minimum=1)
        each_pass = reshuffle_each_iteration is None or bool(reshuffle_each_iteration)
        return self._of(Shuffle(self.node, size, Stream("shuffle", seed, "order", each_pass), name=name))

    def repeat(self, count: int | None = None, name: str | None = None) -> Self:
        """The dataset `count` times, or without end for None or -1."""
        times = -1 if count is None else integer("repeat", "count", count, minimum=-1)
        return self._of(Repeat(self.node, None if times == -1 else times, name=name))

    def take(self, count: int, name: str | None = None) -> Self:
        """The first `count` elements, or all for -1."""
        count = integer("take", "count", count, minimum=-1)
        if count == -1:
            return self
        node = Take(self.node, count, name=name)
        check_cut(node)
        return self._of(node)

    def skip(self, count: int, name: str | None = None) -> Self:
        """All but the first `count` elements, or none for -1."""
        count = integer("skip", "count", count, minimum=-1)
        if count == -1:
            return self.take(0, name)
        node = Skip(self.node, count, name=name)
        check_cut(node)
        return self._of(node)

    def shard(self, num_shards: int, index: int, name: str | None = None) -> Self:
        """Every `num_shards`th element, from the `index`th on."""
        num_shards, index = checked_shard("shard", self.node, ("num_shards", "index"), num_shards, index)
        return self._of(Shard(self.node, num_shards, index, name=name))

    def split(self, fractions: Sequence[float], seed: int = 0) -> tuple[Self, ...]:
        """Random parts that share no element, and are the same on every pass and in every process.

        Each keeps the dataset's order. A shuffle just before the split goes on shuffling each part; any earlier one
        is held at one order.
        """
        shares = weights("split", "fractions", fractions)
        if not math.isclose(sum(shares), 1, abs_tol=1e-6):
            raise ValueError(f"split: the fractions must add up to 1, not {sum(shares):g}")
        seed = integer("split", "seed", seed)
        node = self.node
        if isinstance(node, Shuffle):
            parts = self._of(node.source).split(shares, seed)
            return tuple(self._of(node.replace(source=part.node, stream=copy.copy(node.stream))) for part in parts)
        edges = [0.0, *itertools.accumulate(shares[:-1]), 1.0]
        return tuple(self._of(Split(node, low, high, seed)) for low, high in itertools.pairwise(edges))
