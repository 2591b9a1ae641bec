"""What the workloads over arrays in memory share."""

import numpy as np


def torch_loader(fetch, ids, batch_size):
    """A DataLoader in its best idiom for arrays: `fetch` gets a whole batch of indices at once.

    `ids()` gives a tensor of the indices of one pass.
    """
    import torch

    class Batches(torch.utils.data.Dataset):
        def __getitem__(self, indices):
            return fetch(indices)

    class Indices(torch.utils.data.Sampler):
        def __iter__(self):
            return iter(ids().split(batch_size))

    return torch.utils.data.DataLoader(Batches(), batch_size=None, sampler=Indices(), collate_fn=lambda batch: batch)


def tf_id_batches(count, batch_size):
    """Far quicker than `range(count).shuffle(count).batch(batch_size)`."""
    import tensorflow as tf

    return tf.data.Dataset.range(1).map(lambda _: tf.random.shuffle(tf.range(count))).rebatch(batch_size)


def total(array):
    return np.asarray(array).sum(dtype=np.float64)
