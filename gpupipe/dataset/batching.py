"""Operations that make and unmake batches."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arguments import function, integer
from gpupipe.core.node import UNKNOWN_SPEC
from gpupipe.core.values import PlaceholderUsed
from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.batch import Batch, Rebatch
from gpupipe.ops.bucket import BucketBatch
from gpupipe.ops.group import GroupByKey
from gpupipe.ops.pack import Pack
from gpupipe.ops.padded_batch import PaddedBatch
from gpupipe.ops.ragged_batch import RaggedBatch
from gpupipe.ops.unbatch import Unbatch
from gpupipe.plan.specs import static_spec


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
        if any(lists := self._declared_lists()):
            fixed = tuple(not is_list for is_list in lists)
            return self._of(RaggedBatch(self.node, size, bool(drop_remainder), fixed=fixed, name=name))
        return self._of(Batch(self.node, size, bool(drop_remainder), name=name))

    def _declared_lists(self) -> list[bool]:
        try:
            return [getattr(leaf, "is_list", False) for leaf in nest.flatten(static_spec(self.node))[0]]
        except PlaceholderUsed:
            return []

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

    def ragged_batch(
        self, batch_size: int, drop_remainder: bool = False, row_splits_dtype: Any = np.int64, name: str | None = None
    ) -> Self:
        """Like `batch`, with a `Ragged` for each component whose length may vary."""
        size = integer("ragged_batch", "batch_size", batch_size, minimum=1)
        if (offsets_dtype := np.dtype(row_splits_dtype).name) not in ("int32", "int64"):
            raise ValueError(f"ragged_batch: row_splits_dtype must be int32 or int64, not {offsets_dtype}")
        spec = static_spec(self.node)
        leaves = None if spec is UNKNOWN_SPEC else nest.flatten(spec)[0]
        fixed = leaves and tuple(getattr(leaf, "is_static", True) for leaf in leaves)
        return self._checked(
            RaggedBatch(self.node, size, bool(drop_remainder), offsets_dtype, fixed or None, name=name)
        )

    def unbatch(self, name: str | None = None) -> Self:
        """Each row along the first axis of each element."""
        spec = static_spec(self.node)
        shapes = [] if spec is UNKNOWN_SPEC else [getattr(leaf, "shape", None) for leaf in nest.flatten(spec)[0]]
        rows_each = next((shape[0] for shape in shapes if shape and shape[0] is not None), None)
        return self._checked(Unbatch(self.node, rows_each, name=name))

    def rebatch(self, batch_size: int | Sequence[int], drop_remainder: bool = False, name: str | None = None) -> Self:
        """`unbatch`, then `batch`. Several sizes are used in turn."""
        sizes = tuple(integer("rebatch", "batch_size", size, minimum=1) for size in np.ravel(batch_size))
        if not sizes:
            raise ValueError("rebatch needs at least one batch_size")
        if len(set(sizes)) == 1:
            rows: Any = self.unbatch()
            leaves_none = rows.node.rows_each is not None and rows.node.rows_each % sizes[0] == 0
            return rows.batch(sizes[0], drop_remainder or leaves_none, name=name)
        return self._of(Rebatch(self.unbatch().node, max(sizes), bool(drop_remainder), sizes, name=name))

    def bucket_by_sequence_length(
        self,
        element_length_func: Callable[..., Any],
        bucket_boundaries: Sequence[int],
        bucket_batch_sizes: Sequence[int],
        padded_shapes: Any = None,
        padding_values: Any = None,
        pad_to_bucket_boundary: bool = False,
        no_padding: bool = False,
        drop_remainder: bool = False,
        name: str | None = None,
    ) -> Self:
        """Padded batches of elements of about one length."""
        operation = "bucket_by_sequence_length"
        boundaries = tuple(integer(operation, "each boundary", value) for value in bucket_boundaries)
        sizes = tuple(integer(operation, "each batch size", value, minimum=1) for value in bucket_batch_sizes)
        if len(sizes) != len(boundaries) + 1:
            raise ValueError(f"{operation}: {len(boundaries)} boundaries need {len(boundaries) + 1} bucket_batch_sizes")
        if list(boundaries) != sorted(boundaries):
            raise ValueError(f"{operation}: bucket_boundaries must increase, not {boundaries}")
        if pad_to_bucket_boundary and padded_shapes is None and (spec := static_spec(self.node)) is not UNKNOWN_SPEC:
            padded_shapes = nest.map_leaves(lambda leaf: None if leaf.shape is None else list(leaf.shape), spec)
        windows = GroupByKey(
            self.node, function(operation, "element_length_func", element_length_func), sizes, boundaries
        )
        flags = bool(pad_to_bucket_boundary), bool(no_padding), bool(drop_remainder)
        return self._checked(BucketBatch(windows, boundaries, sizes, padded_shapes, padding_values, *flags, name=name))

    def pack(
        self,
        length: int,
        overflow: Literal["split", "truncate", "error"] = "split",
        eos: int | None = None,
        pad: int = 0,
        name: str | None = None,
    ) -> Self:
        """Token sequences end to end, in rows of `length` with `tokens`, `segment_ids` and `positions`.

        "split" fills every row and carries the rest of a sequence into the next. The other two keep a sequence in
        one row, and cut or refuse one that is longer than a row.
        """
        if overflow not in ("split", "truncate", "error"):
            raise ValueError(f'pack: overflow must be "split", "truncate" or "error", not {overflow!r}')
        eos = None if eos is None else integer("pack", "eos", eos)
        length, pad = integer("pack", "length", length, minimum=1), integer("pack", "pad", pad)
        return self._checked(Pack(self.node, length, overflow, eos, pad, name=name))
