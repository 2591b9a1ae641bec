"""Ragged int32 sequences: full shuffle, then batches padded to their longest."""

import numpy as np

from benchmarks.arrays import load, preparing, total
from benchmarks.peers import tf_permutation, torch_loader

TITLE = "tokens: 300k sequences of 8 to 256 int32, full shuffle, `padded_batch(64)`"
GOAL = 10
ROWS, BATCH = 300_000, 64


@preparing
def prepare(rng):
    offsets = np.r_[0, np.cumsum(rng.integers(8, 257, ROWS))]
    return rng.integers(1, 50_000, offsets[-1], np.int32), offsets


def gpupipe_batches(folder):
    import gpupipe as gp

    dataset = gp.Dataset.from_tensor_slices(gp.Ragged(*load(folder))).shuffle(ROWS, seed=0)
    return dataset.padded_batch(BATCH).__iter__


def torch_batches(folder):
    import torch

    values, offsets = map(torch.from_numpy, load(folder))
    rows = values.split(offsets.diff().tolist())

    def fetch(indices):
        return torch.nn.utils.rnn.pad_sequence([rows[i] for i in indices.tolist()], batch_first=True)

    return torch_loader(fetch, lambda: torch.randperm(ROWS), BATCH).__iter__


def tf_batches(folder):
    import tensorflow as tf

    rows = tf.RaggedTensor.from_row_splits(*load(folder))
    dataset = tf_permutation(ROWS).rebatch(BATCH).map(lambda i: tf.gather(rows, i).to_tensor(), tf.data.AUTOTUNE)
    return dataset.prefetch(-1).__iter__


CONTENDERS = {"gpupipe": gpupipe_batches, "torch pad_sequence": torch_batches, "tf.data ragged gather": tf_batches}


def summarize(batches):
    items = values = firsts = 0
    for batch in map(np.asarray, batches):
        assert batch[:, -1].any(), "padded beyond the longest sequence"
        items, values, firsts = items + len(batch), values + total(batch), firsts + total(batch[:, 0])
    return {"items": items, "values": values, "firsts": firsts}
