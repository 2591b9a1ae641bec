"""Files and states of format version 1 stay readable, with the same order and draws."""

import json

import pytest

import gpupipe as gp
from tests.storage.version1 import make
from tests.support import assert_same

EXPECTED = json.loads((make.FILES / "expected.json").read_text())


@pytest.mark.parametrize("name", make.COMPRESSIONS)
def test_dataset(name):
    loaded = gp.Dataset.load(make.FILES / name)
    assert make.as_json(loaded) == EXPECTED["dataset"]
    written = list(make.elements())
    assert_same(tuple(loaded), tuple(written[row] for row in (0, 6, 1, 7, 2, 8, 3, 9, 4, 5)))


@pytest.mark.parametrize("name", make.PIPELINES)
def test_iterator_state(name, device):
    dataset = make.PIPELINES[name]().to_device(device)
    with iter(dataset) as iterator:
        iterator.load_state_dict(EXPECTED[name]["state"])
        assert make.as_json(iterator) == EXPECTED[name]["rest"]
    assert make.as_json(dataset) == EXPECTED[name]["next pass"]


def test_checkpoint():
    restored = make.checkpoint(filled=False)
    assert gp.CheckpointManager(restored, make.FILES / "checkpoints", 1).restore_or_initialize()
    assert_same(restored.model["w"], make.ARRAYS["w"])
    assert (restored.step, restored.table.lookup(["b", "c"]).tolist()) == (7, [2, -1])
    assert repr(restored.optimiser.state) == repr(make.OPTIMISER_STATE)
    assert make.as_json(restored.iterator) == EXPECTED["small full shuffle"]["rest"]


def test_arrays():
    assert_same({name: gp.restore_array(make.FILES / "arrays.safetensors", name) for name in make.ARRAYS}, make.ARRAYS)
