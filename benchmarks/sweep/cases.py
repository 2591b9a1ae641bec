"""The table of cases: for each source and operation, gpupipe's pipeline and its peers' best idioms.

A case is named after what it times. Pipelines end in batches. `b` is the contender's bench, from `benches.py`.
"""

import io
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from benchmarks.sweep import idioms
from benchmarks.sweep.inputs import CLASSES
from benchmarks.sweep.interfaces import INTERFACES
from benchmarks.sweep.shapes import (
    EXTREMES,
    GRID,
    GRID_LIMIT,
    GROUP,
    IMAGES,
    INTEGERS,
    LONG,
    MEDIUM,
    NUMBERS,
    SHORT,
    Limit,
    Point,
)

Build = Callable[[Any], Any]
# A contender's name is its library's, and after a comma, its idiom's.
TF, TF_BATCHES, TORCH = "tf.data", "tf.data, whole batches", "torch"


class Case(NamedTuple):
    ours: Build
    peers: dict[str, Build]
    limit: Limit = MEDIUM
    points: tuple[Point, ...] = EXTREMES
    # What must agree: the "bytes" in order, their "sum", or the "shapes" alone where random draws decide the rest.
    check: str = "bytes"
    tolerance: float = 0.0
    interfaces: tuple[str, ...] = INTERFACES


def _alike(build: Build, peers: dict[str, Build] | None = None, *more: Any, **options: Any) -> Case:
    """tf.data runs the same code as gpupipe, beside any other `peers`."""
    return Case(build, {TF: build, **(peers or {})}, *more, **options)


def _batched(elements: Build) -> Build:
    return lambda b: elements(b).batch(b.batch)


def _fetching(fetch: Callable[[Any, Any], Any], ids: Build = lambda b: None) -> dict[str, Build]:
    """Peers that make each batch at once from its ids."""
    return dict.fromkeys((TF_BATCHES, TORCH), lambda b: b.fetched(lambda batch: fetch(b, batch), ids(b)))


def _picking(ids: Build = lambda b: None) -> dict[str, Build]:
    """Peers that gather the rows `ids(b)`, a batch at a time."""
    return _fetching(lambda b, batch: b.take(batch), ids)


def _applying(function: Callable[[Any, Any], Any], ids: Build = lambda b: None) -> Build:
    """A peer that calls `function` on whole batches of rows."""
    return lambda b: b.fetched(lambda batch: function(b, b.take(batch)), ids(b))


def _selection(elements: Build, ids: Callable[[np.ndarray], np.ndarray] = lambda ids: ids, **options: Any) -> Case:
    """`elements` gives the rows that `ids` picks from the ids of all. The peers have worked those out beforehand."""
    return Case(_batched(elements), _picking(lambda b: ids(np.arange(b.count)).copy()), LONG, **options)


def _stored(store: Callable[[Any, Any], Any]) -> Case:
    peers = {TF_BATCHES: lambda b: idioms.filled(store(b, b.rows.batch(b.batch)))}
    return _alike(lambda b: idioms.filled(store(b, b.rows).batch(b.batch)), peers, SHORT)


def _result(compute: Build, limit: Limit) -> Case:
    """One value, which no loader delivers."""
    return _alike(lambda b: lambda: [np.atleast_1d(compute(b))], None, limit, interfaces=("plain",))


def _records(reader: str, arguments: Build) -> Case:
    return _alike(_batched(lambda b: getattr(b.readers, reader)(*arguments(b), buffer_size=1 << 20)))


def _image(step: Build, peers: dict[str, Build], limit: Limit = MEDIUM, **options: Any) -> Case:
    return Case(lambda b: b.rows.batch(b.batch).map(step(b)), peers, limit, IMAGES, **options)


def _shuffled(b: Any) -> Any:
    return b.rows.shuffle(b.count, seed=0)


def _scaled(x: Any) -> Any:
    return x.astype(np.float32) * 0.5 + 1


def _scaling(ids: Build = lambda b: None) -> dict[str, Build]:
    return {
        TF_BATCHES: _applying(lambda b, x: b.lib.cast(x, "float32") * 0.5 + 1, ids),
        TORCH: _applying(lambda b, x: x.float().mul_(0.5).add_(1), ids),
    }


def _grouped(b: Any) -> Any:
    size = b.batch
    return b.labelled.group_by_window(lambda x, y: y, lambda key, window: window.batch(size), size)


_SOURCES = {
    "range": Case(_batched(lambda b: b.ids), _fetching(lambda b, ids: ids + 0), LONG, NUMBERS),
    "counter": Case(
        _batched(lambda b: b.Dataset.counter(7, 3).take(b.count)), _fetching(lambda b, ids: ids * 3 + 7), LONG, NUMBERS
    ),
    "random": Case(
        _batched(lambda b: b.Dataset.random(0).take(b.count)),
        {
            TF_BATCHES: lambda b: b.fetched(lambda ids: b.lib.random.uniform(b.lib.shape(ids), 0, 1 << 32, "int64")),
            TORCH: lambda b: b.fetched(lambda ids: b.lib.randint(1 << 32, ids.shape)),
        },
        LONG,
        NUMBERS,
        "shapes",
    ),
    "from_tensors": _selection(lambda b: b.Dataset.from_tensors(b.array[0]).repeat(b.count), np.zeros_like),
    "from_tensor_slices + batch": _alike(_batched(lambda b: b.rows), _picking(), Limit(1 << 18)),
    "from_list": Case(_batched(lambda b: b.Dataset.from_list(list(b.array))), _picking(), Limit(1 << 16)),
    "from_generator": Case(_batched(idioms.generated), {TORCH: lambda b: b.collated(b.array.__iter__)}),
    "from_source": Case(
        _batched(lambda b: b.Dataset.from_source(idioms.Indexable(b.array))),
        {TORCH: lambda b: b.collated(idioms.Indexable(b.array))},
    ),
    "list_files + read_file": Case(
        _batched(lambda b: idioms.file_names(b).map(b.lib.read_file)),
        {TF: _batched(lambda b: idioms.file_names(b).map(b.lib.io.read_file, -1))},
        SHORT,
    ),
    "load": _stored(idioms.loaded),
    "TFRecordDataset": _records("TFRecordDataset", lambda b: [b.inputs.examples]),
    "parse_example": Case(idioms.parsed, {TF: idioms.tf_parsed}),
    "TextLineDataset": _records("TextLineDataset", lambda b: [b.inputs.lines]),
    "FixedLengthRecordDataset": _records("FixedLengthRecordDataset", lambda b: [b.inputs.records, b.row.nbytes]),
    "from_parquet": Case(
        _batched(lambda b: b.Dataset.from_parquet(b.inputs.parquet)),
        {"PyArrow": idioms.arrow_streamed, "PyArrow, whole file": idioms.arrow_whole},
        Limit(1 << 17, 12 << 20),
    ),
    "from_image_folder": Case(
        _batched(lambda b: b.Dataset.from_image_folder(b.inputs.image_folder)),
        {TF: idioms.tf_image_folder},
        SHORT,
        IMAGES,
    ),
}

_FUNCTIONS = {
    "map": Case(_batched(lambda b: b.rows.map(_scaled)), _scaling(), LONG),
    "map (not lifted)": Case(
        _batched(lambda b: b.rows.map(idioms.unliftable())),
        {TORCH: lambda b: b.collated(lambda: map(idioms.unliftable(), b.array))},
        SHORT,
    ),
    "random_map": Case(
        _batched(lambda b: b.rows.random_map(idioms.jitter, 0)), {TORCH: idioms.torch_jittered}, SHORT, check="shapes"
    ),
    "vectorized": Case(
        _batched(lambda b: b.rows.map(b.lib.vectorized(lambda x: x + x))),
        {TF_BATCHES: _applying(lambda b, x: x + x), TORCH: _applying(lambda b, x: x.add_(x))},
        LONG,
    ),
    "filter": Case(idioms.filtered, {TF_BATCHES: idioms.tf_filtered, TORCH: idioms.torch_filtered}, LONG),
    "take_while": _alike(idioms.taken_while, None, SHORT),
    "scan": _alike(_batched(lambda b: b.rows.scan(b.array[0], lambda last, x: (x, x + last))), None, SHORT),
    "unique": _alike(_batched(lambda b: b.slices(idioms.spread_keys(b, repeats=2)).unique()), points=NUMBERS),
    "rejection_resample": _alike(idioms.resampled, None, Limit(1000, 12 << 20), check="shapes"),
    "LookupTable": Case(
        lambda b: idioms.looked_up(b, idioms.spread_keys(b)),
        {TF_BATCHES: lambda b: idioms.tf_looked_up(b, idioms.spread_keys(b))},
        Limit(1 << 18),
        NUMBERS,
    ),
    "LookupTable (text)": Case(
        lambda b: idioms.looked_up(b, b.inputs.words), {TF_BATCHES: lambda b: idioms.tf_looked_up(b, b.inputs.words)}
    ),
    "hash_bucket": Case(
        _batched(lambda b: b.slices(b.inputs.words).map(b.lib.hash_bucket(1009))),
        {TF_BATCHES: idioms.tf_hashed},
        check="shapes",
    ),
    "reduce": _result(lambda b: b.rows.reduce(b.array[0], lambda total, x: total + x), SHORT),
    "get_single_element": _result(lambda b: b.rows.batch(b.count).get_single_element(), MEDIUM),
}

_ORDER = {
    "shuffle": Case(_batched(_shuffled), _picking(lambda b: b.permutation()), GRID_LIMIT, GRID, "sum"),
    "shuffle + map": Case(
        _batched(lambda b: _shuffled(b).map(_scaled)), _scaling(lambda b: b.permutation()), GRID_LIMIT, GRID, "sum"
    ),
    "shuffle (buffer)": _alike(
        _batched(lambda b: b.rows.shuffle(b.count // 7 + 1, 0)),
        {TF_BATCHES: lambda b: b.fetched(b.take, b.ids.shuffle(b.count // 7 + 1, 0).batch(b.batch))},
        check="sum",
    ),
    "repeat": _selection(lambda b: b.rows.take(b.count // 3).repeat(3), lambda ids: ids % (len(ids) // 3)),
    "take": _selection(lambda b: b.rows.take(b.count - 1), lambda ids: ids[:-1]),
    "skip": _selection(lambda b: b.rows.skip(3), lambda ids: ids[3:]),
    "shard": _selection(lambda b: b.rows.shard(2, 1), lambda ids: ids[1::2]),
    "shard_for_rank": _selection(lambda b: b.rows.shard_for_rank(1, 2), lambda ids: ids[1::2]),
    "split": _selection(
        lambda b: b.rows.split([5 / 6, 1 / 6])[0],
        lambda ids: np.sort(np.random.default_rng(0).permutation(ids)[: len(ids) * 5 // 6]),
        check="shapes",
    ),
    "enumerate": Case(_batched(lambda b: b.rows.enumerate()), _fetching(lambda b, ids: (ids, b.take(ids))), LONG),
    "ignore_errors": _alike(_batched(lambda b: b.rows.ignore_errors())),
    "assert_cardinality": _selection(lambda b: b.rows.assert_cardinality(b.count)),
}

_BATCHES = {
    "padded_batch": _alike(
        lambda b: b.sequences.padded_batch(b.batch), {TF_BATCHES: idioms.tf_padded, TORCH: idioms.torch_padded}, SHORT
    ),
    "ragged_batch": Case(lambda b: b.sequences.ragged_batch(b.batch), {TF_BATCHES: idioms.tf_ragged}),
    "unbatch": _alike(_batched(lambda b: b.groups.unbatch()), {TF_BATCHES: lambda b: b.groups.rebatch(b.batch)}),
    "rebatch": _alike(lambda b: b.groups.rebatch(b.batch)),
    "bucket_by_sequence_length": _alike(idioms.bucketed, None, SHORT),
    "pack": Case(
        _batched(lambda b: b.sequences.pack(idioms.packed_length(b))),
        {TF_BATCHES: idioms.tf_packed},
        Limit(40_000, 4 << 20),
        INTEGERS,
    ),
}

_SEVERAL = {
    "zip": Case(_batched(lambda b: b.Dataset.zip(b.rows, b.ids)), _fetching(lambda b, ids: (b.take(ids), ids)), LONG),
    "concatenate": _selection(
        lambda b: b.rows.take(b.count // 2).concatenate(b.rows.take(b.count // 2)), lambda ids: ids % (len(ids) // 2)
    ),
    "sample_from_datasets": _alike(
        _batched(lambda b: b.Dataset.sample_from_datasets([b.rows.take(b.count // 2)] * 2, [0.4, 0.6], 0)),
        None,
        SHORT,
        check="sum",
    ),
    "choose_from_datasets": _alike(
        _batched(lambda b: b.Dataset.choose_from_datasets([b.rows] * CLASSES, b.slices(b.inputs.labels)))
    ),
    "flat_map": _alike(_batched(lambda b: b.groups.flat_map(b.Dataset.from_tensor_slices)), None, SHORT),
    "interleave": _alike(
        _batched(lambda b: b.groups.interleave(b.Dataset.from_tensor_slices, 4)),
        {"tf.data, parallel": _batched(lambda b: b.groups.interleave(b.Dataset.from_tensor_slices, 4, 1, -1))},
        SHORT,
    ),
    "window": _alike(
        _batched(lambda b: b.rows.window(GROUP, GROUP // 2, 1, True).flat_map(lambda window: window.batch(GROUP))),
        None,
        SHORT,
    ),
    "group_by_window": _alike(_grouped),
}

_BUFFERS = {
    "prefetch": Case(lambda b: b.rows.batch(b.batch).prefetch(-1), _picking(), LONG),
    "to_device": _selection(lambda b: b.rows.to_device("cpu")),
    "prefetch_to_device": Case(lambda b: b.rows.batch(b.batch).prefetch_to_device("cpu"), _picking(), LONG),
    "progress": Case(lambda b: b.rows.batch(b.batch).progress(file=io.StringIO()), {TF_BATCHES: idioms.tf_progress}),
    "cache": _alike(lambda b: idioms.filled(b.rows.map(lambda x: x + 1).cache().batch(b.batch))),
    "cache (file)": _stored(lambda b, dataset: dataset.cache(b.new_path())),
    "snapshot": _stored(lambda b, dataset: dataset.snapshot(b.new_path(), None, shard_func=lambda x: np.int64(0))),
}

_IMAGES = {
    "image.decode": Case(
        _batched(lambda b: b.slices(b.inputs.jpegs).map(b.lib.image.decode())),
        {TF: _batched(lambda b: b.slices(b.inputs.jpegs).map(lambda data: b.lib.io.decode_jpeg(data, 3), -1))},
        SHORT,
        IMAGES,
        "sum",
        0.03,
    ),
    "image.center_crop": _image(
        lambda b: b.lib.image.center_crop(idioms.smaller(b)),
        {
            TF_BATCHES: _applying(idioms.middle),
            TORCH: lambda b: b.fetched(lambda ids: idioms.middle(b, b.tensor).index_select(0, ids)),
        },
    ),
    "image.random_crop": _image(
        lambda b: b.lib.image.random_crop(b.row.shape[:2], idioms.PADDING),
        {TF: idioms.tf_random_crop, TORCH: idioms.torch_random_crop},
        SHORT,
        check="shapes",
    ),
    "image.random_flip": _image(
        lambda b: b.lib.image.random_flip(),
        {
            TF_BATCHES: _applying(lambda b, x: b.lib.image.random_flip_left_right(x)),
            TORCH: _applying(idioms.torch_flip),
        },
        SHORT,
        check="shapes",
    ),
    "image.resize": _image(
        lambda b: b.lib.image.resize(idioms.smaller(b)),
        {TORCH: _applying(idioms.torch_resize)},
        SHORT,
        check="sum",
        tolerance=0.01,
    ),
    "image.random_resized_crop": _image(
        lambda b: b.lib.image.random_resized_crop(idioms.smaller(b)),
        {TF_BATCHES: _applying(idioms.tf_resized_crop)},
        SHORT,
        check="shapes",
    ),
    "image.normalize": _image(
        lambda b: b.lib.image.normalize(idioms.MEAN, idioms.STD),
        {TF_BATCHES: _applying(idioms.tf_normalize), TORCH: idioms.torch_normalized},
        check="sum",
        tolerance=1e-5,
    ),
    "image.channels_first": _image(
        lambda b: b.lib.image.channels_first(),
        {
            TF_BATCHES: _applying(lambda b, x: b.lib.transpose(x, (0, 3, 1, 2))),
            TORCH: _applying(lambda b, x: x.permute(0, 3, 1, 2).contiguous()),
        },
    ),
}

CASES = _SOURCES | _FUNCTIONS | _ORDER | _BATCHES | _SEVERAL | _BUFFERS | _IMAGES
