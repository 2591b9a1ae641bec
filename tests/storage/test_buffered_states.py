"""What an iterator's state can hold in its buffers, and what it leaves to the user."""

import json
from collections import namedtuple

import numpy as np
import pytest

import gpupipe as gp
from tests.support import assert_resumes, listed

Dataset = gp.Dataset
Pair = namedtuple("Pair", "x y")


def stream(make):
    """Not indexable and not pure, so a shuffle has to store the elements themselves."""
    return Dataset.range(7).map(lambda n: print(end="") or make(n))


@pytest.mark.parametrize(
    "dtype",
    [[("a", "<i4"), ("b", ">i8", (2,))], np.dtype([("a", "u1"), ("b", [("c", "i8"), ("d", "S3")])], align=True), "V3"],
)
def test_structured_arrays(dtype):
    rows = np.frombuffer(np.random.default_rng(0).bytes(7 * np.dtype(dtype).itemsize), dtype)
    dataset = stream(lambda n: rows[n : n + 1]).shuffle(4, seed=0)
    iterator, resumed = iter(dataset), iter(dataset)
    next(iterator)
    resumed.load_state_dict(json.loads(json.dumps(iterator.state_dict())))
    pairs = zip(resumed, iterator, strict=True)
    assert [found.dtype == expected.dtype and found[0] == expected[0] for found, expected in pairs] == [True] * 6


DATASETS = {
    "range": lambda n: Dataset.range(n, output_type=np.int16),
    "slices": lambda n: Dataset.from_tensor_slices(Pair(np.arange(n), np.full(n, "é"))).repeat(2),
    "random": lambda n: Dataset.range(n).shuffle(3),
    "shared": lambda n: Dataset.zip({"a": (each := Dataset.range(n).shuffle(9)), "b": each.skip(1)}),
    "padded": lambda n: Dataset.from_list([[n], [n, n]]).padded_batch(2, padding_values=-1),
}


@pytest.mark.parametrize("name", DATASETS)
def test_datasets(name):
    assert assert_resumes(lambda: stream(DATASETS[name]).shuffle(3, seed=0).interleave(lambda each: each, 2))


def test_datasets_made_from_windows_and_files(tmp_path):
    (tmp_path / "lines").write_text("a\nb\n")
    Dataset.range(3).save(tmp_path / "saved")
    for build in (
        lambda: Dataset.range(9).window(3).map(lambda window: window.batch(2)),
        lambda: stream(lambda n: gp.TextLineDataset(tmp_path / "lines")),
        lambda: stream(lambda n: Dataset.load(tmp_path / "saved").take(n)),
    ):
        assert assert_resumes(lambda build=build: build().shuffle(2, seed=0).flat_map(lambda each: each))


def test_the_pipelines_own_datasets_may_have_functions():
    def build():
        parts = Dataset.from_tensor_slices([Dataset.range(n).map(lambda x: -x).shuffle(2) for n in range(4)])
        return parts.map(lambda each: each.repeat(2)).shuffle(2, seed=0).flat_map(lambda each: each)

    assert len(assert_resumes(build)) == 12


@pytest.mark.parametrize(
    ("make", "problem"),
    [(lambda n: Dataset.range(n).map(abs), "function"), (lambda n: Dataset.range(n).cache(), "cache")],
)
def test_a_dataset_that_cannot_be_stored_is_refused_and_the_pass_goes_on(make, problem):
    iterator = iter(stream(make).shuffle(3, seed=0))
    next(iterator)
    with pytest.raises(gp.CheckpointError, match=f"{problem}.*flat_map"):
        iterator.state_dict()
    assert len(list(iterator)) == 6


@pytest.mark.parametrize(
    "path", ["os:system", "gpupipe.ops.file_cache:FileCache", "gpupipe.distributed.node:DataService"]
)
def test_a_state_makes_only_plain_operations(path):
    dataset = stream(Dataset.range).shuffle(3, seed=0)
    iterator = iter(dataset)
    next(iterator)
    text = json.dumps(iterator.state_dict()).replace("gpupipe.sources.range:Range", path)
    with pytest.raises(gp.CheckpointError, match="cannot have"):
        iter(dataset).load_state_dict(json.loads(text))


def test_a_state_still_fits_after_a_function_is_mended():
    iterator, resumed = iter(Dataset.range(3).map(lambda x: x)), iter(Dataset.range(3).map(lambda x: x * 10))
    next(iterator)
    resumed.load_state_dict(iterator.state_dict())
    assert listed(resumed) == [10, 20]


@pytest.mark.parametrize("damage", [{"pipeline": None}, {"cursor": [1]}, {"ranks": 1}])
def test_a_damaged_state_is_a_checkpoint_error(damage):
    iterator = iter(Dataset.range(3))
    next(iterator)
    with pytest.raises(gp.CheckpointError, match="damaged"):
        iter(Dataset.range(3)).load_state_dict(iterator.state_dict() | damage)
