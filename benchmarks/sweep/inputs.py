"""Seeded rows, in memory and in files. The first contender that needs a file writes it for all."""

import io
from collections.abc import Callable
from functools import cached_property, wraps
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.sweep.shapes import Row

CLASSES = 4


def _shared(write: Callable[[Any, Path], None]) -> Any:
    """A property that gives the path that `write` fills."""

    @wraps(write)
    def path(self: "Inputs") -> str:
        final = self.folder / f"{write.__name__}-{self.row.dtype}-{self.row.size}-{self.count}"
        if not final.exists():
            write(self, final.with_suffix(".part"))
            final.with_suffix(".part").rename(final)
        return str(final)

    return property(path)


class Inputs:
    def __init__(self, row: Row, count: int, folder: Path) -> None:
        self.row, self.count, self.folder = row, count, folder
        random = np.random.default_rng(0)
        # Small whole numbers, so that sums are exact in any order.
        self.array = random.integers(0, 100, (count, *row.shape), np.uint8).astype(row.dtype)
        self.labels = random.integers(0, CLASSES, count)
        self.lengths = random.integers(1, max(2 * row.size, 3), count)

    @cached_property
    def ragged(self) -> tuple[np.ndarray, np.ndarray]:
        """The values and offsets of sequences that are about as large as a row on average."""
        offsets = np.concatenate([[0], np.cumsum(self.lengths)])
        return np.resize(self.array, offsets[-1]), offsets

    @cached_property
    def words(self) -> np.ndarray:
        """As many letters as a row has bytes."""
        letters = np.random.default_rng(0).integers(ord("a"), ord("z") + 1, (self.count, self.row.nbytes), np.uint8)
        return np.array(list(map(bytes, letters)), object)

    @cached_property
    def jpegs(self) -> np.ndarray:
        from PIL import Image

        def encode(image: np.ndarray) -> bytes:
            Image.fromarray(image).save(file := io.BytesIO(), "JPEG")
            return file.getvalue()

        return np.array(list(map(encode, self.array)), object)

    @property
    def feature(self) -> tuple[list[int], str]:
        """The shape and dtype of a row in a `tf.Example`, which holds other dtypes as bytes."""
        return ([self.row.size], self.row.dtype) if self.row.dtype in ("int64", "float32") else ([], "bytes")

    @_shared
    def lines(self, path: Path) -> None:
        path.write_bytes(b"\n".join(self.words))

    @_shared
    def records(self, path: Path) -> None:
        self.array.tofile(path)

    @_shared
    def examples(self, path: Path) -> None:
        import tensorflow as tf

        kind = {"int64": "int64_list", "float32": "float_list", "bytes": "bytes_list"}[self.feature[1]]
        with tf.io.TFRecordWriter(str(path)) as writer:
            for row, label in zip(self.array.reshape(self.count, -1), self.labels.tolist(), strict=True):
                example = tf.train.Example()
                features = example.features.feature
                getattr(features["x"], kind).value.extend([row.tobytes()] if kind == "bytes_list" else row.tolist())
                features["label"].int64_list.value.append(label)
                writer.write(example.SerializeToString(deterministic=True))

    @_shared
    def parquet(self, path: Path) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        pq.write_table(pa.table({"x": pa.FixedSizeListArray.from_arrays(self.array.ravel(), self.row.size)}), path)

    @_shared
    def files(self, path: Path) -> None:
        path.mkdir()
        for index, row in enumerate(self.array):
            (path / f"{index:07}").write_bytes(row.tobytes())

    @_shared
    def image_folder(self, path: Path) -> None:
        for label in range(CLASSES):
            (path / str(label)).mkdir(parents=True)
        for index, jpeg in enumerate(self.jpegs):
            (path / str(index % CLASSES) / f"{index:07}.jpg").write_bytes(jpeg)
