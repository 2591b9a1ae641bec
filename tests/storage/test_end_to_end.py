import json
import os
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.cli import main
from gpupipe.storage.blocks import buffers, verified
from tests.storage import training_run

Dataset = gp.Dataset


def test_a_killed_training_run_ends_with_the_same_weights(tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 6)).astype(np.float32)
    Dataset.from_tensor_slices((x, x[:, :3].argmax(1))).save(tmp_path / "data")
    training_run.main(tmp_path / "whole")

    def run(*arguments):
        command = [sys.executable, "-m", "tests.storage.training_run", tmp_path / "killed", *arguments]
        finished = subprocess.run(command, stdout=subprocess.PIPE, cwd=os.path.dirname(os.path.dirname(gp.__file__)))
        return finished.returncode, int(finished.stdout)

    assert [run("8"), run("22"), run()] == [(-signal.SIGKILL, 0), (-signal.SIGKILL, 5), (0, 20)]
    whole, resumed = (gp.restore_array(tmp_path / name / "final", "w") for name in ("whole", "killed"))
    assert whole.tobytes() == resumed.tobytes() and ((x @ whole).argmax(1) == x[:, :3].argmax(1)).mean() > 0.8


@pytest.mark.parametrize("compression", [None, "ZSTD"])
def test_memory_is_flat_at_ten_times_the_size(tmp_path, monkeypatch, compression):
    monkeypatch.setattr(buffers, "CACHE_BYTES", 4 << 20)

    def peak(rows):
        source = Dataset.from_tensor_slices(np.broadcast_to(np.arange(4096), (rows, 4096)))
        tracemalloc.start()
        try:
            source.save(tmp_path, compression)
            assert sum(map(len, Dataset.load(tmp_path).shuffle(rows, seed=0).batch(64))) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # The first run also loads kernels. The large one is 128 MiB.
    peak(410)
    assert peak(4095) < peak(410) + (24 << 20)


def test_restoring_far_into_a_pass_reads_only_the_next_rows(tmp_path, monkeypatch):
    count = 2 * 10**8
    Dataset.from_tensor_slices(np.broadcast_to(np.int8(7), count)).save(tmp_path, "ZSTD")

    def build():
        return iter(Dataset.load(tmp_path).shuffle(count, seed=0).skip(10**8).take(8).batch(4))

    iterator, resumed = build(), build()
    next(iterator)
    state = iterator.state_dict()
    hashed, checksum = [], verified.checksum
    monkeypatch.setattr(verified, "checksum", lambda data: hashed.append(1) or checksum(data))
    resumed.load_state_dict(state)
    assert next(resumed).tolist() == [7] * 4
    assert len(hashed) <= 8 and len(json.dumps(state)) < 2000


@pytest.fixture
def stored(tmp_path):
    Dataset.from_tensor_slices({"x": np.zeros((6, 2), "f4"), "t": ["a"] * 6}).save(tmp_path / "dataset", "GZIP")
    list(Dataset.range(3).snapshot(tmp_path / "snapshots"))
    checkpoint = gp.Checkpoint(model={"w\x1b[2J": np.ones(3)}, step=2)
    checkpoint.write(tmp_path / "single" / "run")
    gp.CheckpointManager(checkpoint, tmp_path / "managed", 2).save()
    gp.save_arrays(tmp_path / "arrays" / "a.safetensors", {"w": np.ones((2, 3), "i2")})
    return tmp_path


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("dataset", ["6 elements", "GZIP", "['x']: TensorSpec(shape=(2,), dtype=float32)"]),
        ("snapshots", ["cache of 3 elements"]),
        ("single/run", [r"model/w\x1b[2J: float64 (3,)", "step: int64 ()"]),
        ("single/run.index", ["checkpoint of 2 values"]),
        ("managed", ["ckpt-1"]),
        ("arrays/a.safetensors", ["w: int16 (2, 3)"]),
    ],
)
def test_inspect_and_verify(stored, capsys, path, words):
    assert main(["inspect", str(stored / path)]) == main(["verify", str(stored / path)]) == 0
    printed = capsys.readouterr().out
    assert all(word in printed for word in words) and printed.endswith(": ok\n")
    victim = min((stored / path.partition("/")[0]).rglob("*.safetensors"))
    damaged = bytearray(victim.read_bytes())
    damaged[4096 if len(damaged) > 4096 else -1] ^= 1
    victim.write_bytes(damaged)
    assert main(["verify", str(stored / path)]) == 1
    assert str(victim) in capsys.readouterr().err


def test_nothing_to_inspect(tmp_path, capsys):
    assert main(["inspect", str(tmp_path)]) == main(["verify", str(tmp_path / "absent")]) == 1
    assert "there is no" in capsys.readouterr().err
