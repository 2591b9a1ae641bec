import os
import pickle
from collections import OrderedDict, namedtuple

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import gpupipe as gp
from gpupipe.core import nest
from gpupipe.core.arrays import device_of
from gpupipe.storage import progress
from gpupipe.storage.blocks import buffers, verified
from tests.s3 import s3, s3_endpoint  # noqa: F401
from tests.support import assert_resumes, assert_same, listed

Dataset = gp.Dataset
Pair = namedtuple("Pair", "left right")
COMPRESSIONS = [None, "GZIP", "ZSTD"]
RECORD = np.dtype([("id", "i4"), ("tag", "S3"), ("xy", "f4", (2,))])


def one_by_one(values):
    """Elements that reach the writer in chunks of their own kinds."""
    return Dataset.range(len(values)).map(lambda index: next(iter(values[index:])))


def wide(rows=3000):
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 300, rows)
    tokens = gp.Ragged(rng.integers(0, 999, lengths.sum(), np.int32), np.append(0, np.cumsum(lengths)))
    texts = [b"t%d" % row * (row % 50) for row in range(rows)]
    return Dataset.from_tensor_slices(
        {"x": rng.integers(0, 9, (rows, 5, 37), np.int16), "y": np.arange(rows), "tokens": tokens, "text": texts}
    )


def assert_identical(found, expected):
    found, expected = list(found), list(expected)
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert nest.flatten(ours)[1] == nest.flatten(theirs)[1]
        for a, b in zip(nest.flatten(ours)[0], nest.flatten(theirs)[0], strict=True):
            assert type(a) is type(b)
            if isinstance(a, gp.Ragged):
                assert (a.dtype, a.to_list()) == (b.dtype, b.to_list())
            elif isinstance(a, bytes) or a.dtype == object:
                assert np.asarray(a, object).tolist() == np.asarray(b, object).tolist()
            else:
                assert (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


CASES = {
    "range": lambda: Dataset.range(42),
    "narrow range": lambda: Dataset.range(5, output_type=np.int8),
    "nest": lambda: Dataset.range(9).map(lambda x: {"b": (x, Pair(x * 0.5, b"t")), "a": {3: x > 4}, "none": ()}),
    "ordered": lambda: Dataset.from_tensor_slices(OrderedDict(z=[1, 2], a=[0.5, 1.5])),
    "dtypes": lambda: Dataset.from_tensor_slices(
        tuple(
            np.arange(12).reshape(4, 3).astype(dtype)
            for dtype in (bool, "u8", "f2", ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, "c16", "M8[ms]", "m8[D]")
        )
    ),
    "records": lambda: Dataset.from_tensor_slices(np.array([(1, b"ab", (1, 2)), (2, b"c", (3, 4))], RECORD)),
    "strided": lambda: Dataset.from_tensor_slices(np.arange(60, dtype=">i4").reshape(5, 12).T[::-2]),
    "text": lambda: Dataset.from_tensor_slices(["", "é", "a\0", "", "long" * 99_999]),
    "empty texts": lambda: Dataset.from_tensor_slices(["", ""]),
    "text batches": lambda: Dataset.from_tensor_slices(["a", "", "ccc", "d", "e"]).batch(2),
    "even text batches": lambda: Dataset.from_tensor_slices(["a", "", "ccc", "d"]).batch(2),
    "batches": lambda: Dataset.from_tensor_slices(np.arange(40).reshape(10, 4)).batch(3),
    "ragged rows": lambda: Dataset.from_tensor_slices(gp.Ragged(np.arange(12).reshape(6, 2), [1, 1, 4, 4, 6])),
    "padded": lambda: Dataset.range(7).map(lambda n: np.arange(n)).padded_batch(2),
    "ragged values": lambda: Dataset.from_list([gp.Ragged.from_rows(rows) for rows in ([[1], [2, 3]], [[], [4], [5]])]),
    "ragged text": lambda: Dataset.from_list([gp.Ragged(np.array([b"a", b"bc", b""], object), [0, 2, 3])]),
    "no bytes": lambda: Dataset.from_tensor_slices(np.zeros((4, 0, 3))),
    "no bytes, varying": lambda: one_by_one([np.zeros(shape) for shape in [(2, 0), (2, 0), (3, 0), (1, 1)]]),
    "empty first": lambda: one_by_one([np.zeros((size, 2)) for size in (0, 0, 3, 0, 1)]),
    "widening": lambda: one_by_one(
        [np.full(shape, 7, "i2") for shape in [(2, 3)] * 20 + [(1, 3), (0, 3), (2, 2), (5,), (), (2, 3), (4, 3)]]
    ),
    "changing kinds": lambda: one_by_one([1, 2, 2.5, b"abc", np.float32(3), np.array([b"x", b"yz"], object), 4]),
    "text first": lambda: one_by_one([b"a", b"", np.arange(3), b"bcd"]),
}


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("case", CASES)
def test_round_trip(tmp_path, case, compression):
    dataset = CASES[case]()
    dataset.save(tmp_path, compression)
    loaded, count = Dataset.load(tmp_path), len(list(dataset))
    assert len(loaded) == count
    assert_identical(loaded, dataset)
    order = listed(Dataset.range(count).shuffle(count, seed=1))
    assert_identical(loaded.shuffle(count, seed=1), [list(dataset)[index] for index in order])


@pytest.mark.parametrize("case", ["nest", "batches", "ragged rows", "text batches", "ragged values", "no bytes"])
def test_the_datasets_own_spec_is_accepted(tmp_path, case):
    dataset = CASES[case]()
    dataset.save(tmp_path)
    assert Dataset.load(tmp_path, dataset.element_spec).element_spec == dataset.element_spec
    if case != "nest":
        assert Dataset.load(tmp_path).element_spec == dataset.element_spec


@pytest.mark.parametrize(
    "spec",
    [gp.TensorSpec([None], np.int32), gp.TensorSpec([3], np.int64), gp.TensorSpec([], np.int64), (gp.TensorSpec([]),)],
)
def test_a_spec_that_disagrees_is_refused(tmp_path, spec):
    Dataset.range(7).batch(3).save(tmp_path)
    with pytest.raises(gp.SpecError, match="element_spec"):
        Dataset.load(tmp_path, spec)


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_empty_dataset(tmp_path, compression):
    dataset = Dataset.from_tensor_slices({"x": np.zeros((0, 3), "f4"), "y": np.zeros(0, "i1")})
    dataset.save(tmp_path / "typed", compression, shard_func=lambda element: 0)
    loaded = Dataset.load(tmp_path / "typed")
    assert (len(loaded), list(loaded.batch(2)), loaded.element_spec) == (0, [], dataset.element_spec)
    Dataset.range(0).map(lambda x: print(x)).save(tmp_path / "unknown", compression)
    assert list(Dataset.load(tmp_path / "unknown")) == []


def test_compression_is_read_from_the_files(tmp_path):
    Dataset.from_tensor_slices(np.zeros((2000, 500))).save(tmp_path, "gzip")
    assert sum(path.stat().st_size for path in tmp_path.rglob("*.safetensors")) < 200_000
    assert len(Dataset.load(tmp_path, compression="GZIP")) == 2000
    with pytest.raises(gp.SpecError, match="GZIP"):
        Dataset.load(tmp_path, compression="ZSTD")
    with pytest.raises(ValueError, match="ZSTD"):
        Dataset.range(3).save(tmp_path, "SNAPPY")


@pytest.mark.parametrize("compression", COMPRESSIONS)
def test_on_either_device(tmp_path, device, compression):
    dataset = wide(200)
    dataset.to_device(device).map(lambda y: y + 1, on="y").save(tmp_path, compression)
    expected = listed(dataset.map(lambda y: y + 1, on="y").shuffle(200, seed=2).padded_batch(16))
    for resident in (True, False):
        batches = list(Dataset.load(tmp_path).to_device(device, resident).shuffle(200, seed=2).padded_batch(16))
        assert device_of(batches[0]["x"]).startswith(device)
        assert listed(batches) == expected


@pytest.mark.parametrize("compression", COMPRESSIONS[1:])
@pytest.mark.parametrize("cache_bytes", [1, 300_000])
def test_larger_than_the_cache(tmp_path, monkeypatch, compression, cache_bytes):
    monkeypatch.setattr(buffers, "CACHE_BYTES", cache_bytes)
    monkeypatch.setattr(buffers, "_SCRATCH_BYTES", 100_000)
    dataset = wide(1500)
    dataset.save(tmp_path, compression)
    loaded = Dataset.load(tmp_path)
    for shape in (lambda ds: ds, lambda ds: ds.shuffle(1500, seed=0), lambda ds: ds.shard(7, 3).repeat(2)):
        assert_identical(shape(loaded).padded_batch(64), shape(dataset).padded_batch(64))


def test_each_block_is_verified_once_and_only_when_touched(tmp_path, monkeypatch):
    Dataset.from_tensor_slices(np.zeros((40, verified.BLOCK_BYTES // 2), np.uint8)).save(tmp_path)
    hashed, checksum = [], verified.checksum
    monkeypatch.setattr(verified, "checksum", lambda data: hashed.append(len(data)) or checksum(data))
    loaded = Dataset.load(tmp_path)
    list(loaded.skip(30).take(2))
    assert len(hashed) == 1
    list(loaded.shuffle(40, seed=0).batch(8).repeat(3))
    assert len(hashed) == 20


def test_batches_belong_to_the_user(tmp_path):
    Dataset.from_tensor_slices(np.arange(12).reshape(6, 2)).save(tmp_path)
    loaded = Dataset.load(tmp_path)
    for batch in loaded.batch(4):
        batch[...] = -1
    assert_same(next(iter(loaded.batch(6))), np.arange(12).reshape(6, 2))


def test_shards_take_turns(tmp_path):
    Dataset.range(42).save(tmp_path, shard_func=lambda x: x // 21)
    assert listed(Dataset.load(tmp_path)) == [x for pair in zip(range(21), range(21, 42), strict=True) for x in pair]


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_uneven_shards_take_turns_in_id_order(tmp_path, compression):
    ids = np.random.default_rng(0).geometric(0.2, 500) * 7 - 20
    Dataset.from_tensor_slices((np.arange(500), ids)).save(tmp_path, compression, shard_func=lambda x, shard: shard)
    turns = [(ids[:row] == ids[row]).sum() for row in range(500)]
    assert [x for x, _ in Dataset.load(tmp_path)] == np.lexsort((ids, turns)).tolist()


def test_reader_func_gets_the_shards(tmp_path):
    Dataset.range(42).save(tmp_path, shard_func=lambda x: x % 7)

    def build():
        return Dataset.load(tmp_path, reader_func=lambda shards: shards.flat_map(lambda shard: shard))

    assert assert_resumes(build) == [x for shard in range(7) for x in range(shard, 42, 7)]
    with pytest.raises(TypeError, match="reader_func"):
        Dataset.load(tmp_path, reader_func=list)


def test_a_training_pipeline_runs_on_and_resumes(tmp_path):
    Dataset.range(10).save(tmp_path / "a")
    seen = assert_resumes(
        lambda: Dataset.load(tmp_path / "a").shuffle(10, seed=0).batch(5).repeat().prefetch(2), limit=12
    )
    assert all(sorted(seen[at] + seen[at + 1]) == list(range(10)) for at in range(0, 12, 2))


def test_a_state_fits_a_moved_dataset_but_not_other_elements(tmp_path):
    Dataset.range(10).save(tmp_path / "a")
    Dataset.range(1, 11).save(tmp_path / "other")
    iterator = iter(Dataset.load(tmp_path / "a"))
    next(iterator)
    (tmp_path / "a").rename(tmp_path / "b")
    moved = iter(Dataset.load(tmp_path / "b"))
    moved.load_state_dict(iterator.state_dict())
    assert listed(moved) == list(range(1, 10))
    with pytest.raises(gp.CheckpointError):
        iter(Dataset.load(tmp_path / "other")).load_state_dict(iterator.state_dict())


def test_saved_over_the_path_it_is_reading(tmp_path):
    Dataset.range(100_000).save(tmp_path)
    old = Dataset.load(tmp_path)
    old.map(lambda x: x + 1).save(tmp_path, "ZSTD")
    assert_same(next(iter(Dataset.load(tmp_path).batch(100_000))), np.arange(1, 100_001))
    assert_same(next(iter(old.batch(100_000))), np.arange(100_000))
    assert len(list(tmp_path.iterdir())) == 2


def test_pickled_as_a_reference(tmp_path):
    Dataset.range(100_000).save(tmp_path)
    loaded = Dataset.load(tmp_path).take(3)
    assert listed(loaded) == [0, 1, 2]
    pickled = pickle.dumps(loaded)
    assert len(pickled) < 5000 and listed(pickle.loads(pickled)) == [0, 1, 2]
    Dataset.range(5).save(tmp_path)
    with pytest.raises(gp.DataLossError, match="saved over"):
        list(pickle.loads(pickled))


def test_a_folder_holding_something_else_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for path in (tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(FileExistsError, match=r"notes\.txt"):
            Dataset.range(3).save(path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    with pytest.raises(FileNotFoundError, match="no saved dataset"):
        Dataset.load(tmp_path)


@pytest.mark.parametrize(
    ("dataset", "options", "error"),
    [
        (lambda: Dataset.range(3).repeat(), {}, ValueError),
        (lambda: Dataset.range(9).map(lambda x: [0, 1][x]), {}, IndexError),
        (lambda: Dataset.range(3), {"shard_func": lambda x: x / 2}, gp.SpecError),
        (lambda: Dataset.from_tensor_slices([Dataset.range(2)]), {}, gp.SpecError),
        (lambda: Dataset.from_tensor_slices({b"key": [1]}), {}, gp.SpecError),
    ],
)
def test_a_failed_save_leaves_the_previous_dataset(tmp_path, dataset, options, error):
    Dataset.range(2).save(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(error):
        dataset().save(tmp_path, **options)
    assert sorted(tmp_path.rglob("*")) == before and listed(Dataset.load(tmp_path)) == [0, 1]


def test_many_columns_hold_no_descriptors(tmp_path):
    Dataset.from_tensor_slices({f"c{index}": [index] for index in range(40)}).save(tmp_path)
    before = len(os.listdir("/dev/fd"))
    loaded = Dataset.load(tmp_path)
    assert next(iter(loaded))["c39"] == 39 and len(os.listdir("/dev/fd")) <= before


def test_the_files_are_safetensors(tmp_path):
    x = np.random.default_rng(0).random((300, 7, 100), np.float32)
    Dataset.from_tensor_slices(x).save(tmp_path)
    (file,) = tmp_path.rglob("*.safetensors")
    assert_same(safetensors.numpy.load_file(file)["data"], x)


@pytest.mark.parametrize("compression", [None, "ZSTD"])
def test_load_from_a_url(tmp_path, monkeypatch, s3, compression):  # noqa: F811
    import fsspec

    monkeypatch.setattr(buffers, "CACHE_BYTES", 600_000)
    dataset, remote = wide(1500), fsspec.filesystem("s3")
    dataset.save(tmp_path, compression)
    remote.put(str(tmp_path), f"{s3}/saved", recursive=True)
    for shape in (lambda ds: ds, lambda ds: ds.shuffle(1500, seed=0)):
        assert_identical(shape(Dataset.load(f"{s3}/saved/")).padded_batch(500), shape(dataset).padded_batch(500))
    with pytest.raises(FileNotFoundError, match="no saved dataset"):
        Dataset.load(f"{s3}/nothing")
    remote.rm(remote.glob(f"{s3}/saved/*/0.values.safetensors")[0])
    with pytest.raises(gp.DataLossError, match=r"0\.values"):
        Dataset.load(f"{s3}/saved")
    with pytest.raises(ValueError, match="local path"):
        dataset.save(f"{s3}/saved")


def test_a_bar_only_at_a_terminal(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    Dataset.range(50).save(tmp_path / "quiet")
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    Dataset.range(50).save(tmp_path / "shown")
    assert "saving shown: 100%" in capsys.readouterr().err
