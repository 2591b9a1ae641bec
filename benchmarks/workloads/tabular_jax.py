"""The tabular workload, delivered as JAX arrays."""

import numpy as np

from benchmarks.peers import to_jax
from benchmarks.workloads import tabular

TITLE = "tabular, as JAX arrays"
GOAL = 2
TOLERANCE, prepare, pipeline, summarize = tabular.TOLERANCE, tabular.prepare, tabular.pipeline, tabular.summarize


def jax_batches(folder):
    """The data stays in JAX, and one compiled call gathers and standardises each batch."""
    import jax

    arrays, random = jax.device_put(tabular.data(folder)), np.random.default_rng(0)
    make = jax.jit(lambda ids, x, y, m, s: ((x[ids] - m) * s, y[ids]))

    def batches():
        order = random.permutation(tabular.ROWS).astype(np.int32)
        return (make(order[start : start + tabular.BATCH], *arrays) for start in range(0, len(order), tabular.BATCH))

    return batches


CONTENDERS = {
    "gpupipe": lambda folder: pipeline(folder).as_jax().__iter__,
    "JAX indexing batches": jax_batches,
    "torch indexing batches": to_jax(tabular.torch_batches),
    "tf.data gathering batches": to_jax(tabular.CONTENDERS["tf.data gathering batches"]),
    "Grain": to_jax(tabular.grain_batches),
}
