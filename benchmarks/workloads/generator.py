"""A Python generator of (vector, label), through a shuffle buffer, in batches."""

import random

import numpy as np

from benchmarks.arrays import load, preparing
from benchmarks.peers import numpy_collate

TITLE = "generator of (vector, int), shuffle buffer, batch"
GOAL = 4
ROWS, WIDTH, BUFFER, BATCH = 40_000, 32, 1024, 256


@preparing
def prepare(rng):
    return [rng.random((ROWS, WIDTH), np.float32)]


def generator_of(folder):
    (vectors,) = load(folder)

    def generate():
        for index, vector in enumerate(vectors):
            yield vector, index % 10

    return generate


def with_gpupipe(folder):
    import gpupipe as gp

    signature = gp.TensorSpec([WIDTH], np.float32), gp.TensorSpec([], np.int64)
    dataset = gp.Dataset.from_generator(generator_of(folder), output_signature=signature)
    return dataset.shuffle(BUFFER, seed=0).batch(BATCH).__iter__


def with_torch(folder, collate=None):
    from torch.utils.data import DataLoader, IterableDataset

    generate = generator_of(folder)

    class Shuffled(IterableDataset):
        def __iter__(self):
            draw, elements = random.Random(0).random, generate()
            buffer = [element for _, element in zip(range(BUFFER), elements, strict=False)]
            for element in elements:
                slot = int(draw() * BUFFER)
                yield buffer[slot]
                buffer[slot] = element
            random.shuffle(buffer)
            yield from buffer

    return DataLoader(Shuffled(), batch_size=BATCH, collate_fn=collate).__iter__


def with_tf_data(folder):
    import tensorflow as tf

    signature = tf.TensorSpec([WIDTH], tf.float32), tf.TensorSpec([], tf.int64)
    dataset = tf.data.Dataset.from_generator(generator_of(folder), output_signature=signature)
    return dataset.shuffle(BUFFER, seed=0).batch(BATCH).prefetch(tf.data.AUTOTUNE).as_numpy_iterator


CONTENDERS = {
    "gpupipe": with_gpupipe,
    "torch": with_torch,
    "torch, NumPy collate": lambda folder: with_torch(folder, numpy_collate),
    "tf.data": with_tf_data,
}


def summarize(batches):
    items = weighted = 0
    for vectors, labels in batches:
        items += len(labels)
        weighted += np.asarray(vectors).sum(1, np.float64) @ (np.asarray(labels) + 1)
    return {"items": items, "weighted": weighted}
