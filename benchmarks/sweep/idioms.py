"""The pipelines that are too long for the table in `cases.py`. Each takes a bench from `benches.py`."""

import io
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import StartPass
from benchmarks.sweep.inputs import CLASSES

PADDING = 2
MEAN, STD = np.array([11, 13, 17], np.float32), np.array([59, 61, 67], np.float32)


def copy(b: Any) -> StartPass:
    """The input's bytes, in order, on one core, into one buffer."""
    buffer = np.empty_like(b.array[: b.batch])

    def start_pass() -> Iterator:
        for start in range(0, b.count, b.batch):
            part = b.array[start : start + b.batch]
            buffer[: len(part)] = part
            yield buffer[: len(part)]

    return start_pass


# Sources


class Indexable:
    def __init__(self, array: np.ndarray) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    def __getitem__(self, index: int) -> Any:
        return self.array[index]


def generated(b: Any) -> Any:
    return b.Dataset.from_generator(b.array.__iter__, output_signature=b.lib.TensorSpec(b.row.shape, b.row.dtype))


def loaded(b: Any, dataset: Any) -> Any:
    dataset.save(path := b.new_path())
    return b.Dataset.load(path)


def filled(dataset: Any) -> Any:
    """Passes over a cache are checked and timed once it is full."""
    deque(dataset, maxlen=0)
    return dataset


def file_names(b: Any) -> Any:
    return b.Dataset.list_files(f"{b.inputs.files}/*", shuffle=False)


def parsed(b: Any) -> Any:
    shape, dtype = b.inputs.feature
    x = b.lib.FixedLenFeature(shape, bytes if dtype == "bytes" else dtype)
    parse = b.lib.parse_example({"x": x, "label": b.lib.FixedLenFeature([], "int64")})
    return b.lib.TFRecordDataset(b.inputs.examples).batch(b.batch).map(parse)


def tf_parsed(b: Any) -> Any:
    (shape, dtype), feature = b.inputs.feature, b.lib.io.FixedLenFeature
    features = {"x": feature(shape, "string" if dtype == "bytes" else dtype), "label": feature([], "int64")}
    records = b.readers.TFRecordDataset(b.inputs.examples, buffer_size=1 << 20).batch(b.batch)
    return records.map(lambda batch: b.lib.io.parse_example(batch, features), -1)


def _arrow_rows(b: Any, column: Any) -> np.ndarray:
    return column.flatten().to_numpy().reshape(-1, b.row.size)


def arrow_streamed(b: Any) -> StartPass:
    path = b.inputs.parquet
    return lambda: ({"x": _arrow_rows(b, each["x"])} for each in b.lib.ParquetFile(path).iter_batches(b.batch))


def arrow_whole(b: Any) -> StartPass:
    path = b.inputs.parquet

    def start_pass() -> Iterator:
        rows = _arrow_rows(b, b.lib.ParquetFile(path).read()["x"].combine_chunks())
        return ({"x": rows[start : start + b.batch]} for start in range(0, len(rows), b.batch))

    return start_pass


def tf_image_folder(b: Any) -> Any:
    paths = sorted(Path(b.inputs.image_folder).glob("*/*"))
    listed = b.slices((list(map(str, paths)), np.array([int(path.parent.name) for path in paths])))
    return listed.map(lambda path, label: {"image": b.lib.io.read_file(path), "label": label}, -1).batch(b.batch)


# Functions


def unliftable() -> Callable[[Any], Any]:
    calls = itertools.count()

    def function(x: Any) -> Any:
        next(calls)
        return x + 1

    return function


def jitter(x: Any, random: np.random.Generator) -> Any:
    return x + 1 if random.random() < 0.5 else x - 1


def torch_jittered(b: Any) -> Iterable:
    """One generator serves every element, so the draws cannot be resumed."""
    random = np.random.default_rng(0)
    return b.collated(lambda: map(jitter, b.array, itertools.repeat(random)))


def _starts_below(b: Any, limit: int, batched: bool = False) -> Callable[[Any], Any]:
    """A predicate on the first value of a row, or of each row."""
    index = (slice(None),) * batched + (0,) * len(b.row.shape)
    return (lambda x: x[index] < limit) if b.row.shape else (lambda x: x < limit)


def filtered(b: Any) -> Any:
    return b.rows.filter(_starts_below(b, 50)).batch(b.batch)


def tf_filtered(b: Any) -> Any:
    wanted = _starts_below(b, 50, batched=True)
    return b.fetched(lambda ids: (rows := b.take(ids))[wanted(rows)]).rebatch(b.batch)


def torch_filtered(b: Any) -> Iterable:
    return b.fetched(b.take, lambda: _starts_below(b, 50, batched=True)(b.tensor).nonzero()[:, 0])


def taken_while(b: Any) -> Any:
    return b.rows.take_while(_starts_below(b, 100)).batch(b.batch)


def resampled(b: Any) -> Any:
    endless = b.labelled.repeat().rejection_resample(lambda x, y: y, [0.1, 0.2, 0.3, 0.4], [1 / CLASSES] * CLASSES, 0)
    return endless.take(b.count).batch(b.batch)


def _entries(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every other key is in the table."""
    return keys[::2], np.arange(len(keys[::2]))


def looked_up(b: Any, keys: np.ndarray) -> Any:
    table = b.lib.LookupTable(-1)
    table.insert(*_entries(keys))
    return b.slices(keys).map(table.lookup).batch(b.batch)


def tf_looked_up(b: Any, keys: np.ndarray) -> Any:
    table = b.lib.lookup.StaticHashTable(b.lib.lookup.KeyValueTensorInitializer(*_entries(keys)), -1)
    return b.Dataset.from_tensors(keys).rebatch(b.batch).map(lambda batch: table.lookup(batch), -1)


def spread_keys(b: Any, repeats: int = 1) -> np.ndarray:
    return np.random.default_rng(0).permutation(b.count) // repeats * 7919


def tf_hashed(b: Any) -> Any:
    words = b.Dataset.from_tensors(b.inputs.words).rebatch(b.batch)
    return words.map(lambda batch: b.lib.strings.to_hash_bucket_fast(batch, 1009), -1)


def tf_progress(b: Any) -> StartPass:
    from tqdm import tqdm

    batches = b.fetched(b.take)
    return lambda: iter(tqdm(batches.as_numpy_iterator(), file=io.StringIO()))


# Sequences


def bucketed(b: Any) -> Any:
    boundaries = sorted({b.row.size * half // 2 + 2 for half in (1, 2, 3)})
    return b.sequences.bucket_by_sequence_length(b.length(), boundaries, [b.batch] * (len(boundaries) + 1))


def tf_ragged(b: Any) -> Any:
    ragged = b.ragged
    return b.fetched(lambda ids: ((rows := b.take(ids, ragged)).values, rows.row_splits))


def tf_padded(b: Any) -> Any:
    ragged = b.ragged
    return b.fetched(lambda ids: b.take(ids, ragged).to_tensor())


def torch_padded(b: Any) -> Iterable:
    rows, pad = b.lib.from_numpy(b.inputs.ragged[0]).split(b.inputs.lengths.tolist()), b.lib.nn.utils.rnn.pad_sequence
    return b.fetched(lambda ids: pad([rows[index] for index in ids.tolist()], batch_first=True))


def packed_length(b: Any) -> int:
    return b.row.size + 2


def tf_packed(b: Any) -> Any:
    """Tokens and their positions as two streams, cut into whole batches."""
    tf, length = b.lib, packed_length(b)

    def streams(rows: Any) -> Any:
        return rows.values, tf.ragged.range(tf.cast(rows.row_lengths(), tf.int32)).values

    def pack(tokens: Any, positions: Any) -> Any:
        padding = [[0, -tf.size(tokens) % length]]
        tokens = tf.reshape(tf.pad(tokens, padding), (-1, length))
        positions = tf.reshape(tf.pad(positions, padding, constant_values=-1), (-1, length))
        positions = tf.minimum(positions, tf.range(length))
        segments = tf.where(positions < 0, 0, tf.cumsum(tf.cast(positions == 0, tf.int32), 1))
        return {"tokens": tokens, "segment_ids": segments, "positions": tf.maximum(positions, 0)}

    return b.Dataset.from_tensors(b.ragged).map(streams).rebatch(length * b.batch).map(pack, -1)


# Images


def smaller(b: Any) -> tuple[int, int]:
    return b.row.shape[0] * 5 // 7, b.row.shape[1] * 5 // 7


def middle(b: Any, images: Any) -> Any:
    height, width = smaller(b)
    top, left = (b.row.shape[0] - height) // 2, (b.row.shape[1] - width) // 2
    return images[:, top : top + height, left : left + width]


def tf_random_crop(b: Any) -> Any:
    padded = np.pad(b.array, ((0, 0), (PADDING, PADDING), (PADDING, PADDING), (0, 0)))
    return b.slices(padded).map(lambda image: b.lib.image.random_crop(image, b.row.shape), -1).batch(b.batch)


def torch_random_crop(b: Any) -> Iterable:
    """The images are padded once; a batch is one gather from a view of all their windows."""
    padded = b.lib.nn.functional.pad(b.tensor, (0, 0, *[PADDING] * 4))
    windows = padded.unfold(1, b.row.shape[0], 1).unfold(2, b.row.shape[1], 1).permute(0, 1, 2, 4, 5, 3)
    return b.fetched(lambda ids: windows[ids, *b.lib.randint(2 * PADDING + 1, (2, len(ids)))])


def torch_flip(b: Any, images: Any) -> Any:
    flipped = b.lib.rand(len(images)) < 0.5
    images[flipped] = images[flipped].flip(2)
    return images


def torch_resize(b: Any, images: Any) -> Any:
    resized = b.lib.nn.functional.interpolate(images.permute(0, 3, 1, 2), smaller(b), mode="bilinear", antialias=True)
    return resized.permute(0, 2, 3, 1)


def tf_resized_crop(b: Any, images: Any) -> Any:
    """It does not antialias."""
    tf, count = b.lib, b.lib.shape(images)[0]
    sides = tf.random.uniform((count, 2), 0.3, 1)
    corners = tf.random.uniform((count, 2)) * (1 - sides)
    boxes = tf.concat([corners, corners + sides], 1)
    return tf.cast(tf.image.crop_and_resize(images, boxes, tf.range(count), smaller(b)), tf.uint8)


def _whole_image(b: Any, channels: np.ndarray) -> np.ndarray:
    """Broadcasting over three channels is slow."""
    return np.tile(channels, (*b.row.shape[:2], 1))


def tf_normalize(b: Any, images: Any) -> Any:
    return (b.lib.cast(images, "float32") - _whole_image(b, MEAN)) * _whole_image(b, 1 / STD)


def torch_normalized(b: Any) -> Iterable:
    mean, scale = (b.lib.from_numpy(_whole_image(b, each)) for each in (MEAN, 1 / STD))
    return b.fetched(lambda ids: b.take(ids).float().sub_(mean).mul_(scale))
