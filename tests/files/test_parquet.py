import datetime
import decimal
import subprocess
import sys

import numpy as np
import pytest

import gpupipe as gp
from tests.support import assert_resumes, listed, outcomes

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pd = pytest.importorskip("pandas")

DAY = datetime.date(2024, 2, 29)
NOON = datetime.datetime(2024, 2, 29, 12)
TENSORS = np.arange(18, dtype=np.uint8).reshape(3, 2, 3)
# An Arrow array, the spec of a row, and the rows if they differ from the array's own.
KINDS = {
    "int64": (pa.array([2**63 - 1, -1, 0]), gp.TensorSpec((), np.int64), None),
    "uint64": (pa.array([2**64 - 1, 1, 0], pa.uint64()), gp.TensorSpec((), np.uint64), None),
    "half": (pa.array(np.array([0.5, -1, 3], np.float16)), gp.TensorSpec((), np.float16), None),
    "bool": (pa.array([True, False, True]), gp.TensorSpec((), bool), None),
    "text": (pa.array(["café", "", "a\0"]), gp.TensorSpec((), bytes), ["café".encode(), b"", b"a\0"]),
    "fixed_bytes": (pa.array([b"ab", b"cd", b"\0\0"], pa.binary(2)), gp.TensorSpec((), bytes), None),
    "dictionary": (pa.array([b"x", b"y", b"x"]).dictionary_encode(), gp.TensorSpec((), bytes), None),
    "list": (pa.array([[1], [], [2, 3]], pa.list_(pa.int32())), gp.TensorSpec((None,), np.int32), None),
    "texts": (pa.array([[b"a"], [], [b"", b"b"]]), gp.TensorSpec((None,), bytes), None),
    "vector": (pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)), gp.TensorSpec((2,)), None),
    "boxes": (
        pa.array([[[1, 2]], [], [[3, 4], [5, 6]]], pa.large_list(pa.list_(pa.int8(), 2))),
        gp.TensorSpec((None, 2), np.int8),
        None,
    ),
    "nested": (pa.array([[[1], [2, 3]], [], [[], [4], [5]]]), gp.RaggedSpec((None, None), np.int64), None),
    "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(TENSORS), gp.TensorSpec((2, 3), np.uint8), TENSORS.tolist()),
    "struct": (
        pa.array([{"a": n, "b": [b"x"] * n} for n in range(3)]),
        {"a": gp.TensorSpec((), np.int64), "b": gp.TensorSpec((None,), bytes)},
        None,
    ),
    "map": (
        pa.array([[(1, 2)], [], [(3, 4), (5, 6)]], pa.map_(pa.int8(), pa.int8())),
        dict.fromkeys(["key", "value"], gp.TensorSpec((None,), np.int8)),
        [{"key": [1], "value": [2]}, {"key": [], "value": []}, {"key": [3, 5], "value": [4, 6]}],
    ),
    "date": (pa.array([DAY] * 3), gp.TensorSpec((), "datetime64[D]"), None),
    "timestamp": (pa.array([NOON] * 3), gp.TensorSpec((), "datetime64[us]"), None),
    "time": (pa.array([NOON.time()] * 3), gp.TensorSpec((), "timedelta64[us]"), [datetime.timedelta(hours=12)] * 3),
}


@pytest.fixture
def write(tmp_path):
    def write(columns, name="data.parquet", **options):
        pq.write_table(pa.table(columns), tmp_path / name, **options)
        return tmp_path / name

    return write


@pytest.mark.parametrize("kind", KINDS)
def test_every_type(write, kind):
    array, spec, rows = KINDS[kind]
    rows = rows or array.to_pylist()
    dataset = gp.Dataset.from_parquet(write({"x": array}, row_group_size=2))
    assert dataset.element_spec == {"x": spec} and len(dataset) == 3
    assert assert_resumes(lambda: dataset) == [{"x": row} for row in rows]
    assert sorted(map(repr, listed(dataset.shuffle(3)))) == sorted(map(repr, listed(dataset)))
    assert listed(gp.Dataset.from_tensor_slices(array.slice(1))) == rows[1:]
    assert listed(gp.Dataset.from_tensor_slices(pa.chunked_array([array[:1], array[1:]]))) == rows
    assert listed(gp.Dataset.from_tensor_slices(pa.table({"x": array[:0]}))) == []


def test_several_files_to_shuffled_batches(write, tmp_path, device):
    for index, rows in enumerate([range(7), range(0), range(7, 20)]):
        columns = {"n": pa.array(rows, pa.int64()), "text": pa.array(map(str, rows), pa.string())}
        write(dict(reversed(columns.items())) if index else columns, f"{index}.PARQUET", row_group_size=4)
    (tmp_path / "_SUCCESS").touch()
    (tmp_path / ".DS_Store").touch()
    for files in (tmp_path, tmp_path / "*.PARQUET"):
        assert listed(gp.Dataset.from_parquet(files, "n")) == [{"n": n} for n in range(20)]
    for buffer in (5, 20):
        batches = assert_resumes(lambda: gp.Dataset.from_parquet(tmp_path).to_device(device).shuffle(buffer).batch(6))  # noqa: B023
        pairs = [pair for batch in batches for pair in zip(batch["n"], batch["text"], strict=True)]
        assert sorted(pairs) == [(n, b"%d" % n) for n in range(20)]


@pytest.mark.parametrize("encode", [pa.array, lambda texts: pa.array(texts).dictionary_encode()])
def test_long_repeated_values_are_decoded_a_few_at_a_time(write, encode):
    node = gp.Dataset.from_parquet(write({"text": encode(["a" * 20_000] * 1000)})).node
    assert max(chunk.rows for chunk in node.chunks_from(0)) * 20_000 < 9 << 20


def test_batches_belong_to_the_user(write):
    table = pa.table({"x": [1, 2]})
    for dataset in (gp.Dataset.from_parquet(write(table)), gp.Dataset.from_tensor_slices(table)):
        next(iter(dataset.batch(2)))["x"][:] = 0
        assert listed(dataset.batch(2)) == [{"x": [1, 2]}]


def test_an_unfilled_null_takes_one_position(write):
    path = write({"a": [1, None, 3, 4, 5], "b": [[1], [2], [3, None], None, []]})
    found = assert_resumes(lambda: gp.Dataset.from_parquet(path))
    assert found == [{"a": 1, "b": [1]}, *["SpecError"] * 3, {"a": 5, "b": []}]
    with pytest.raises(gp.SpecError, match=r"column 'a' has a null in row 1 of .*data\.parquet"):
        listed(gp.Dataset.from_parquet(path))


@pytest.mark.parametrize(
    ("array", "fill", "expected"),
    [
        (pa.array([2**63 - 1, None]), -1, [2**63 - 1, -1]),
        (pa.array([None, True]), False, [False, True]),
        (pa.array([1.5, None]), np.inf, [1.5, np.inf]),
        (pa.array(["a", None]).dictionary_encode(), "é", [b"a", "é".encode()]),
        (pa.array([[1, None], None]), 9, [[1, 9], []]),
        (pa.array([[1], None]), [7, 8], [[1], [7, 8]]),
        (pa.array([[1], None]), [], [[1], []]),
        (pa.array([[1, None], None], pa.list_(pa.int8(), 2)), 0, [[1, 0], [0, 0]]),
        (pa.array([[1, 2], None], pa.list_(pa.int8(), 2)), [7, 8], [[1, 2], [7, 8]]),
        (pa.array([{"a": 1}, None]), {"a": 2}, [{"a": 1}, {"a": 2}]),
        (pa.array([NOON.date(), None]), "2024-02-29", [DAY, DAY]),
    ],
)
def test_fill_nulls(write, array, fill, expected):
    path = write({"x": array})
    assert [row["x"] for row in listed(gp.Dataset.from_parquet(path, fill_nulls={"x": fill}))] == expected
    assert outcomes(gp.Dataset.from_parquet(path)).count("SpecError") >= 1


def test_one_fill_serves_the_columns_that_can_hold_it(write):
    path = write({"n": [None, 2], "text": ["a", None]})
    assert outcomes(gp.Dataset.from_parquet(path, fill_nulls=0)) == [{"n": 0, "text": b"a"}, "SpecError"]


@pytest.mark.parametrize("fill", [{"n": 1.5}, {"n": np.nan}, {"n": 300}, {"n": "1"}, {"text": 0}, {"typo": 0}])
def test_a_fill_that_does_not_fit_is_refused(write, fill):
    with pytest.raises(gp.SpecError, match=next(iter(fill))):
        gp.Dataset.from_parquet(write({"n": pa.array([1], pa.int8()), "text": ["a"]}), fill_nulls=fill)


def test_columns_are_checked(write):
    path = write({"n": [1], "price": [decimal.Decimal("1.10")]})
    with pytest.raises(gp.SpecError, match="'price' holds decimal"):
        gp.Dataset.from_parquet(path)
    with pytest.raises(gp.SpecError, match="no column 'm'"):
        gp.Dataset.from_parquet(path, ["m"])
    with pytest.raises(gp.SpecError, match=r"'n' is int64 in .* but double in .*other"):
        gp.Dataset.from_parquet([path, write({"n": [1.0]}, "other")], ["n"])
    with pytest.raises(FileNotFoundError, match="nothing matches"):
        gp.Dataset.from_parquet(f"{path}.absent")


def test_a_file_with_no_value_for_a_column(write):
    paths = [write({"s": [None], "l": [[]]}, "first"), write({"s": pa.array(["a"], pa.large_string()), "l": [[1]]})]
    assert listed(gp.Dataset.from_parquet(paths, fill_nulls="")) == [{"s": b"", "l": []}, {"s": b"a", "l": [1]}]


def test_damaged_files(write):
    path = write({"n": range(9)}, row_group_size=3, write_page_checksum=True, compression=None, use_dictionary=False)
    whole = path.read_bytes()
    path.write_bytes(whole.replace(np.arange(3, 6).tobytes(), np.arange(4, 7).tobytes()))
    dataset = gp.Dataset.from_parquet(path)
    rows = [{"n": n} for n in range(9)]
    assert assert_resumes(lambda: dataset) == [*rows[:3], *["DataLossError"] * 3, *rows[6:]]
    with pytest.raises(gp.DataLossError, match=r"data\.parquet, row 3"):
        listed(dataset)
    for size in (0, 3, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(gp.DataLossError, match=r"data\.parquet"):
            gp.Dataset.from_parquet(path)
        with pytest.raises(gp.DataLossError, match="has changed"):
            listed(dataset)


def test_a_state_of_other_data_is_refused(write):
    state = iter(gp.Dataset.from_parquet(write({"n": [1, 2]}))).state_dict()
    with pytest.raises(gp.CheckpointError):
        iter(gp.Dataset.from_parquet(write({"n": [1, 2, 3]}))).load_state_dict(state)


@pytest.fixture
def frame():
    columns = {
        "x": np.array([0.5, 1.5, 2.5], np.float32),
        "big": pd.array([2**62 + 1, 2, 3], "Int64"),
        "text": ["a", "é", ""],
        "kind": pd.Categorical(["u v", "u v", "w"]),
        "tokens": [[1, 2], [], [3]],
    }
    return pd.DataFrame(columns, index=[5, 3, 9])


ROWS = [
    {"x": 0.5, "big": 2**62 + 1, "text": b"a", "kind": b"u v", "tokens": [1, 2]},
    {"x": 1.5, "big": 2, "text": "é".encode(), "kind": b"u v", "tokens": []},
    {"x": 2.5, "big": 3, "text": b"", "kind": b"w", "tokens": [3]},
]


@pytest.mark.parametrize("partitions", [None, ["kind"]])
def test_files_that_pandas_wrote(frame, tmp_path, partitions):
    frame.to_parquet(tmp_path / "frame", partition_cols=partitions)
    assert listed(gp.Dataset.from_parquet(tmp_path / "frame")) == ROWS
    assert listed(gp.Dataset.from_parquet(tmp_path / "frame", ["kind"])) == [{"kind": row["kind"]} for row in ROWS]


def test_from_s3(frame, s3):
    frame.to_parquet(f"{s3}/rows/0.parquet", row_group_size=2)
    for files in ("rows", "rows/", "rows/*.parquet"):
        assert listed(gp.Dataset.from_parquet(f"{s3}/{files}")) == ROWS


def test_data_frames(frame, device):
    assert listed(gp.Dataset.from_tensor_slices(frame).to_device(device)) == ROWS
    assert listed(gp.Dataset.from_tensor_slices(dict(frame))) == ROWS
    pairs = gp.Dataset.from_tensor_slices((frame[["x"]], frame["text"])).batch(3)
    assert listed(pairs) == [({"x": [0.5, 1.5, 2.5]}, [row["text"] for row in ROWS])]
    images = pd.Series(list(TENSORS))
    assert listed(gp.Dataset.from_tensor_slices(images)) == TENSORS.tolist()


def test_nan_is_a_number_and_none_is_not():
    frame = pd.DataFrame({"x": [np.nan], "v": [[np.nan, 1.0]]})
    (row,) = gp.Dataset.from_tensor_slices(frame)
    assert np.isnan(row["x"]) and np.isnan(row["v"][0])
    for column in (pd.array([1, None], "Int64"), ["a", None], [[1], None], pd.Categorical(["a", None])):
        with pytest.raises(gp.SpecError, match="column 'c' has a null in row 1"):
            gp.Dataset.from_tensor_slices(pd.DataFrame({"c": column}))


def test_frames_that_no_dict_of_arrays_holds():
    with pytest.raises(gp.SpecError, match="'c' does not hold values of one type"):
        gp.Dataset.from_tensor_slices(pd.DataFrame({"c": [1, "a"]}))
    with pytest.raises(gp.SpecError, match="2 columns are named 'c'"):
        gp.Dataset.from_tensor_slices(pd.DataFrame([[1, 2]], columns=["c", "c"]))


def test_arrays_need_neither_library():
    code = (
        "import sys, gpupipe as g; g.Dataset.from_tensor_slices([1]); assert not {'pandas', 'pyarrow'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
