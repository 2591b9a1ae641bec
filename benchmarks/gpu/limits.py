"""gpupipe beside what the hardware can do. Each measure gives rows of (what, value, unit, goal).

`scale` shrinks the data, for trying the code out.
"""

from collections import deque
from functools import partial
from unittest import mock

import numpy as np

import gpupipe as gp
from benchmarks.gpu.timing import seconds
from benchmarks.gpu.workloads import augmented, images
from gpupipe.devices.registry import get_device

# A stand-in for a training step: it reads its batch, fills the GPU, and lasts as long as `rounds` says.
STEP = """
#include "common.cuh"
extern "C" __global__ void step(float* out, const uint8_t* batch, int64_t threads, int64_t rounds) {
    int64_t index = thread_index();
    if (index >= threads) return;
    float value = batch[index];
    for (int64_t round = 0; round < rounds; ++round) value = fmaf(value, 0.999f, 1.0f);
    out[index] = value;
}
"""
_PICTURE_BYTES = 224 * 224 * 3


def _timed(work) -> float:
    return seconds(work, get_device("cuda").cuda.runtime.deviceSynchronize)


def _pass_seconds(dataset) -> float:
    return _timed(lambda: deque(dataset, maxlen=1))


def _shuffled(rows, batch_size: int, resident: bool) -> gp.Dataset:
    source = gp.Dataset.from_tensor_slices(rows).to_device("cuda", resident)
    return source.shuffle(len(rows), seed=0).batch(min(batch_size, len(rows)))


def _pictures(scale: float) -> np.ndarray:
    return np.full((int(16_384 * scale) or 1, _PICTURE_BYTES), 7, np.uint8)


def _kernel_seconds(dataset) -> float:
    """The launches of one pass, made again with none of the host's work between them."""
    device = get_device("cuda")
    with mock.patch.object(device, "launch", wraps=device.launch) as launch:
        deque(dataset, maxlen=1)
    return _timed(lambda: [device.launch(*call.args) for call in launch.call_args_list])


def kernel_bandwidth(scale: float) -> list:
    """Bytes read plus bytes written, for large batches of a source that is on the GPU."""
    device = get_device("cuda")
    source = device.asarray(images(int(300_000 * scale))[0])
    target = device.empty(source.shape, source.dtype)
    copy = 2 * source.nbytes / _timed(lambda: device.xp.copyto(target, source))
    batches = _shuffled(source, 65_536, resident=True)
    floats = _shuffled(source.reshape(len(source), -1).view(np.float32), 65_536, resident=True)
    measured = [("Device-to-device copy", copy / 1e9, "GB/s", None)]
    for name, dataset, moved in (
        ("Gather", batches, 2),
        ("Gather and arithmetic", floats.map(lambda x: (x - 0.5) * 2), 2),
        ("Gather and augment", augmented(batches), 5),
    ):
        percent_seconds = 100 * moved * source.nbytes / copy
        measured += [
            (f"{name}: kernels, of that copy", percent_seconds / _kernel_seconds(dataset), "%", (">=", 70)),
            (f"{name}: whole pass, of that copy", percent_seconds / _pass_seconds(dataset), "%", None),
        ]
    return measured


def source_check(scale: float) -> list:
    """A shuffled pass over a resident host array checks all of it for writes before its first batch."""
    pictures = _pictures(scale)
    first = _shuffled(pictures, 2048, resident=True).take(1)
    return [("Checking a resident source for writes", pictures.nbytes / _pass_seconds(first) / 1e9, "GB/s", None)]


def streaming_bandwidth(scale: float) -> list:
    device, pictures = get_device("cuda"), _pictures(scale)
    size = min(pictures.nbytes, 1 << 28)
    pinned, target = device.cuda.PinnedMemory(size), device.empty((size,), pictures.dtype)
    copy = size / _timed(lambda: target.data.copy_from_host_async(pinned.ptr, size))
    streamed = pictures.nbytes / _pass_seconds(_shuffled(pictures, 256, resident=False).prefetch())
    return [
        ("Pinned host-to-device copy", copy / 1e9, "GB/s", None),
        ("Shuffled streaming, of that copy", 100 * streamed / copy, "%", (">=", 90)),
    ]


def overlap(scale: float) -> list:
    """A loop whose step takes twice as long as its input, against the same loop on one batch that is there already."""
    device, pictures = get_device("cuda"), _pictures(scale)
    dataset = _shuffled(pictures, 128, resident=False).repeat(4).prefetch()
    first, steps = next(iter(dataset)), len(dataset)
    threads = min(first.size, int((1 << 19) * scale))
    out = device.empty((threads,), np.dtype(np.float32))

    def train(batches, rounds: int) -> None:
        for batch in batches:
            device.launch(STEP, "step", threads, out, batch, np.int64(threads), np.int64(rounds))

    wanted, rounds = 2 * _pass_seconds(dataset), 64
    while (alone := _timed(partial(train, [first] * steps, rounds))) < wanted:
        rounds *= 2
    waiting = 1 - alone / _timed(lambda: train(dataset, rounds))
    return [("A training loop's wait for streamed input", 100 * waiting, "%", ("<=", 2))]


def host_time(scale: float) -> list:
    rows = np.ones((int(4_000_000 * scale), 32), np.float32)
    measured = []
    for resident, name in ((True, "resident"), (False, "streamed")):
        dataset = _shuffled(rows, 256, resident).prefetch()
        measured.append((f"Time per `next()`, {name}", 1e6 * _pass_seconds(dataset) / len(dataset), "us", ("<=", 20)))
    return measured


MEASURES = {
    measure.__name__: measure for measure in (kernel_bandwidth, source_check, streaming_bandwidth, overlap, host_time)
}
