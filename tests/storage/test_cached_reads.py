"""A cache notices a change to any file that filled it, however the path was made."""

import functools
import os
import sqlite3
import threading
from contextlib import closing, nullcontext
from pathlib import Path

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.storage.fingerprint import watch
from gpupipe.storage.manifest import read_manifest, write_manifest
from tests.support import listed

Dataset = gp.Dataset


@pytest.fixture
def root(tmp_path):
    (tmp_path / "data").mkdir()
    for index in range(3):
        put(tmp_path / "data", index, index)
    return str(tmp_path / "data")


def put(root, name, value):
    path = Path(root, f"{name}.txt")
    path.write_text(str(value))
    os.utime(path, (value, value))


def generation(folder):
    """Changes whenever the cache is filled."""
    return [path.name for path in folder.rglob("data-*")]


def number(root, index):
    return int(Path(f"{root}/{index}.txt").read_text())


def paths(root):
    return Dataset.range(3).map(lambda i: f"{root}/{i}.txt")


class Source:
    def __init__(self, root):
        self.root = root

    def __len__(self):
        return 3

    def __getitem__(self, index):
        return number(self.root, index)


READERS = {
    "map": lambda root: Dataset.range(3).map(lambda i: np.loadtxt(f"{root}/{i}.txt", int)),
    "threads": lambda root: Dataset.range(3).map(lambda i: number(root, i), 2).prefetch(2),
    "processes": lambda root: Dataset.range(3).map(lambda i: int(np.loadtxt(f"{root}/{i}.txt")), 1, processes=True),
    "read_file": lambda root: paths(root).map(gp.read_file).map(int),
    "lines": lambda root: paths(root).flat_map(lambda path: gp.TextLineDataset(path)).map(int),
    "generator": lambda root: Dataset.from_generator(lambda: (number(root, i) for i in range(3)), np.int64, ()),
    "source": lambda root: Dataset.from_source(Source(root)),
}


@pytest.mark.parametrize("method", ["cache", "snapshot"])
@pytest.mark.parametrize("reader", READERS)
def test_reused_until_a_file_that_was_read_changes(tmp_path, root, reader, method):
    def run():
        return listed(getattr(READERS[reader](root), method)(tmp_path / "kept").prefetch())

    assert run() == [0, 1, 2]
    first = generation(tmp_path / "kept")
    put(root, "unread", 5)
    assert run() == [0, 1, 2] and generation(tmp_path / "kept") == first
    put(root, 1, 7)
    assert run() == [0, 7, 2]
    assert not watch._watches


def test_a_file_that_changes_while_the_cache_fills(tmp_path, root):
    def build():
        return READERS["map"](root).cache(tmp_path / "kept")

    for _ in build():
        put(root, 0, 9)
    assert listed(build()) == [9, 1, 2]


def test_a_file_that_was_missing_or_not_yet_listed(tmp_path, root):
    def or_zero(index):
        try:
            return number(root, index)
        except FileNotFoundError:
            return 0

    def run():
        names = Dataset.from_generator(lambda: sorted(os.listdir(root)), bytes).cache(tmp_path / "names")
        return len(listed(names)), listed(Dataset.range(2, 4).map(or_zero).cache(tmp_path / "values"))

    assert run() == (3, [2, 0])
    put(root, 3, 3)
    assert run() == (4, [2, 3])


def test_relative_paths_follow_the_working_folder(tmp_path, root, monkeypatch):
    put(tmp_path, 0, 8)
    for folder, expected in ((root, [0]), (tmp_path, [8])):
        monkeypatch.chdir(folder)
        assert listed(Dataset.range(1).map(lambda i: number(".", i)).cache(tmp_path / "kept")) == expected


def test_a_url(tmp_path):
    fsspec = pytest.importorskip("fsspec")
    root = f"memory://{tmp_path.name}"
    for text in (b"1", b"22"):
        fsspec.filesystem("memory").pipe({f"{root}/{index}.txt": text for index in range(3)})
        assert listed(paths(root).map(gp.read_file).cache(tmp_path)) == [text] * 3
    fsspec.filesystem("memory").rm(root, recursive=True)


def test_a_database(tmp_path, root):
    def query(sql):
        with closing(sqlite3.connect(f"{root}/rows.db")) as database, database:
            return database.execute(sql).fetchall()

    query("create table t (x)")
    for count in (1, 2):
        query("insert into t values (1)")
        os.utime(f"{root}/rows.db", (count, count))
        assert (
            len(listed(Dataset.from_generator(lambda: query("select x from t"), (int,)).cache(tmp_path / "c"))) == count
        )


def test_a_cache_of_a_cache(tmp_path, root):
    def inner():
        return READERS["map"](root).cache(tmp_path / "inner")

    list(inner())
    assert listed(inner().cache(tmp_path / "outer")) == [0, 1, 2]
    put(root, 1, 7)
    assert listed(inner().cache(tmp_path / "outer")) == [0, 7, 2]


def test_the_consumers_files_scratch_files_and_other_caches_are_no_inputs(tmp_path, root):
    def through_scratch(index):
        scratch = Path(f"{root}/{index}.tmp")
        scratch.write_text(str(index))
        value = int(scratch.read_text())
        scratch.unlink()
        return value

    def run():
        caches = (Dataset.range(3).map(through_scratch).cache(tmp_path / "a"), Dataset.range(3).cache(tmp_path / "b"))
        for _ in Dataset.zip(*(each.prefetch(1) for each in caches)):
            put(root, 0, number(root, 0) + 1)
        return generation(tmp_path)

    assert run() == run()


def test_an_abandoned_pass_stops_watching(tmp_path, root):
    threads = threading.active_count()
    with iter(READERS["map"](root).cache(tmp_path / "kept")) as iterator:
        next(iterator)
        assert len(watch._watches) == 1
    assert not watch._watches and threading.active_count() <= threads


def test_reads_that_cannot_be_seen_are_reused_only_with_a_version(tmp_path, root):
    pa = pytest.importorskip("pyarrow")

    def run(**options):
        dataset = Dataset.range(3).map(lambda i: int(pa.memory_map(f"{root}/{i}.txt").read()))
        return listed(dataset.cache(tmp_path / "kept", **options))

    assert run() == [0, 1, 2]
    put(root, 1, 7)
    with pytest.warns(UserWarning, match=r"memory_map.*version="):
        assert run() == [0, 7, 2]
    assert run(version=1) == [0, 7, 2]
    first = generation(tmp_path / "kept")
    assert run(version=1) == [0, 7, 2] and generation(tmp_path / "kept") == first


def test_compiled_code_that_is_given_listed_files_needs_no_version(tmp_path, root):
    pa = pytest.importorskip("pyarrow")

    def run():
        files = Dataset.list_files(f"{root}/*", shuffle=False)
        list(files.map(lambda path: int(pa.memory_map(path.decode()).read())).cache(tmp_path / "kept"))
        return generation(tmp_path / "kept")

    assert run() == run()


@pytest.mark.parametrize("keeper", ["function", "cache"])
def test_files_that_were_read_before_the_pass(tmp_path, root, keeper):
    def build():
        read = functools.cache(number) if keeper == "function" else number
        dataset = Dataset.range(3).map(lambda i: read(root, i))
        return dataset if keeper == "function" else dataset.cache()

    used = build()
    assert listed(used) == listed(used.cache(tmp_path / "kept"))
    put(root, 1, 7)
    assert listed(build().cache(tmp_path / "kept")) == [0, 7, 2]


def forget_reads(folder):
    """Leaves the record that a cache has if its writer did not watch."""
    (path,) = folder.rglob("gpupipe.json")
    manifest = read_manifest(path, "dataset")
    manifest["fingerprint"] = {key: manifest["fingerprint"][key] for key in ("digest", "files")}
    del manifest["checksum"]
    write_manifest(path, "dataset", manifest)


@pytest.mark.parametrize(
    ("build", "reused"),
    [
        (lambda root: Dataset.range(3).map(lambda x: print(end="") or x), True),
        (lambda root: Dataset.list_files(f"{root}/*", shuffle=False).map(gp.read_file), True),
        (lambda root: gp.TextLineDataset(f"{root}/1.txt").map(int), True),
        (lambda root: gp.TextLineDataset(paths(root)), False),
        *((reader, False) for reader in READERS.values()),
    ],
)
def test_a_cache_with_no_record_of_its_reads(tmp_path, root, build, reused):
    list(build(root).cache(tmp_path / "kept"))
    forget_reads(tmp_path / "kept")
    first = generation(tmp_path / "kept")
    list(build(root).cache(tmp_path / "kept"))
    assert (generation(tmp_path / "kept") == first) == reused


@pytest.mark.parametrize("reader_func", [None, lambda shards: shards.flat_map(lambda shard: shard)])
def test_a_state_goes_on_with_the_unproven_files_that_it_was_reading(tmp_path, root, reader_func):
    def build():
        return READERS["map"](root).snapshot(tmp_path / "kept", reader_func=reader_func)

    list(build())
    iterator = iter(build())
    next(iterator)
    forget_reads(tmp_path / "kept")
    resumed = iter(build())
    resumed.load_state_dict(iterator.state_dict())
    assert listed(resumed) == [1, 2]


@pytest.mark.parametrize("changed", [False, True])
def test_a_save_resumes_only_if_the_files_that_it_read_are_the_same(tmp_path, root, changed):
    def save():
        READERS["map"](root).save(tmp_path / "saved", checkpoint_args={"directory": tmp_path / "progress"})

    os.remove(f"{root}/2.txt")
    with pytest.raises(FileNotFoundError):
        save()
    first = generation(tmp_path / "saved")
    put(root, 2, 2)
    put(root, 0, 9 * changed)
    with pytest.warns(UserWarning, match=r"0\.txt has changed") if changed else nullcontext():
        save()
    assert listed(Dataset.load(tmp_path / "saved")) == [9 * changed, 1, 2]
    assert (generation(tmp_path / "saved") != first) == changed and not list(tmp_path.rglob("*.journal"))
