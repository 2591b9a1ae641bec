"""Arithmetic with constants on a large shuffled source is one compiled pass, with NumPy's exact results."""

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.tracing.chain import Chain
from tests.support import assert_same

CHANNELS = np.float32([0.3, 1.7, -2.1])
ROWS = np.linspace(1, 2, 37, dtype=np.float32)[:, None]
BY_PLACE = np.linspace(0, 1, 50, dtype=np.float32)[:, None, None]
FUNCTIONS = {
    "standardise": lambda x: (x - CHANNELS) * CHANNELS,
    "cast alone": lambda x: x.astype(np.float64),
    "every step": lambda x: 0.1 + ROWS * (3 - x.astype(np.float32)) / 255,
}


@pytest.fixture
def runs(monkeypatch):
    outcomes, run = [], Chain.run
    monkeypatch.setattr(Chain, "run", lambda *arguments: outcomes.append(run(*arguments)) or outcomes[-1])
    return outcomes


def shuffled(array):
    return gp.Dataset.from_tensor_slices((array, np.arange(len(array)))).shuffle(len(array), seed=0)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_results_are_numpys(name, dtype, runs):
    array = (np.random.default_rng(0).random((20_011, 37, 3)) * 255).astype(dtype)
    function = FUNCTIONS[name]
    for dataset in (shuffled(array).map(function, on=0).batch(301), shuffled(array).batch(301).map(function, on=0)):
        for batch, ids in dataset:
            assert_same(batch, function(array[ids]))
    assert runs
    assert all(runs)


def test_constants_that_vary_along_the_batch(runs):
    array = np.random.default_rng(0).random((20_000, 37, 3), np.float32)
    for batch, ids in shuffled(array).batch(50).map(lambda x: x * BY_PLACE, on=0):
        assert_same(batch, array[ids] * BY_PLACE)
    assert runs


def test_an_overflow_still_warns(runs):
    array = np.ones((20_000, 37), np.float32)
    array[5000:] = 3e38
    with pytest.warns(RuntimeWarning, match="overflow"):
        batch, ids = next(iter(shuffled(array).map(lambda x: x * 7, on=0).batch(10_000)))
    np.testing.assert_array_equal(np.isinf(batch[:, 0]), ids >= 5000)
    assert runs == [False]


@pytest.mark.parametrize("finite", [True, False])
def test_every_float16_converts(finite, runs):
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    array = np.tile(values[np.isfinite(values)] if finite else values, 20).reshape(-1, 64)
    for batch, ids in shuffled(array).map(lambda x: x.astype(np.float32), on=0).batch(4096):
        assert batch.tobytes() == array[ids].astype(np.float32).tobytes()
    assert all(runs) == finite
