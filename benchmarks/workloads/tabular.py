"""A million rows of 64 floats with labels: full shuffle, batch, standardise."""

import numpy as np

from benchmarks.arrays import load, preparing, total
from benchmarks.peers import tf_permutation, torch_loader

TITLE = "tabular: 1M rows of 64 floats, full shuffle, batch 256, `(x - m) * s`"
GOAL = 3
TOLERANCE = 1e-5
ROWS, COLUMNS, BATCH = 1_000_000, 64, 256


@preparing
def prepare(rng):
    return rng.random((ROWS, COLUMNS), np.float32), rng.integers(0, 10, ROWS)


def data(folder):
    m, s = np.linspace(0.1, 0.3, COLUMNS, dtype=np.float32), np.linspace(1, 2, COLUMNS, dtype=np.float32)
    return *load(folder), m, s


def pipeline(folder):
    import gpupipe as gp

    x, y, m, s = data(folder)
    dataset = gp.Dataset.from_tensor_slices((x, y)).shuffle(ROWS, seed=0).batch(BATCH)
    return dataset.map(lambda x, y: ((x - m) * s, y))


def tf_pipeline(folder):
    import tensorflow as tf

    x, y, m, s = map(tf.constant, data(folder))
    dataset = tf_permutation(ROWS).rebatch(BATCH)
    return dataset.map(lambda i: ((tf.gather(x, i) - m) * s, tf.gather(y, i)), tf.data.AUTOTUNE).prefetch(-1)


def torch_batches(folder):
    import torch

    x, y, m, s = map(torch.from_numpy, data(folder))

    def fetch(ids):
        return x.index_select(0, ids).sub_(m).mul_(s), y.index_select(0, ids)

    return torch_loader(fetch, lambda: torch.randperm(ROWS), BATCH).__iter__


def tf_usual(folder):
    import tensorflow as tf

    x, y, m, s = data(folder)
    dataset = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(ROWS).batch(BATCH)
    return dataset.map(lambda x, y: ((x - m) * s, y)).prefetch(-1).__iter__


def grain_batches(folder):
    import grain

    x, y, m, s = data(folder)
    dataset = grain.MapDataset.range(ROWS).shuffle(seed=0).batch(BATCH).map(lambda i: ((x[i] - m) * s, y[i]))
    return dataset.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)).__iter__


CONTENDERS = {
    "gpupipe": lambda folder: pipeline(folder).__iter__,
    "gpupipe, prefetch": lambda folder: pipeline(folder).prefetch().__iter__,
    "tf.data gathering batches": lambda folder: tf_pipeline(folder).__iter__,
    "torch indexing batches": torch_batches,
    "tf.data as usually written": tf_usual,
    "Grain": grain_batches,
}


def summarize(batches):
    items = values = paired = 0
    for x, y in batches:
        x, y = np.asarray(x), np.asarray(y)
        items, values, paired = items + len(x), values + total(x), paired + total(x[:, 0] * y)
    return {"items": items, "values": values, "paired": paired}
