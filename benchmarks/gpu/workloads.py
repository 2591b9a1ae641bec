"""The tabular and augment workloads, resident and streamed, for gpupipe and its peers.

A contender is `build(inputs, labels, device)`, which returns a function that starts one pass of (inputs, labels).
"""

from collections import deque
from functools import partial
from typing import NamedTuple

import numpy as np

from benchmarks.gpu.timing import seconds

BATCH = 512
SIDE, PADDING = 32, 4
MEAN, STD = np.float32([60, 55, 50]), np.float32([63, 62, 67])
CENTER, SPREAD = np.linspace(-1, 0, 32, dtype=np.float32), np.linspace(1, 2, 32, dtype=np.float32)


def table(rows: int) -> tuple[np.ndarray, np.ndarray]:
    return np.random.default_rng(0).random((rows, len(CENTER)), np.float32), np.arange(rows)


def images(rows: int) -> tuple[np.ndarray, np.ndarray]:
    return np.random.default_rng(0).integers(0, 256, (rows, SIDE, SIDE, 3), np.uint8), np.arange(rows)


def augmented(batches, on=None):
    from gpupipe import image

    crop, normalize = image.random_crop(SIDE, padding=PADDING), image.normalize(MEAN, STD)
    for step in (crop, image.random_flip(), normalize, image.channels_first()):
        batches = batches.map(step, on=on)
    return batches


def gpupipe(inputs, labels, device, resident, as_torch=False, uploaded=False):
    """With `uploaded` the source is on the GPU already, as the peers' is, so no pass checks it for writes."""
    import gpupipe as gp
    from gpupipe.devices.registry import get_device

    if uploaded:
        inputs, labels = map(get_device(device).asarray, (inputs, labels))
    source = gp.Dataset.from_tensor_slices((inputs, labels)).to_device(device, resident)
    batches = source.shuffle(len(inputs), seed=0).batch(BATCH)
    batches = augmented(batches, on=0) if inputs.ndim == 4 else batches.map(lambda x: (x - CENTER) * SPREAD, on=0)
    return (batches.prefetch().as_torch() if as_torch else batches.prefetch()).__iter__


def _torch_transform(of_images: bool, device):
    """On whole batches, on the GPU: one indexing operation crops and flips."""
    import torch

    center, spread, mean, std = (torch.from_numpy(array).to(device) for array in (CENTER, SPREAD, MEAN, STD))
    forwards = torch.arange(SIDE, device=device)

    def augment(batch):
        count = len(batch)
        padded = torch.nn.functional.pad(batch, (0, 0, *[PADDING] * 4))
        top, left = torch.randint(2 * PADDING + 1, (2, count, 1), device=device)
        across = torch.where(torch.rand(count, 1, device=device) < 0.5, SIDE - 1 - forwards, forwards)
        which = torch.arange(count, device=device)[:, None, None]
        cropped = padded[which, (top + forwards)[:, :, None], (left + across)[:, None, :]]
        planes = cropped.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        return planes.sub_(mean[:, None, None]).div_(std[:, None, None])

    return augment if of_images else lambda batch: batch.sub_(center).mul_(spread)


def torch_indexing(inputs, labels, device):
    import torch

    transform = _torch_transform(inputs.ndim == 4, device)
    inputs, labels = torch.from_numpy(inputs).to(device), torch.from_numpy(labels).to(device)
    return lambda: (
        (transform(inputs.index_select(0, ids)), labels.index_select(0, ids))
        for ids in torch.randperm(len(inputs), device=device).split(BATCH)
    )


class _ShuffledBatches:
    def __init__(self, rows: int) -> None:
        self.rows = rows

    def __iter__(self):
        return iter(np.split(np.random.permutation(self.rows), range(BATCH, self.rows, BATCH)))


def torch_loader(inputs, labels, device, workers):
    """`DataLoader(pin_memory=True)` of whole batches, with the next one copied on a side stream."""
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    transform, streams = _torch_transform(inputs.ndim == 4, device), torch.get_device_module(device)
    side, on_gpu = streams.Stream(), device != "cpu"
    loader = DataLoader(
        TensorDataset(torch.from_numpy(inputs), torch.from_numpy(labels)),
        batch_size=None,
        sampler=_ShuffledBatches(len(inputs)),
        num_workers=workers,
        persistent_workers=bool(workers),
        pin_memory=on_gpu,
    )

    def copied(batches):
        with streams.stream(side):
            return [tensor.to(device, non_blocking=True) for tensor in next(batches, ())]

    def one_pass():
        batches = iter(loader)
        upcoming = copied(batches)
        while upcoming:
            streams.current_stream().wait_stream(side)
            for tensor in upcoming if on_gpu else ():
                tensor.record_stream(streams.current_stream())
            (batch, targets), upcoming = upcoming, copied(batches)
            yield transform(batch), targets

    return one_pass


def dali(inputs, labels, device, resident):
    """Resident images are padded once, beforehand, which leaves DALI one fused operator a batch."""
    from nvidia.dali import fn, pipeline_def, types

    on_gpu, xp = device != "cpu", np
    of_images = inputs.ndim == 4
    if resident and of_images:
        inputs = np.pad(inputs, [(0, 0), (PADDING, PADDING), (PADDING, PADDING), (0, 0)])
    if resident and on_gpu:
        import cupy as xp
    inputs, labels = xp.asarray(inputs), xp.asarray(labels)[:, None]

    def batches():
        while True:
            for ids in xp.random.permutation(len(inputs)).reshape(-1, BATCH):
                yield inputs[ids], labels[ids]

    @pipeline_def(batch_size=BATCH, num_threads=4, device_id=0 if on_gpu else None)
    def build():
        where = "cpu" if xp is np else "gpu"
        layout = ["HWC" if of_images else "", ""]
        rows, targets = fn.external_source(batches, num_outputs=2, layout=layout, device=where)
        if on_gpu:
            rows, targets = rows.gpu(), targets.gpu()
        if not of_images:
            center, spread = (types.Constant(each, device="gpu" if on_gpu else "cpu") for each in (CENTER, SPREAD))
            return (rows - center) * spread, targets
        if not resident:
            rows = fn.crop(rows, crop=(SIDE + 2 * PADDING,) * 2, out_of_bounds_policy="pad")
        top, left = (fn.random.uniform(values=np.linspace(0, 1, 2 * PADDING + 1).tolist()) for _ in range(2))
        settings = {"crop_pos_x": left, "crop_pos_y": top, "mean": MEAN.tolist(), "std": STD.tolist()}
        flip = fn.random.coin_flip()
        return fn.crop_mirror_normalize(rows, crop=(SIDE, SIDE), mirror=flip, dtype=types.FLOAT, **settings), targets

    pipeline = build()
    pipeline.build()
    return lambda: (pipeline.run() for _ in range(len(inputs) // BATCH))


class Workload(NamedTuple):
    title: str
    goal: int
    make: object
    batches: int
    contenders: dict


RESIDENT = {
    "gpupipe": partial(gpupipe, resident=True),
    "gpupipe, source on the GPU": partial(gpupipe, resident=True, uploaded=True),
    "gpupipe as_torch": partial(gpupipe, resident=True, as_torch=True),
    "torch indexing on the GPU": torch_indexing,
    "DALI": partial(dali, resident=True),
}
STREAMED = {
    "gpupipe": partial(gpupipe, resident=False),
    "gpupipe as_torch": partial(gpupipe, resident=False, as_torch=True),
    **{f"DataLoader, {count} workers": partial(torch_loader, workers=count) for count in (0, 4)},
    "DALI": partial(dali, resident=False),
}
WORKLOADS = {
    "resident_tabular": Workload("Resident tabular", 3, table, 2000, RESIDENT),
    "resident_augment": Workload("Resident augment", 3, images, 400, RESIDENT),
    "streamed_tabular": Workload("Streamed tabular", 2, table, 2000, STREAMED),
    "streamed_augment": Workload("Streamed augment", 2, images, 400, STREAMED),
}


def _on_host(batch) -> np.ndarray:
    if hasattr(batch, "as_tensor"):
        return (batch.as_cpu() if hasattr(batch, "as_cpu") else batch).as_array()
    return batch.get() if hasattr(batch, "get") else batch.cpu().numpy()


def measure(workload_name: str, contender: str, scale: float, device: str, finish) -> dict:
    workload = WORKLOADS[workload_name]
    try:
        start_pass = workload.contenders[contender](
            *workload.make(BATCH * (int(workload.batches * scale) or 1)), device
        )
    except ModuleNotFoundError as error:
        return {"missing": error.name}
    items = labels = total = 0.0
    for batch, targets in (map(_on_host, pair) for pair in start_pass()):
        items, labels, total = items + len(batch), labels + targets.sum(), total + batch.sum(dtype=np.float64)
    summary = {"items": items, "labels": float(labels), "values": float(total)}
    return {"rate": items / seconds(lambda: deque(start_pass(), maxlen=1), finish), "summary": summary}
