"""Random pipelines, over chunk sizes, devices and every restore position."""

import os
import random

import pytest

import gpupipe as gp
from gpupipe.devices.registry import get_device
from tests.properties.steps import opaque, random_step, unpredictable_step
from tests.support import assert_resumes, listed, outcomes

SEEDS = int(os.environ.get("GPUPIPE_TEST_SEEDS", "60"))


def pipeline(seed, device, unpredictable=False):
    rng = random.Random(seed)
    items = [rng.randrange(50) for _ in range(rng.choice([1, 7, 24, 40]))]
    dataset = gp.Dataset.from_tensor_slices(items).to_device(device)
    if rng.random() < 0.3:
        dataset = dataset.map(opaque(lambda x: x))
    names = []
    for _ in range(rng.randint(1, 4)):
        if unpredictable and rng.random() < 0.6:
            name, dataset = unpredictable_step(rng, dataset)
            names.append(name)
        name, dataset, items = random_step(rng, dataset, items)
        names.append(name)
    print(*names, sep="\n")
    return dataset, items


@pytest.fixture
def set_chunk_bytes(device, monkeypatch):
    def change(size):
        for name in {"cpu", gp.Dataset.range(1).to_device(device).node.device}:
            monkeypatch.setattr(get_device(name), "chunk_bytes", size)

    return change


def seeds(count, gpu_every):
    """The GPU's test double is slow, so it gets a sample of the seeds."""
    cases = [(seed, "cpu") for seed in range(count)] + [(seed, "cuda") for seed in range(0, count, gpu_every)]
    return pytest.mark.parametrize(("seed", "device"), cases, indirect=["device"])


@seeds(SEEDS * 3, 4)
def test_elements_match_plain_python(seed, device, set_chunk_bytes):
    for size in (1 << 21, 1, 200):
        set_chunk_bytes(size)
        dataset, expected = pipeline(seed, device)
        assert listed(dataset) == expected
        assert dataset.cardinality() in (len(expected), gp.UNKNOWN_CARDINALITY)
        assert [x for batch in listed(dataset.batch(16)) for x in batch] == expected


@seeds(SEEDS * 2, 4)
def test_chunk_size_and_device_change_neither_draws_nor_errors(seed, device, set_chunk_bytes):
    expected = outcomes(pipeline(seed, "cpu", unpredictable=True)[0])
    for size in (1, 200):
        set_chunk_bytes(size)
        assert outcomes(pipeline(seed, device, unpredictable=True)[0]) == expected
    good = [x for x in expected if not isinstance(x, str)]
    batches = listed(pipeline(seed, device, unpredictable=True)[0].ignore_errors().batch(16))
    assert [x for batch in batches for x in batch] == good


@seeds(SEEDS, 10)
def test_every_position_restores_on_the_other_device(seed, device):
    first, second = (device, "cpu") if seed % 20 else ("cpu", device)
    assert_resumes(lambda: pipeline(seed, first, True)[0], lambda: pipeline(seed, second, True)[0], limit=25)
