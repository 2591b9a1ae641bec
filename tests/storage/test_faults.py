"""Whatever goes wrong, the result is the right data or a named error, and the previous data is intact."""

import errno
import itertools
import json
import os
import re
import shutil
import threading

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.storage import durable, manifest
from gpupipe.storage.blocks.compression import codec_for
from tests.storage.faults import disk_full_at, in_child, killed_at
from tests.support import listed

Dataset = gp.Dataset


class Saved:
    compression = None

    def source(self, n):
        return Dataset.range(n, n + 4).map(lambda x: (x, np.arange(x % 3), np.zeros((1, x % 2))))

    def write(self, folder, n):
        self.source(n).save(folder, self.compression, shard_func=lambda x, *rest: x >= n + 3)

    def read(self, folder):
        found = listed(Dataset.load(folder))
        assert sorted(found) == listed(self.source(found[0][0]))
        return found[0][0]


class Compressed(Saved):
    compression = "GZIP"


class Simple:
    def write(self, folder, n):
        Dataset.range(n, n + 4).save(folder)

    def read(self, folder):
        first, *rest = listed(Dataset.load(folder))
        assert rest == [first + 1, first + 2, first + 3]
        return first


class Cached(Simple):
    def write(self, folder, n):
        assert listed(Dataset.range(n, n + 4).cache(folder)) == list(range(n, n + 4))


class Checkpointed:
    def objects(self, n):
        return gp.Checkpoint(step=n, w=np.full(5, n), iterator=iter(Dataset.range(3)))

    def write(self, folder, n):
        self.objects(n).write(folder / "run")

    def restore(self, checkpoint, folder):
        checkpoint.read(folder / "run").assert_consumed()

    def read(self, folder):
        checkpoint = self.objects(-1)
        try:
            self.restore(checkpoint, folder)
        finally:
            assert (checkpoint.w == checkpoint.step).all()
        return checkpoint.step


class Managed(Checkpointed):
    def write(self, folder, n):
        gp.CheckpointManager(self.objects(n), folder, max_to_keep=1).save()

    def restore(self, checkpoint, folder):
        if gp.CheckpointManager(checkpoint, folder, max_to_keep=1).restore_or_initialize() is None:
            raise FileNotFoundError


class Arrays:
    def write(self, folder, n):
        gp.save_arrays(folder / "arrays.safetensors", {"w": np.full(5, n)})

    def read(self, folder):
        (value,) = set(gp.restore_array(folder / "arrays.safetensors", "w", np.int64, [5]).tolist())
        return value


def kinds(*classes):
    return pytest.mark.parametrize("kind", [each() for each in classes], ids=[each.__name__ for each in classes])


WRITERS = kinds(Simple, Cached, Checkpointed, Managed, Arrays)


def files(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def read_or_none(kind, folder):
    try:
        return kind.read(folder)
    except FileNotFoundError:
        return None


@WRITERS
@pytest.mark.parametrize("previous", [None, 10])
def test_killed_at_every_step(tmp_path, monkeypatch, kind, previous):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # a killed process loses nothing unsynced
    kind.write(tmp_path / "clean", 30)
    seen = []
    for step in itertools.count():
        folder = tmp_path / str(step)
        if previous:
            kind.write(folder, previous)
        killed = killed_at(step, lambda folder=folder: kind.write(folder, 20))
        seen.append(read_or_none(kind, folder))
        kind.write(folder, 30)
        assert kind.read(folder) == 30 and len(files(folder)) == len(files(tmp_path / "clean"))
        if not killed:
            break
    assert [value for value, _ in itertools.groupby(seen)] == [previous, 20]


@WRITERS
def test_disk_full_at_every_step(tmp_path, monkeypatch, kind):
    for step in itertools.count():
        folder = tmp_path / str(step)
        kind.write(folder, 10)
        before = files(folder)
        error = disk_full_at(step, lambda folder=folder: kind.write(folder, 20), monkeypatch)
        if error is None:
            break
        assert error.errno == errno.ENOSPC and str(folder) in str(error)
        assert kind.read(folder) in (10, 20)
        if kind.read(folder) == 10 and not isinstance(kind, Managed):
            assert files(folder) == before
    assert step > 3


def test_a_failed_background_sync_fails_the_save(tmp_path, monkeypatch):
    def fsync(descriptor):
        if threading.current_thread().name == "gpupipe-sync":
            raise OSError(errno.EIO, "lost")

    monkeypatch.setattr(durable, "_SYNC_STEP_BYTES", 1)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="lost"):
        Dataset.range(9).save(tmp_path)
    assert files(tmp_path) == []


@kinds(Saved, Checkpointed, Arrays)
def test_everything_is_synced_before_the_rename(tmp_path, monkeypatch, kind):
    unsynced, real = set(), {name: getattr(os, name) for name in ("pwrite", "fsync", "replace")}
    renames = []

    def pwrite(descriptor, *rest):
        unsynced.add(os.fstat(descriptor).st_ino)
        return real["pwrite"](descriptor, *rest)

    def replace(*paths):
        renames.append(set(unsynced))
        real["replace"](*paths)
        unsynced.add(paths[1].parent.stat().st_ino)

    monkeypatch.setattr(os, "pwrite", pwrite)
    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(os, "fsync", lambda descriptor: unsynced.discard(os.fstat(descriptor).st_ino))
    kind.write(tmp_path, 10)
    assert renames == [set()] and not unsynced


@WRITERS
def test_two_writers_and_a_reader_at_once(tmp_path, kind):
    kind.write(tmp_path, 0)
    count = len(files(tmp_path))
    writers = [in_child(lambda n=n: [kind.write(tmp_path, n + turn) for turn in range(8)]) for n in (100, 200)]
    seen = {kind.read(tmp_path) for _ in range(40)}
    assert [wait() for wait in writers] == [0, 0]
    assert seen | {kind.read(tmp_path)} <= {0, *range(100, 108), *range(200, 208)}
    assert kind.read(tmp_path) and len(files(tmp_path)) == count


def test_saving_over_a_cache_that_this_thread_is_filling(tmp_path):
    iterator = iter(Dataset.range(9).map(lambda x: print(end="") or x).cache(tmp_path))
    next(iterator)
    with pytest.raises(OSError, match="still writing"):
        Dataset.range(3).save(tmp_path)
    assert listed(iterator) == list(range(1, 9))


READERS = kinds(Saved, Compressed, Checkpointed, Managed, Arrays)


@READERS
def test_truncated_extended_or_missing(tmp_path, kind):
    kind.write(tmp_path, 10)
    for path in files(tmp_path):
        whole = path.read_bytes()
        for damaged in (b"", whole[:7], whole[: len(whole) // 2], whole[:-1], whole + b"0"):
            path.write_bytes(damaged)
            with pytest.raises(gp.DataLossError, match=re.escape(str(path))):
                kind.read(tmp_path)
        path.unlink()
        with pytest.raises((gp.DataLossError, FileNotFoundError), match=re.escape(str(path))):
            kind.read(tmp_path)
        path.write_bytes(whole)
    assert kind.read(tmp_path) == 10


@READERS
def test_a_flipped_bit_in_each_file(tmp_path, kind):
    kind.write(tmp_path, 10)
    rng = np.random.default_rng(0)
    for path in files(tmp_path):
        whole = path.read_bytes()
        ends = len(whole) - 1 - np.arange(0, 40, 7)
        for place in (0, 9, *rng.integers(0, len(whole), 6 if len(whole) > 4096 else 60), *ends):
            damaged = bytearray(whole)
            damaged[place] ^= 1 << rng.integers(8)
            path.write_bytes(damaged)
            with pytest.raises(gp.DataLossError, match=re.escape(str(path))):
                kind.read(tmp_path)
        path.write_bytes(whole)


@pytest.mark.parametrize("compression", [None, "ZSTD"])
def test_damage_shows_before_any_wrong_element(tmp_path, device, compression):
    values = np.random.default_rng(0).integers(0, 255, (64, 1 << 15), np.uint8)
    Dataset.from_tensor_slices(values).save(tmp_path, compression)
    (path,) = tmp_path.rglob("*.safetensors")
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    path.write_bytes(damaged)
    loaded = Dataset.load(tmp_path).to_device(device)
    assert listed(loaded.take(2)) == values[:2].tolist()
    for dataset in (loaded, loaded.shuffle(64, seed=0).batch(8), loaded.map(lambda x: x + 1).prefetch(2)):
        with pytest.raises(gp.DataLossError, match=path.name):
            list(dataset)


def test_changed_while_open(tmp_path):
    Dataset.range(50_000).save(tmp_path)
    loaded = Dataset.load(tmp_path).batch(50_000)
    list(loaded)
    (path,) = tmp_path.rglob("*.safetensors")
    with path.open("r+b") as file:
        file.seek(9000)
        file.write(b"x")
    os.utime(path, (0, 0))
    with pytest.raises(gp.DataLossError, match="checksum"):
        list(loaded)
    os.truncate(path, 5000)
    with pytest.raises(gp.DataLossError, match="cut"):
        list(loaded)


def forge(path, change):
    """Change a manifest, and give it a checksum that matches."""
    document = json.loads(path.read_text())
    change(document)
    del document["checksum"]
    manifest.write_manifest(path, document.pop("format").removeprefix("gpupipe."), document)


def put(*steps):
    def change(document):
        for step in steps[:-2]:
            document = document[step]
        document[steps[-2]] = steps[-1]

    return change


@pytest.mark.parametrize(
    "change",
    [
        put("generation", ".."),
        put("generation", "../outside"),
        put("columns", 0, "values", "file", "../../outside/0.values.safetensors"),
        put("columns", 0, "values", "file", "/0.values.safetensors"),
        put("elements", 5),
        put("elements", 10**15),
        put("elements", 10**40),
        put("elements", -1),
        put("elements", "4"),
        put("columns", 0, "values", "size", 10**15),
        put("columns", 0, "values", "stored", 10**15),
        put("columns", 0, "values", "block", 0),
        put("columns", 0, "values", "block", 10**12),
        put("columns", 0, "usual", "shape", [10**9, 10**9]),
        put("columns", 0, "usual", "shape", [-1]),
        put("columns", 0, "usual", "dtype", "O"),
        put("columns", 1, "usual", "dtype", "complex128"),
        put("columns", 1, "layout", "dense"),
        put("columns", 0, "layout", "pickle"),
        put("columns", []),
        put("compression", "LZ4"),
        put("structure", 0),
        put("structure", {"tuple": 3}),
    ],
)
@kinds(Saved, Compressed)
def test_a_manifest_that_lies(tmp_path, kind, change):
    kind.write(tmp_path / "saved", 10)
    shutil.copytree(next((tmp_path / "saved").glob("data-*")), tmp_path / "outside")
    forge(tmp_path / "saved" / "gpupipe.json", change)
    with pytest.raises(gp.DataLossError, match="saved"):
        kind.read(tmp_path / "saved")


def test_offsets_that_point_outside_the_values(tmp_path):
    Dataset.from_tensor_slices((gp.Ragged([1, 2, 3], [0, 1, 3]), gp.Ragged(np.arange(900), [0, 1, 900]))).save(tmp_path)
    forge(tmp_path / "gpupipe.json", lambda it: it["columns"][0].update(offsets=it["columns"][1]["offsets"]))
    for dataset in (Dataset.load(tmp_path), Dataset.load(tmp_path).shuffle(2).padded_batch(2)):
        with pytest.raises(gp.DataLossError, match="offset"):
            list(dataset)


@pytest.mark.parametrize("name", ["GZIP", "ZSTD"])
def test_a_block_never_expands_past_its_size(name):
    codec = codec_for(name)
    assert len(codec.decompress(codec.compress(bytes(1 << 24)), 100)) <= 101


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("ckpt-1.index", put("data", "../outside.safetensors")),
        ("ckpt-1.index", put("tree", "children", 1, 1, "key", "absent")),
        ("ckpt-1.index", put("tree", "children", 1, 1, "type", "pickle")),
        ("ckpt-1.index", put("tree", "children", 1, 1, {"type": "alias", "key": "w", "of": "w"})),
        ("checkpoint", put("kept", [["../outside", 1]])),
        ("checkpoint", put("unsettled", ["../outside"])),
    ],
)
def test_a_checkpoint_that_lies(tmp_path, name, change):
    Managed().write(tmp_path / "run", 10)
    shutil.copy(next(tmp_path.rglob("*.safetensors")), tmp_path / "outside.safetensors")
    forge(tmp_path / "run" / name, change)
    with pytest.raises(gp.DataLossError, match=name):
        Managed().read(tmp_path / "run")


@pytest.mark.parametrize(
    "header",
    [
        {"w": {"dtype": "I64", "shape": [10**15], "data_offsets": [0, 8 * 10**15]}},
        {"w": {"dtype": "I64", "shape": [5], "data_offsets": [0, 8]}},
        {"w": {"dtype": "I64", "shape": [5], "data_offsets": [-8, 32]}},
        [],
    ],
)
def test_an_array_header_that_lies(tmp_path, header):
    text = json.dumps(header).encode()
    (tmp_path / "arrays.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + bytes(40))
    with pytest.raises(gp.DataLossError, match="arrays"):
        Arrays().read(tmp_path)


def test_oversized_and_overdeep_manifests(tmp_path, monkeypatch):
    monkeypatch.setattr(manifest, "MOST_BYTES", 200_000)
    for text, words in (("[" * 100_000, "damaged"), (" " * 300_000, "limit")):
        (tmp_path / "gpupipe.json").write_text(text)
        with pytest.raises(gp.DataLossError, match=words):
            Dataset.load(tmp_path)


@kinds(Simple, Checkpointed, Managed, Arrays)
def test_a_newer_format(tmp_path, monkeypatch, kind):
    with monkeypatch.context() as patch:
        patch.setattr(manifest, "VERSION", 2)
        patch.setattr("gpupipe.storage.tensor_file.VERSION", 2)
        kind.write(tmp_path, 10)
    with pytest.raises(gp.DataLossError, match=r"version 2.*upgrade"):
        kind.read(tmp_path)
