import functools
import importlib
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.arrays import device_of
from tests.support import assert_resumes, listed, outcomes

Dataset = gp.Dataset
SCALE = 2


@pytest.fixture(params=["cache", "snapshot"])
def kept(request, tmp_path):
    return lambda dataset, **options: getattr(dataset, request.param)(tmp_path / "kept", **options)


def logged(log, count=10):
    """A pipeline that appends a line to `log` for each element that it computes."""

    def square(x):
        with open(log, "a") as file:
            file.write("call\n")
        return x * x

    return Dataset.range(count).map(square)


def calls(log):
    return len(log.read_text().splitlines()) if log.exists() else 0


SQUARES = [x * x for x in range(10)]


def test_computed_once_for_this_and_later_pipelines(tmp_path, kept):
    log = tmp_path / "log.txt"
    dataset = kept(logged(log))
    assert listed(dataset.repeat(2)) == SQUARES * 2
    assert listed(dataset) == listed(kept(logged(log))) == SQUARES
    assert calls(log) == 10 == len(dataset)


def test_a_partial_pass_keeps_nothing(tmp_path, kept):
    dataset = kept(logged(tmp_path / "log.txt"))
    assert listed(dataset.take(3)) == SQUARES[:3]
    assert [path for path in (tmp_path / "kept").rglob("*") if path.is_file()] == []
    assert listed(dataset) == listed(dataset) == SQUARES
    assert calls(tmp_path / "log.txt") == 13


def test_stored_under_the_values_that_filled_it(kept):
    def build(factor):
        return kept(Dataset.range(3).map(lambda x: print(end="") or x * factor[0]))

    factor = [1]
    dataset = build(factor)
    list(dataset.take(1))
    factor[0] = 2
    assert (listed(dataset), listed(build([1]))) == ([0, 2, 4], [0, 1, 2])


def test_two_iterators_at_once(tmp_path, kept):
    dataset = kept(logged(tmp_path / "log.txt"))
    assert listed(Dataset.zip(dataset, dataset)) == [(x, x) for x in SQUARES]
    assert listed(dataset) == SQUARES and calls(tmp_path / "log.txt") == 20


def test_an_error_is_not_stored(kept):
    dataset = kept(Dataset.range(4).map(lambda x: [0, 1, 2][x]))
    assert outcomes(dataset) == outcomes(dataset) == [0, 1, 2, "IndexError"]


def test_another_pipelines_elements_are_not_served(kept):
    def scaled(factor, count=4):
        return listed(kept(Dataset.range(count).map(lambda x: x * factor)))

    assert [scaled(1), scaled(2), scaled(2, 3), scaled(1)] == [[0, 1, 2, 3], [0, 2, 4, 6], [0, 2, 4], [0, 1, 2, 3]]


@pytest.mark.parametrize("reader", ["lines", "list_files", "paths", "generator"])
def test_a_changed_file_is_read_again(tmp_path, kept, reader):
    path = tmp_path / "input.txt"
    build = {
        "lines": lambda: gp.TextLineDataset(path),
        "list_files": lambda: Dataset.list_files(path, shuffle=False).map(gp.read_file),
        "paths": lambda: Dataset.from_tensor_slices([str(path)]).map(gp.read_file),
        "generator": lambda: Dataset.from_generator(lambda: [path.read_bytes()], bytes),
    }[reader]
    for time, text in enumerate([b"one", b"two"]):
        path.write_bytes(text)
        os.utime(path, (time, time))
        assert listed(kept(build())) == [text]


def test_something_opaque_needs_a_version(tmp_path, kept):
    lock, values = threading.Lock(), [1]

    def guarded(x):
        with lock:
            return x + values[0]

    with pytest.raises(ValueError, match=r"lock.*version="):
        list(kept(Dataset.range(2).map(guarded)))
    assert listed(kept(Dataset.range(2).map(guarded), version=1)) == [1, 2]
    values[0] = 5
    assert listed(kept(Dataset.range(2).map(guarded), version=1)) == [5, 6]
    assert len({Dataset.range(2).map(guarded).fingerprint(version) for version in (1, 2)}) == 2


def test_looking_leaves_nothing_behind(tmp_path, kept):
    dataset = kept(logged(tmp_path / "log.txt", 1)).map(lambda x: print(x) or x)
    assert dataset.element_spec == gp.TensorSpec((), np.int64)
    dataset.explain()
    dataset.profile()
    assert not (tmp_path / "kept").exists()


def test_users_changes_do_not_reach_the_files(kept, device):
    def spoil(row):
        row += 100
        return row

    dataset = kept(Dataset.from_tensor_slices(np.arange(6).reshape(3, 2)).to_device(device)).map(spoil)
    for _ in range(3):
        rows = list(dataset)
        assert listed(rows) == [[100, 101], [102, 103], [104, 105]] and device_of(rows[0]).startswith(device)


@pytest.mark.parametrize("filled", [False, True])
@pytest.mark.parametrize("files", ["kept", "gone"])
def test_resumes_anywhere(tmp_path, filled, files):
    folders = iter(range(1000))

    def build(folder=0):
        return Dataset.range(9).shuffle(4, seed=0).cache(tmp_path / str(folder)).shuffle(3, seed=1).batch(2).repeat(2)

    if filled:
        list(build(next(folders)))
    assert_resumes(build, lambda: build(0 if files == "kept" else 1 + next(folders)))


def test_a_state_over_a_lost_cache_that_cannot_be_made_again(tmp_path):
    source = Dataset.range(9).shuffle(9)
    dataset = source.cache(tmp_path / "a")
    list(dataset)
    iterator = iter(dataset)
    next(iterator)
    with pytest.raises(gp.CheckpointError, match="gone"):
        iter(source.cache(tmp_path / "b")).load_state_dict(iterator.state_dict())


def test_a_cache_never_replaces_a_saved_dataset_or_other_files(tmp_path):
    Dataset.range(3).save(tmp_path / "saved")
    for folder in (tmp_path / "saved", tmp_path):
        with pytest.raises(FileExistsError):
            list(Dataset.range(5).cache(folder))
    assert listed(Dataset.load(tmp_path / "saved")) == [0, 1, 2]


def test_a_truncated_cache_is_made_again(tmp_path, kept):
    list(kept(Dataset.range(10)))
    os.truncate(next(tmp_path.rglob("*.safetensors")), 4100)
    assert listed(kept(Dataset.range(10))) == list(range(10))


def test_snapshot_with_shards(tmp_path):
    def build():
        return Dataset.range(6).snapshot(
            tmp_path, "ZSTD", lambda shards: shards.shuffle(2).flat_map(lambda shard: shard), lambda x: x % 2
        )

    assert listed(build()) == list(range(6))
    assert assert_resumes(build) in ([0, 2, 4, 1, 3, 5], [1, 3, 5, 0, 2, 4])


def test_cache_without_a_path_is_in_memory():
    seen = []
    dataset = Dataset.range(3).map(lambda x: seen.append(x) or x).cache()
    assert listed(dataset) == listed(dataset) == seen == [0, 1, 2]


class Scaler:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, x):
        return x * self.factor


def by_global(x):
    return x * SCALE


def mapped(function):
    return Dataset.range(3).map(function)


def with_default(factor):
    return lambda x, factor=factor: x * factor


def with_closure(value):
    return lambda x: (value, x)[1]


def table_of(value):
    table = gp.LookupTable(0)
    table.insert([1], [value])
    return table


VARIANTS = {
    "argument": lambda n: Dataset.range(n),
    "seed": lambda n: Dataset.range(9).shuffle(9, seed=n),
    "array": lambda n: Dataset.from_tensor_slices(np.append(np.zeros(100_000), n)),
    "dtype": lambda n: Dataset.from_tensor_slices(np.zeros(4, ["i4", "u4"][n - 1])),
    "text": lambda n: Dataset.from_tensor_slices(np.array([b"ab"[: n - 1], b"ab"[n - 1 :]], object)),
    "ragged": lambda n: Dataset.from_tensor_slices(gp.Ragged([1, 2, 3], [0, n, 3])),
    "code": lambda n: mapped([lambda x: x + 1, lambda x: x - 1][n - 1]),
    "constant": lambda n: mapped([lambda x: x + 1, lambda x: x + 1.0][n - 1]),
    "library function": lambda n: mapped([np.sin, np.cos][n - 1]),
    "default": lambda n: mapped(with_default(n)),
    "closure": lambda n: mapped(with_closure({"deep": [np.array([n]), {"a", "b"}]})),
    "generator": lambda n: mapped(with_closure(np.random.default_rng(n))),
    "dataset": lambda n: mapped(with_closure(Dataset.range(n))),
    "object": lambda n: mapped(Scaler(n)),
    "method": lambda n: mapped(Scaler(n).__call__),
    "partial": lambda n: mapped(functools.partial(np.multiply, n)),
    "cached function": lambda n: mapped(functools.cache(with_default(n))),
    "vectorized": lambda n: mapped(gp.vectorized(with_default(n))),
    "image": lambda n: Dataset.from_tensors(np.zeros((4, 4, 3), "u1")).map(gp.image.random_crop(n, seed=0)),
    "arrow": lambda n: Dataset.from_tensor_slices(pytest.importorskip("pyarrow").table({"a": ["x" * n]})),
    "frame": lambda n: Dataset.from_tensor_slices(pytest.importorskip("pandas").DataFrame({"a": ["x" * n]})),
    "table": lambda n: mapped(table_of(n).lookup),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_fingerprint_covers(variant):
    build = VARIANTS[variant]
    assert build(1).fingerprint() == build(1).fingerprint() != build(2).fingerprint()


def test_fingerprint_covers_globals_and_methods(monkeypatch):
    datasets = mapped(by_global), mapped(Scaler(2))
    before = [dataset.fingerprint() for dataset in datasets]
    monkeypatch.setitem(globals(), "SCALE", 3)
    monkeypatch.setattr(Scaler, "__call__", lambda self, x: x)
    assert all(dataset.fingerprint() != old for dataset, old in zip(datasets, before, strict=True))


def test_fingerprint_covers_the_users_modules(tmp_path, monkeypatch):
    (tmp_path / "my_features.py").write_text("LIMIT = 1\nUNUSED = 1\ndef clip(x):\n    return min(x, LIMIT)\n")
    monkeypatch.syspath_prepend(tmp_path)

    def imports_late(x):
        from my_features import clip

        return clip(x)

    def limit_of(settings):
        return settings.LIMIT

    late = mapped(imports_late).fingerprint()
    module = importlib.import_module("my_features")
    try:
        datasets = mapped(lambda x: module.clip(x)), mapped(imports_late), mapped(lambda x: limit_of(module))
        before = [dataset.fingerprint() for dataset in datasets]
        module.UNUSED = 2
        assert [dataset.fingerprint() for dataset in datasets] == [before[0], late, before[2]]
        module.LIMIT = 2
        assert all(dataset.fingerprint() != old for dataset, old in zip(datasets, before, strict=True))
    finally:
        del sys.modules["my_features"]


def test_fingerprint_ignores_how_it_runs(device):
    plain = Dataset.range(9).shuffle(9, seed=0).map(by_global)
    tuned = Dataset.range(9, name="n").to_device(device).shuffle(9, seed=0).map(by_global, 2).prefetch(3)
    list(plain)
    assert plain.fingerprint() == tuned.fingerprint()


def test_fingerprint_is_the_same_in_every_process():
    script = """
import dataclasses, enum, re, numpy as np, gpupipe as gp
from collections import namedtuple
WORDS, PATTERN, Point = {"a", "b", "c", "d"}, re.compile("a+"), namedtuple("Point", "x y")
class Mode(enum.Enum):
    A = 1
@dataclasses.dataclass
class Config:
    mode: Mode = Mode.A
    @property
    def scale(self):
        return 2
def f(x, config=Config()):
    return Point(x * config.scale, np.float32("a" in WORDS or "b" in {"x", "y", "z"} or PATTERN.match("a")))
ds = gp.Dataset.range(5).shuffle(5).map(f)
before = ds.fingerprint()
list(ds)
print(before, ds.fingerprint())
"""
    printed = {
        word
        for seed, spacing in (("1", ""), ("2", "\n\n"))
        for word in subprocess.check_output(
            [sys.executable, "-c", spacing + script], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        ).split()
    }
    assert len(printed) == 1


@pytest.mark.parametrize("read", [lambda: os.environ["SCALE"], lambda: os.getenv("SCALE")])
def test_an_environment_variable_that_the_code_names_is_in_the_fingerprint(tmp_path, monkeypatch, read):
    def build():
        return gp.Dataset.range(3).map(lambda x: x * int(read()))

    for scale in (2, 3):
        monkeypatch.setenv("SCALE", str(scale))
        assert listed(build().cache(tmp_path / "cache")) == [0, scale, 2 * scale]
    before = build().fingerprint()
    monkeypatch.setenv("UNRELATED", "1")
    assert build().fingerprint() == before
