import os
import zipfile

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense
from gpupipe.core.text import text_array
from gpupipe.ops.read_file import paths_of
from gpupipe.storage import filesystem, urls
from tests.support import assert_resumes, listed, outcomes

fsspec = pytest.importorskip("fsspec")
NAMES = ["a.txt", "b.txt", "café.txt", "sub/d.txt"]


@pytest.fixture(params=["local", "s3"])
def root(request, tmp_path):
    root = str(tmp_path) if request.param == "local" else request.getfixturevalue("s3")
    for name in [*NAMES, ".hidden.txt"]:
        with fsspec.open(f"{root}/{name}", "wb") as file:
            file.write(name.encode())
    return root


def test_glob_and_walk(root):
    assert filesystem.glob(f"{root}/*.txt") == [f"{root}/{name}" for name in NAMES[:3]]
    assert filesystem.glob(f"{root}/**/*.txt") == [f"{root}/{name}" for name in NAMES]
    assert filesystem.glob(f"{root}/.*.txt") == [f"{root}/.hidden.txt"]
    assert filesystem.walk(root) == [".hidden.txt", *NAMES]
    assert filesystem.size(filesystem.join(root, "sub", "d.txt").encode()) == 9
    with pytest.raises(FileNotFoundError):
        filesystem.walk(f"{root}/absent")


def test_read_ahead_spans_blocks_and_seeks(s3, monkeypatch):
    monkeypatch.setattr(urls, "BLOCK_BYTES", 1000)
    data = np.random.default_rng(0).bytes(7500)
    fsspec.filesystem("s3").pipe(f"{s3}/data", data)
    with filesystem.open_file(f"{s3}/data") as file:
        assert file.read(2500) == data[:2500]
        file.seek(6999)
        assert file.read() == data[6999:]
        file.seek(10)
        assert file.read(5) == data[10:15]


def test_chained_url(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("one.txt", "1")
        archive.writestr("two.txt", "2")
    files = gp.Dataset.list_files(f"zip://*.txt::{tmp_path}/all.zip", shuffle=False)
    assert listed(files.map(gp.read_file)) == [b"1", b"2"]


def test_walk_follows_links_but_not_loops(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real" / "x").touch()
    (tmp_path / "link").symlink_to(tmp_path / "real")
    (tmp_path / "real" / "up").symlink_to(tmp_path)
    assert filesystem.walk(tmp_path) == ["link/x", "real/x"]


def test_list_and_read(root):
    files = gp.Dataset.list_files([f"{root}/sub/*", f"{root}/*.txt"], shuffle=False)
    contents = [name.encode() for name in NAMES]
    assert len(files) == 4
    assert listed(files.map(gp.read_file)) == contents
    assert listed(files.batch(3).map(gp.read_file)) == [contents[:3], contents[3:]]
    assert listed(files.map(gp.read_file).batch(3)) == [contents[:3], contents[3:]]
    assert listed(files.map(lambda path: len(gp.read_file(path)))) == list(map(len, contents))


def test_a_pattern_that_matches_nothing_is_an_error(root):
    with pytest.raises(FileNotFoundError, match=r"\*\.jpg"):
        gp.Dataset.list_files([f"{root}/*.txt", f"{root}/*.jpg"])


def test_a_name_with_brackets_is_not_a_pattern(tmp_path):
    (tmp_path / "photo[1].jpg").touch()
    assert listed(gp.Dataset.list_files(tmp_path / "photo[1].jpg")) == [os.fsencode(tmp_path / "photo[1].jpg")]


def test_shuffled_listing(tmp_path):
    for index in range(12):
        (tmp_path / f"{index}.txt").write_text(str(index))
    files = gp.Dataset.list_files(tmp_path / "*", seed=1)
    first, second = listed(files), listed(files)
    assert first != second and sorted(first) == sorted(second)
    assert_resumes(lambda: gp.Dataset.list_files(tmp_path / "*").map(gp.read_file))
    with pytest.raises(ValueError, match="list_files a seed"):
        gp.Dataset.list_files(tmp_path / "*").shard(2, 0)


def test_a_state_of_other_files_is_refused(tmp_path):
    (tmp_path / "a").touch()
    state = iter(gp.Dataset.list_files(tmp_path / "*")).state_dict()
    (tmp_path / "a").rename(tmp_path / "b")
    with pytest.raises(gp.CheckpointError):
        iter(gp.Dataset.list_files(tmp_path / "*")).load_state_dict(state)


def test_a_missing_file_takes_one_position(root):
    paths = gp.Dataset.from_tensor_slices([f"{root}/{name}" for name in ("a.txt", "absent", "b.txt")])
    assert outcomes(paths.map(gp.read_file)) == [b"a.txt", "FileNotFoundError", b"b.txt"]
    assert outcomes(gp.Dataset.range(2).map(gp.read_file)) == ["SpecError"] * 2


def test_files_of_other_shards_are_not_read(tmp_path, monkeypatch):
    seen = []
    monkeypatch.setattr(filesystem, "read", lambda path: seen.append(path) or b"")
    listed(gp.Dataset.from_tensor_slices(list("abcdef")).map(gp.read_file).shard(3, 1))
    assert sorted(seen) == [b"b", b"e"]


def test_contents_keep_their_paths(tmp_path):
    paths = [str(tmp_path / name) for name in "abcd"]
    for path in paths:
        open(path, "w").close()
    (chunk,) = gp.read_file.apply(Chunk.of(Dense(text_array(list(map(os.fsencode, paths))))))
    (column,) = chunk.columns
    assert paths_of(column.slice(1, 3)) == paths[1:3]
    assert paths_of(column.grouped(2).take(np.array([1]))) == paths[2:]
