"""One function over batches of rows on a local Ray: `gp.distribute` beside Ray Data's `map_batches`."""

import numpy as np

from benchmarks.arrays import load

BATCH = 256


def pipeline_over(rows, function):
    import gpupipe as gp

    mapped = gp.Dataset.from_tensor_slices(rows).batch(BATCH).map(function)
    return mapped.apply(gp.distribute("distributed_epoch")).prefetch()


def ray_data(rows, function, blocks):
    """The blocks are put in the object store once, before any pass, and may finish in any order."""
    import ray.data

    from gpupipe.distributed.cluster import start_local

    start_local()
    ray.data.DataContext.get_current().enable_progress_bars = False
    dataset = ray.data.from_numpy(np.array_split(rows, blocks))
    mapped = dataset.map_batches(
        lambda batch: {"data": function(batch["data"])}, batch_size=BATCH, zero_copy_batch=True
    )
    return lambda: (batch["data"] for batch in mapped.iter_batches(batch_size=BATCH, prefetch_batches=4))


def contenders(function):
    return {
        "gpupipe": lambda folder: pipeline_over(*load(folder), function).__iter__,
        "Ray Data, 8 blocks": lambda folder: ray_data(*load(folder), function, 8),
        "Ray Data, 32 blocks": lambda folder: ray_data(*load(folder), function, 32),
    }


def summarize(batches):
    items = values = 0
    for batch in batches:
        items, values = items + len(batch), values + np.abs(batch).sum(dtype=np.float64)
    return {"items": items, "values": values}
