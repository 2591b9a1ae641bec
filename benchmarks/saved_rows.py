"""What the save and load workloads share: rows of a 32x32x3 image and a label."""

import shutil
from pathlib import Path

import numpy as np

from benchmarks import arrays

BATCH = 512
SEED = 0


def preparing(rows: int):
    @arrays.preparing
    def prepare(rng):
        """Random walks, which compress about as little as photographs do."""
        steps = rng.integers(-3, 4, (rows, 32, 32, 3), np.int8).view(np.uint8)
        steps[:, :, 0] = rng.integers(0, 256, (rows, 1, 3), np.uint8)
        return np.cumsum(steps, axis=2, dtype=np.uint8), rng.integers(0, 10, rows)

    return prepare


def _gpupipe():
    import gpupipe

    return gpupipe.Dataset


def _tf_data():
    import tensorflow

    return tensorflow.data.Dataset


def summarize(batches) -> dict:
    items = pixels = labels = 0
    for image, label in batches:
        items += len(label)
        pixels += int(np.asarray(image).sum(dtype=np.int64))
        labels += int(np.asarray(label).sum())
    return {"items": items, "pixels": pixels, "labels": labels}


def summarize_saved(loaders) -> dict:
    """A saving pass gives a function that loads what it wrote, so that reading it back is not timed."""
    (load,) = loaders
    return summarize(load().batch(BATCH))


def savers(compression: str | None) -> dict:
    """Each pass replaces the last one's files. Only gpupipe's are checksummed and synced to the disk."""

    def contender(get_library, name: str, replaces_by_itself: bool):
        def build(folder: Path):
            library, path = get_library(), str(folder / name)
            dataset = library.from_tensor_slices(arrays.load(folder))

            def save():
                if not replaces_by_itself:
                    shutil.rmtree(path, ignore_errors=True)
                dataset.save(path, compression=compression)
                return [lambda: library.load(path, compression=compression)]

            return save

        return build

    return {"gpupipe": contender(_gpupipe, "ours", True), "tf.data": contender(_tf_data, "theirs", False)}


def loaders(compression: str | None, shuffled: bool) -> dict:
    """Each pass opens the files anew, so gpupipe verifies every block in every pass."""

    def contender(get_library, name: str, prefetch: bool):
        def build(folder: Path):
            library, path = get_library(), str(folder / name)
            dataset = library.from_tensor_slices(arrays.load(folder))
            dataset.save(path, compression=compression)
            count = len(dataset)

            def load():
                loaded = library.load(path, compression=compression)
                batches = (loaded.shuffle(count, seed=SEED) if shuffled else loaded).batch(BATCH)
                return batches.prefetch(-1) if prefetch else batches

            return load

        return build

    return {"gpupipe": contender(_gpupipe, "ours", False), "tf.data": contender(_tf_data, "theirs", True)}
