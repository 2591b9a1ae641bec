"""Random pipelines on the second GPU and an unordered stream, where any lapse in either shows, against the CPU."""

import json
import math
import random

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.devices.registry import get_device
from tests.support import listed, plain

ROWS = np.arange(120).reshape(40, 3)
OFFSET = np.array([1, 2, 3])


def impure(x):
    random.random()
    return x + 1


# Each keeps the elements three integers long.
STEPS = [
    lambda ds: ds.map(lambda x: x * 2 + OFFSET),
    lambda ds: ds.map(lambda x: x + math.floor(x[0]) % 3),
    lambda ds: ds.map(impure),
    lambda ds: ds.map(impure, num_parallel_calls=2),
    lambda ds: ds.filter(lambda x: x.sum() % 5 > 0),
    lambda ds: ds.shuffle(7, seed=1),
    lambda ds: ds.shuffle(500, seed=2),
    lambda ds: ds.prefetch(2),
    lambda ds: ds.prefetch(),
    lambda ds: ds.repeat(2).take(45),
    lambda ds: ds.skip(3),
    lambda ds: gp.Dataset.zip((ds, ds.prefetch(1))).map(lambda a, b: a + b),
    lambda ds: ds.cache(),
    lambda ds: ds.batch(4).unbatch(),
    lambda ds: ds.window(3).flat_map(lambda window: window),
    lambda ds: ds.window(4).prefetch(2).flat_map(lambda window: window.map(lambda x: x - 1)),
    lambda ds: ds.batch(5).interleave(gp.Dataset.from_tensor_slices, cycle_length=2, num_parallel_calls=2),
    lambda ds: ds.concatenate(ds.take(2)),
]


def build(seed, device):
    choices = random.Random(seed)
    dataset = gp.Dataset.from_tensor_slices(ROWS).to_device(device, choices.choice([True, False]))
    for step in choices.choices(STEPS, k=4):
        dataset = step(dataset)
    return dataset.batch(4).prefetch(choices.choice([0, 2]))


@pytest.mark.parametrize("seed", range(50))
def test_two_passes_and_a_restore_match_the_cpu(double, seed):
    device = get_device("cuda:1")
    device.chunk_bytes = 512
    on_cpu, on_gpu = build(seed, "cpu"), build(seed, device.name)
    with device.active(), device.cuda.Stream(non_blocking=True):
        # The consumer queues work on each batch and drops it without waiting.
        assert listed([batch + 0 for batch in on_gpu]) == listed(on_cpu)
        expected, iterator = listed(on_cpu), iter(on_gpu)
        assert plain(next(iterator)) == expected[0]
        state = json.dumps(iterator.state_dict())
        iterator.close()
    restored = iter(build(seed, device.name))
    restored.load_state_dict(json.loads(state))
    assert listed(restored) == expected[1:]
