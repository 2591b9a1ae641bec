"""The pipelines of `python -m benchmarks.operations`.

Each is written once, as a function of a `Bench`, and ends in batches, so that tf.data does not pay for a Python
`next` on each element. Where tf.data has a faster idiom for the same result, it runs that too.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

CLASSES = 4
# Rows in each dataset that a function builds, and in each window.
GROUP = 16


class Bench:
    """One library, and seeded inputs in the form that it reads fastest."""

    def __init__(self, is_tf: bool, width: int, count: int, batch: int) -> None:
        self.count, self.batch, self.is_tf = count, batch, is_tf
        rng = np.random.default_rng(0)
        # Small whole numbers, so that sums are exact in any order.
        self.array = rng.integers(0, 100, (count, width), np.uint8).astype(np.float32)
        self.lengths = rng.integers(1, width + 1, count)
        self.boundaries = [width * quarter // 4 + 1 for quarter in (1, 2, 3)]
        if is_tf:
            import tensorflow as tf

            self.root, self.Dataset, self.tensor = tf, tf.data.Dataset, tf.constant(self.array)
        else:
            import gpupipe as gp

            self.root, self.Dataset, self.tensor = gp, gp.Dataset, self.array
        self.labels = rng.integers(0, CLASSES, count)

    @property
    def rows(self) -> Any:
        return self.Dataset.from_tensor_slices(self.tensor)

    @property
    def labelled(self) -> Any:
        return self.Dataset.from_tensor_slices((self.tensor, self.labels))

    @property
    def groups(self) -> Any:
        shape = (-1, GROUP, self.array.shape[1])
        return self.Dataset.from_tensor_slices((self.root if self.is_tf else np).reshape(self.tensor, shape))

    @cached_property
    def ragged(self) -> Any:
        offsets = np.concatenate([[0], np.cumsum(self.lengths)])
        values = self.array.ravel()[: offsets[-1]]
        return (self.root.RaggedTensor.from_row_splits if self.is_tf else self.root.Ragged)(values, offsets)

    @property
    def sequences(self) -> Any:
        rows = self.Dataset.from_tensor_slices(self.ragged)
        # tf.data pads and buckets only plain tensors.
        return rows.map(lambda row: row) if self.is_tf else rows

    @property
    def length(self) -> Callable[[Any], Any]:
        return (lambda row: self.root.shape(row)[0]) if self.is_tf else (lambda row: len(row))

    def gathered(self, ids: Any, source: Any = None) -> Any:
        """tf.data's fastest way to pick rows: work on ids, and gather a batch at a time."""
        source = self.tensor if source is None else source
        return ids.batch(self.batch).map(lambda batch: self.root.gather(source, batch))

    @property
    def ids(self) -> Any:
        return self.Dataset.range(self.count)

    def generated(self) -> Any:
        spec = self.root.TensorSpec(self.array.shape[1:], "float32")
        return self.Dataset.from_generator(lambda: iter(self.array), output_signature=spec)

    def counted(self) -> Any:
        if self.is_tf:
            return self.rows.apply(self.root.data.experimental.assert_cardinality(self.count))
        return self.rows.assert_cardinality(self.count)


class Case(NamedTuple):
    build: Callable[[Bench], Any]
    tf_idiom: Callable[[Bench], Any] | None = None
    # What must agree: the "bytes" in order, their "sum", or the "count" alone where the draws decide the rest.
    check: str = "bytes"
    # The share of the usual dataset size, for operations on which tf.data would take too long.
    share: float = 1.0
    small_only: bool = False


def _then_batch(step: Callable[[Bench], Any], **options: Any) -> Case:
    return Case(lambda b: step(b).batch(b.batch), **options)


def _selection(step: Callable[[Any, Bench], Any], **options: Any) -> Case:
    return _then_batch(lambda b: step(b.rows, b), tf_idiom=lambda b: b.gathered(step(b.ids, b)), **options)


def _grouped(labelled: Any, size: int) -> Any:
    return labelled.group_by_window(lambda x, y: y, lambda key, window: window.batch(size), size)


CASES = {
    "range": _then_batch(lambda b: b.ids, small_only=True),
    "batch": _selection(lambda ds, b: ds),
    "from_generator": _then_batch(Bench.generated, share=0.1),
    "map": _then_batch(
        lambda b: b.rows.map(lambda x: x * 2 + 1), tf_idiom=lambda b: b.gathered(b.ids).map(lambda x: x * 2 + 1, -1)
    ),
    "filter": _then_batch(
        lambda b: b.rows.filter(lambda x: x[0] < 50),
        tf_idiom=lambda b: b.gathered(b.ids).map(lambda x: x[x[:, 0] < 50], -1).rebatch(b.batch),
    ),
    "take_while": _then_batch(lambda b: b.rows.take_while(lambda x: x[0] >= 0)),
    "shuffle (full)": _selection(lambda ds, b: ds.shuffle(b.count, 0), check="sum"),
    "shuffle (buffer)": _selection(lambda ds, b: ds.shuffle(256, 0), check="sum"),
    "repeat": _selection(lambda ds, b: ds.take(b.count // 4).repeat(4)),
    "take": _selection(lambda ds, b: ds.take(b.count - 1)),
    "skip": _selection(lambda ds, b: ds.skip(b.count // 2)),
    "shard": _selection(lambda ds, b: ds.shard(2, 1)),
    "concatenate": _selection(lambda ds, b: ds.take(b.count // 2).concatenate(ds.take(b.count // 2))),
    "zip": _then_batch(
        lambda b: b.Dataset.zip(b.rows, b.ids),
        tf_idiom=lambda b: b.Dataset.zip(b.gathered(b.ids), b.ids.batch(b.batch)),
    ),
    "enumerate": _then_batch(lambda b: b.rows.enumerate()),
    "prefetch": Case(lambda b: b.rows.batch(b.batch).prefetch(-1), lambda b: b.gathered(b.ids).prefetch(-1)),
    "cache": _then_batch(lambda b: b.rows.map(lambda x: x + 1).cache()),
    "ignore_errors": _then_batch(lambda b: b.rows.ignore_errors()),
    "assert_cardinality": _then_batch(Bench.counted),
    "unique": _then_batch(lambda b: b.Dataset.from_tensor_slices(np.arange(b.count) // 2).unique(), small_only=True),
    "scan": _then_batch(lambda b: b.rows.scan(b.array[0], lambda last, x: (x, x - last))),
    "reduce": Case(lambda b: lambda: [b.rows.reduce(b.array[0], lambda total, x: total + x)]),
    "unbatch": _then_batch(lambda b: b.groups.unbatch(), tf_idiom=lambda b: b.groups.rebatch(b.batch)),
    "rebatch": Case(lambda b: b.groups.rebatch(b.batch + 1)),
    "padded_batch": Case(
        lambda b: b.sequences.padded_batch(b.batch),
        lambda b: b.gathered(b.ids, b.ragged).map(lambda rows: rows.to_tensor()),
        share=0.3,
    ),
    "ragged_batch": Case(lambda b: b.sequences.ragged_batch(b.batch), lambda b: b.gathered(b.ids, b.ragged), share=0.3),
    "bucket_by_sequence_length": Case(
        lambda b: b.sequences.bucket_by_sequence_length(b.length, b.boundaries, [b.batch] * 4), share=0.3
    ),
    "flat_map": _then_batch(lambda b: b.groups.flat_map(b.Dataset.from_tensor_slices)),
    "interleave": _then_batch(
        lambda b: b.groups.interleave(b.Dataset.from_tensor_slices, 4),
        tf_idiom=lambda b: b.groups.interleave(b.Dataset.from_tensor_slices, 4, 1, -1).batch(b.batch),
    ),
    "window": Case(lambda b: b.rows.window(GROUP, GROUP // 2, 1, True).flat_map(lambda w: w.batch(GROUP)).batch(GROUP)),
    "group_by_window": Case(lambda b: _grouped(b.labelled, b.batch)),
    "choose_from_datasets": _then_batch(
        lambda b: b.Dataset.choose_from_datasets([b.rows] * CLASSES, b.Dataset.from_tensor_slices(b.labels))
    ),
    "sample_from_datasets": _then_batch(
        lambda b: b.Dataset.sample_from_datasets([b.rows.take(b.count // 2)] * 2, [0.4, 0.6], 0), check="sum"
    ),
    "rejection_resample": _then_batch(
        lambda b: (
            b.labelled.repeat()
            .rejection_resample(lambda x, y: y, [0.1, 0.2, 0.3, 0.4], [1 / CLASSES] * CLASSES, 0)
            .take(b.count)
        ),
        check="count",
        share=0.1,
    ),
}
