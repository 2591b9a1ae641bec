import itertools
import os
import warnings

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.storage import tensor_file
from gpupipe.storage.blocks import buffer_file
from tests.storage.faults import killed_at
from tests.support import listed

Dataset = gp.Dataset


@pytest.mark.parametrize(
    ("options", "files"), [({"max_to_keep": 50}, 81), ({"max_to_keep": 50, "checkpoint_interval": 5}, 17), ({}, 11)]
)
def test_files_left_behind(tmp_path, options, files):
    counter = np.zeros((), np.int64)
    Dataset.range(40).save(
        tmp_path / "a", checkpoint_args={"directory": tmp_path / "c", "step_counter": counter, **options}
    )
    assert (len(os.listdir(tmp_path / "c")), counter) == (files, 40)
    assert listed(Dataset.load(tmp_path / "a")) == list(range(40))


@pytest.mark.parametrize("options", [{"other": 1}, {"step_counter": 0}, {"step_counter": np.zeros(())}])
def test_bad_arguments(tmp_path, options):
    with pytest.raises(TypeError, match="checkpoint_args"):
        Dataset.range(4).save(tmp_path / "a", checkpoint_args={"directory": tmp_path / "c", **options})
    assert not os.listdir(tmp_path)


def noted(x):
    """Reads its settings from the environment, so that every run has the same fingerprint."""
    if str(x) == os.environ.get("FAIL_AT"):
        raise ConnectionError
    os.environ["SEEN"] = os.environ.get("SEEN", "") + f"{x} "
    return x, np.full(x, x), "t" * x


def seen():
    return list(map(int, os.environ.pop("SEEN", "").split()))


def save(folder, compression=None, dataset=None, **options):
    arguments = {"directory": folder / "checkpoints", "checkpoint_interval": 5, "max_to_keep": 1, **options}
    (dataset or Dataset.range(20).map(noted)).save(folder, compression, lambda x, *rest: x % 2, arguments)


def use_blocks_of(size, monkeypatch):
    for module in (buffer_file, tensor_file):
        monkeypatch.setattr(module, "BLOCK_BYTES", size)


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    use_blocks_of(64, monkeypatch)
    monkeypatch.setenv("SEEN", "")

    def run(*args, at=13, **options):
        monkeypatch.setenv("FAIL_AT", str(at))
        with pytest.raises(ConnectionError):
            save(tmp_path, *args, **options)
        monkeypatch.delenv("FAIL_AT")
        return seen()

    return run


EXPECTED = [(x, [x] * x, b"t" * x) for x in range(20)]


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_goes_on_where_it_stopped(tmp_path, interrupted, compression):
    interrupted(compression, at=7)
    assert interrupted(compression)[0] == 5
    counter = np.zeros((), np.int32)
    save(tmp_path, compression, step_counter=counter)
    assert (seen(), counter, listed(Dataset.load(tmp_path))) == (list(range(10, 20)), 20, EXPECTED)
    save(tmp_path, compression)
    assert (seen(), listed(Dataset.load(tmp_path))) == (list(range(20)), EXPECTED)


def test_what_was_written_after_the_checkpoint_is_dropped(tmp_path, interrupted):
    def longer_before_a_failure(x):
        return noted(x)[0], np.zeros(99 if x > 4 and "FAIL_AT" in os.environ else 1)

    dataset = Dataset.range(9).map(longer_before_a_failure)
    interrupted(dataset=dataset, at=8)
    save(tmp_path, dataset=dataset)
    assert seen() == [5, 6, 7, 8] and listed(Dataset.load(tmp_path)) == [(x, [0]) for x in range(9)]
    assert not list(tmp_path.rglob("*offsets*"))


def test_an_unseeded_shuffle_goes_on_in_its_order(tmp_path, interrupted):
    def build():
        return Dataset.range(20).shuffle(4).map(noted)

    interrupted(dataset=build())
    save(tmp_path, dataset=build())
    assert len(seen()) < 20 and sorted(listed(Dataset.load(tmp_path))) == EXPECTED


@pytest.mark.parametrize("change", ["pipeline", "values", "journal", "checkpoint"])
def test_starts_again_rather_than_mix_or_keep_damage(tmp_path, interrupted, change):
    interrupted()
    if change != "pipeline":
        pattern = {"values": "1.values.safetensors", "journal": "1.values.journal", "checkpoint": "*.index"}[change]
        (path,) = tmp_path.rglob(pattern)
        damaged = bytearray(path.read_bytes())
        damaged[4100 if change == "values" else 10] ^= 1
        path.write_bytes(damaged)
    with pytest.warns(UserWarning, match="starts again"):
        save(tmp_path, dataset=Dataset.range(20).map(lambda x: noted(x)) if change == "pipeline" else None)
    assert (seen(), listed(Dataset.load(tmp_path))) == (list(range(20)), EXPECTED)


def test_a_models_checkpoints_are_left_alone(tmp_path):
    gp.CheckpointManager(gp.Checkpoint(step=1), tmp_path / "checkpoints", 1).save()
    with pytest.raises(FileExistsError, match="other checkpoints"):
        save(tmp_path)
    assert gp.read_checkpoint(tmp_path / "checkpoints")["step"] == 1


def test_killed_at_every_step(tmp_path, monkeypatch):
    use_blocks_of(16, monkeypatch)
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # a killed process loses nothing unsynced

    def write(folder):
        arguments = {"directory": folder / "c", "checkpoint_interval": 3, "max_to_keep": 1}
        Dataset.range(7).save(folder / "a", checkpoint_args=arguments)

    write(tmp_path / "clean")
    for step in itertools.count():
        folder = tmp_path / str(step)
        killed = killed_at(step, lambda folder=folder: write(folder))
        with warnings.catch_warnings(action="error"):
            write(folder)
        assert listed(Dataset.load(folder / "a")) == list(range(7))
        assert len(list((folder / "a").rglob("*"))) == 3
        if not killed:
            break
