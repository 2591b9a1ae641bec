"""Operations that make and unmake batches."""

from typing import Any, Self

from gpupipe.core.arguments import integer
from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.batch import Batch
from gpupipe.ops.padded_batch import PaddedBatch


class Batching(DatasetBase):
    def batch(
        self,
        batch_size: int,
        drop_remainder: bool = False,
        num_parallel_calls: int | None = None,
        deterministic: bool | None = None,
        name: str | None = None,
    ) -> Self:
        """Stack every `batch_size` elements along a new first axis."""
        size = integer("batch", "batch_size", batch_size, minimum=1)
        return self._of(Batch(self.node, size, bool(drop_remainder), name=name))

    def padded_batch(
        self,
        batch_size: int,
        padded_shapes: Any = None,
        padding_values: Any = None,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Self:
        """Like `batch`, padding each axis to its size in `padded_shapes` or else to the batch's longest."""
        size = integer("padded_batch", "batch_size", batch_size, minimum=1)
        return self._of(PaddedBatch(self.node, size, bool(drop_remainder), padded_shapes, padding_values, name=name))
