"""What the workloads over arrays in memory share."""

import numpy as np


def torch_loader(fetch, count, batch_size, workers=0, shuffle=True):
    """A DataLoader in its best idiom for arrays: `fetch` gets a whole batch of indices at once."""
    import torch

    class Batches(torch.utils.data.Dataset):
        def __getitem__(self, indices):
            return fetch(indices)

    class Indices(torch.utils.data.Sampler):
        def __iter__(self):
            return iter((torch.randperm(count) if shuffle else torch.arange(count)).split(batch_size))

    loader = torch.utils.data.DataLoader(
        Batches(), batch_size=None, sampler=Indices(), num_workers=workers, persistent_workers=workers > 0
    )
    return loader.__iter__


def tf_id_batches(count, batch_size):
    """Far quicker than `range(count).shuffle(count).batch(batch_size)`."""
    import tensorflow as tf

    return tf.data.Dataset.range(1).map(lambda _: tf.random.shuffle(tf.range(count))).rebatch(batch_size)


def total(array):
    return np.asarray(array).sum(dtype=np.float64)
