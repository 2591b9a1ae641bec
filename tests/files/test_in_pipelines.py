"""The readers together with the rest of the engine."""

import os

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.storage import filesystem
from tests.files.wire import example, framed
from tests.support import assert_resumes, listed

PARSE = gp.parse_example({"n": gp.FixedLenFeature((), int, -1), "ids": gp.VarLenFeature(np.int64)})


@pytest.fixture
def shards(tmp_path):
    for index, numbers in enumerate([range(3), range(3, 8)]):
        (tmp_path / f"{index}.tfrecord").write_bytes(framed(example(n=[n], ids=[n] * (n % 3 + 1)) for n in numbers))
    return gp.Dataset.list_files(tmp_path / "*.tfrecord", shuffle=False)


def numbers(dataset):
    return [row["n"] for row in listed(dataset.map(PARSE))]


def test_inside_interleave(shards):
    assert numbers(shards.interleave(gp.TFRecordDataset, 2)) == [0, 3, 1, 4, 2, 5, 6, 7]
    assert_resumes(lambda: shards.interleave(lambda path: gp.TFRecordDataset(path).batch(2), 2).map(PARSE).prefetch())


def test_ignore_errors_skips_damage(shards, tmp_path):
    data = bytearray((tmp_path / "0.tfrecord").read_bytes())
    data[15] ^= 1
    (tmp_path / "0.tfrecord").write_bytes(data[:-1])
    assert numbers(gp.TFRecordDataset(shards).ignore_errors()) == [1, 3, 4, 5, 6, 7]


def test_lists_are_joined_after_parsing(shards, device):
    rows = gp.TFRecordDataset(shards).take(3).to_device(device).map(PARSE)
    assert listed(rows.ragged_batch(3)) == [{"n": [0, 1, 2], "ids": [[0], [1, 1], [2, 2, 2]]}]
    assert listed(rows.padded_batch(3)) == [{"n": [0, 1, 2], "ids": [[0, 0, 0], [1, 1, 0], [2, 2, 2]]}]
    assert listed(gp.TFRecordDataset(shards).take(3).batch(2).map(PARSE).unbatch()) == listed(rows)


def test_graphs_round_trip(shards, tmp_path):
    pq = pytest.importorskip("pyarrow.parquet")
    pq.write_table(pytest.importorskip("pyarrow").table({"n": [1, None]}), tmp_path / "rows.parquet")
    for dataset in (
        shards.map(gp.read_file).map(gp.hash_bucket(99)),
        gp.TFRecordDataset(shards, num_parallel_reads=2).map(PARSE),
        gp.FixedLengthRecordDataset(tmp_path / "0.tfrecord", 1, 2, 3),
        gp.Dataset.from_parquet(tmp_path / "rows.parquet", ["n"], {"n": 0}),
    ):
        assert listed(gp.graph.from_json(gp.graph.to_json(dataset))) == listed(dataset)


def test_a_lost_connection_skips_nothing(shards, monkeypatch):
    open_file, failures = filesystem.open_file, [ConnectionError()]

    def flaky(path):
        if path.endswith("1.tfrecord") and failures:
            raise failures.pop()
        return open_file(path)

    monkeypatch.setattr(filesystem, "open_file", flaky)
    iterator, seen = iter(gp.TFRecordDataset(shards).map(PARSE)), []
    with pytest.raises(ConnectionError):
        for row in iterator:
            seen.append(row["n"])
    assert seen + [row["n"] for row in iterator] == list(range(8))


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts open files through /proc")
def test_abandoned_iterators_close_their_files(shards):
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(50):
        next(iter(gp.TFRecordDataset(shards, num_parallel_reads=2)))
    assert len(os.listdir("/proc/self/fd")) <= before
