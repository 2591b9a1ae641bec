"""The augment workload, delivered as JAX arrays."""

import numpy as np

from benchmarks.arrays import load
from benchmarks.peers import to_jax
from benchmarks.workloads import augment
from benchmarks.workloads.augment import BATCH, COUNT, MEAN, PADDING, SIDE, STD

TITLE = "augment, as JAX arrays"
GOAL = 2
TOLERANCE, prepare, pipeline, summarize = augment.TOLERANCE, augment.prepare, augment.pipeline, augment.summarize


def jax_batches(folder):
    """The images stay in JAX, padded and made CHW once; one compiled call makes each batch."""
    import jax

    images, labels = load(folder)
    arrays, random = jax.device_put((augment.padded_planes(images), labels)), np.random.default_rng(0)

    @jax.jit
    def make(draws, padded, labels):
        def one(index, top, left, flip):
            crop = jax.lax.dynamic_slice(padded, (index, 0, top, left), (1, 3, SIDE, SIDE))[0]
            return (jax.numpy.where(flip, crop[:, :, ::-1], crop) - MEAN[:, None, None]) * (1 / STD[:, None, None])

        return jax.vmap(one)(*draws), labels[draws[0]]

    def batches():
        places = random.integers(2 * PADDING + 1, size=(2, COUNT))
        draws = np.vstack([random.permutation(COUNT), places, random.integers(2, size=COUNT)]).astype(np.int32)
        return (make(draws[:, start : start + BATCH], *arrays) for start in range(0, COUNT, BATCH))

    return batches


CONTENDERS = {
    "gpupipe": lambda folder: pipeline(folder).as_jax().__iter__,
    "JAX, whole batches": jax_batches,
    "torch, whole batches": to_jax(augment.torch_batches),
    "tf.data, whole batches": to_jax(augment.tf_batches),
    "Grain, whole batches": to_jax(augment.grain_batches),
}
