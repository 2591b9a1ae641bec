"""A map and a filter written for one element, as users write them, then a batch."""

import numpy as np

from benchmarks.arrays import load, preparing, total
from benchmarks.peers import numpy_collate

TITLE = "per-element `map` and `filter` on 500k rows of 16 floats, batch 256"
GOAL = 25
TOLERANCE = 1e-5
ROWS, COLUMNS, BATCH = 500_000, 16, 256


@preparing
def prepare(rng):
    return rng.random((ROWS, COLUMNS), np.float32), rng.integers(0, 10, ROWS)


def transform(x, y):
    return x * 2.0 + 1.0, y


def wanted(x, y):
    return y % 3 != 0


def gpupipe_batches(folder):
    import gpupipe as gp

    return gp.Dataset.from_tensor_slices(load(folder)).map(transform).filter(wanted).batch(BATCH).__iter__


def torch_batches(folder):
    import torch

    x, y = load(folder)

    class Elements(torch.utils.data.IterableDataset):
        def __iter__(self):
            return (element for element in map(transform, x, y) if wanted(*element))

    return torch.utils.data.DataLoader(Elements(), BATCH, collate_fn=numpy_collate).__iter__


def tf_batches(folder):
    import tensorflow as tf

    return tf.data.Dataset.from_tensor_slices(load(folder)).map(transform).filter(wanted).batch(BATCH).__iter__


CONTENDERS = {"gpupipe": gpupipe_batches, "torch": torch_batches, "tf.data": tf_batches}


def summarize(batches):
    items = values = labels = 0
    for x, y in batches:
        items, values, labels = items + len(x), values + total(x), labels + total(y)
    return {"items": items, "values": values, "labels": labels}
