"""The peers' idioms that several benchmarks share."""

import os

import numpy as np

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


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


def numpy_collate(elements):
    """Batches tuples for a DataLoader, several times faster than its own function does."""
    import torch

    return [torch.from_numpy(np.array(component)) for component in zip(*elements, strict=True)]


def numpy_normalized(images, mean, std):
    values = images.astype(np.float32)
    values -= mean[:, None, None]
    values *= 1 / std[:, None, None]
    return values


def tf_permutation(count):
    """All ids as one element. Rebatched, it is far quicker than `range(count).shuffle(count).batch(size)`."""
    import tensorflow as tf

    return tf.data.Dataset.range(1).map(lambda _: tf.random.shuffle(tf.range(count)))


def tf_record_batches(reader, paths, batch_size, interleaved):
    """Batches from one of tf.data's record readers: file after file, or all files in parallel."""
    import tensorflow as tf

    def batches(names):
        return reader(names, buffer_size=1 << 20).batch(batch_size)

    if not interleaved:
        return batches(paths)
    return tf.data.Dataset.from_tensor_slices(paths).interleave(batches, len(paths), num_parallel_calls=-1)


def grain_passes(dataset):
    import grain

    return dataset.to_iter_dataset(grain.ReadOptions(num_threads=CORES, prefetch_buffer_size=4)).__iter__


def dali_passes(build, count, batch):
    """Whole passes over a CPU pipeline of (images, labels) whose last batch is filled up."""
    built = build(batch_size=batch, num_threads=CORES, device_id=None)
    built.build()

    def batches():
        for start in range(0, count, batch):
            yield tuple(np.asarray(output.as_tensor())[: count - start] for output in built.run())

    return batches


def ffcv_passes(folder, samples, field, steps, mean, std, batch):
    """Writes FFCV's own file first. Its CHW batches are views of HWC memory."""
    from ffcv import transforms
    from ffcv.fields import IntField
    from ffcv.fields.decoders import IntDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter

    path = str(folder / "data.beton")
    DatasetWriter(path, {"image": field, "label": IntField()}, num_workers=1).from_indexed_dataset(samples)
    finish = [transforms.NormalizeImage(mean, std, np.float32), transforms.ToTensor(), transforms.ToTorchImage()]
    pipelines = {"image": [*steps, *finish], "label": [IntDecoder(), transforms.ToTensor()]}
    return Loader(path, batch, CORES, order=OrderOption.RANDOM, drop_last=False, pipelines=pipelines).__iter__


def to_torch(build):
    """The same contender, giving PyTorch tensors through DLPack, which copies nothing."""

    def converting(folder):
        import torch

        start_pass = build(folder)
        return lambda: (tuple(map(torch.from_dlpack, batch)) for batch in start_pass())

    return converting


def to_jax(build):
    """The same contender, giving JAX arrays through a compiled identity, which is quicker than `device_put`."""

    def converting(folder):
        import jax

        start_pass, put = build(folder), jax.jit(lambda *arrays: arrays)
        return lambda: (put(*map(np.from_dlpack, batch)) for batch in start_pass())

    return converting
