import os
import pickle
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gpupipe as gp
from tests.files.wire import example, field, framed, varint
from tests.support import assert_resumes, assert_same, listed, outcomes

SPECS = {
    "id": gp.TensorSpec((), np.int64),
    "box": gp.FixedLenFeature((2, 2), np.float32, -1),
    "name": gp.FixedLenFeature((), bytes, "none"),
    "pair": gp.FixedLenFeature(2, str, [b"", b"xy"]),
    "tokens": gp.VarLenFeature(np.int64),
    "tags": gp.VarLenFeature(bytes),
}
RECORDS = [
    example(id=[-1], box=[1.0, 2.0, 3.0, 4.0], name=[b"a\0"], tokens=[1, 300, -(2**63)], other=[b"x" * 200]),
    example(tags=[b"p", b"q"], pair=[b"l", b"r"], id=[2**63 - 1]),
    example(id=[3], name=b"", tokens=[7], tags=[b""]),
]
ABSENT = {"box": [[-1, -1], [-1, -1]], "name": b"none", "pair": [b"", b"xy"], "tokens": [], "tags": []}
EXPECTED = [
    ABSENT | {"id": -1, "box": [[1, 2], [3, 4]], "name": b"a\0", "tokens": [1, 300, -(2**63)]},
    ABSENT | {"id": 2**63 - 1, "pair": [b"l", b"r"], "tags": [b"p", b"q"]},
    ABSENT | {"id": 3, "tokens": [7], "tags": [b""]},
]


def batched(rows):
    return {name: [row[name] for row in rows] for name in rows[0]}


@pytest.fixture(params=["file", "list"])
def records(request, tmp_path):
    def records(items):
        if request.param == "list":
            return gp.Dataset.from_tensor_slices(items)
        (tmp_path / "data").write_bytes(framed(items))
        return gp.TFRecordDataset(tmp_path / "data")

    return records


def test_before_and_after_batch(records):
    source, parse = records(RECORDS * 2), gp.parse_example(SPECS)
    assert assert_resumes(lambda: source.map(parse)) == EXPECTED * 2
    expected = [batched((EXPECTED * 2)[start : start + 4]) for start in (0, 4)]
    assert assert_resumes(lambda: source.batch(4).map(parse)) == expected
    assert listed(source.batch(3).map(parse)) == [batched(EXPECTED)] * 2
    assert listed(source.map(lambda record: parse(record)["id"])) == [row["id"] for row in EXPECTED * 2]
    assert listed(source.map(pickle.loads(pickle.dumps(parse)))) == EXPECTED * 2


def test_specs_and_dtypes(records, device):
    dataset = records(RECORDS).batch(3, drop_remainder=True).map(gp.parse_example(SPECS)).to_device(device)
    assert dataset.element_spec == {
        "id": gp.TensorSpec((3,), np.int64),
        "box": gp.TensorSpec((3, 2, 2), np.float32),
        "name": gp.TensorSpec((3,), bytes),
        "pair": gp.TensorSpec((3, 2), bytes),
        "tokens": gp.RaggedSpec((3, None), np.int64),
        "tags": gp.RaggedSpec((3, None), bytes),
    }
    (batch,) = dataset
    assert_same(batch["box"], np.array(batched(EXPECTED)["box"], np.float32))
    assert_same(batch["tokens"].offsets, np.array([0, 3, 3, 4]))
    assert list(batch) == list(SPECS)


def test_other_valid_encodings(records):
    unpacked = field(3, b"\x08\x05\x08" + varint(-2) + field(1, b"\x09")) + field(3, field(1, b"\x0a"))
    floats = field(1, field(1, b"replaced")) + field(2, b"\x0d" + struct.pack("<f", 1.5))
    unknown = b"\x78\x01" + b"\x79" + bytes(8) + b"\x7d" + bytes(4) + field(300, b"??")
    value_first = field(1, field(1, field(2, field(3, field(1, b"\x04"))) + field(1, b"n")))
    items = [unknown + example(n=unpacked, f=floats), example(n=[1]) + example(n=[2]), value_first, b""]
    parse = gp.parse_example({"n": gp.TensorSpec([None], int), "f": gp.VarLenFeature("float32")})
    assert listed(records(items).map(parse)) == [
        {"n": [5, -2, 9, 10], "f": [1.5]},
        {"n": [2], "f": []},
        {"n": [4], "f": []},
        {"n": [], "f": []},
    ]


@pytest.mark.parametrize(
    ("record", "error", "message"),
    [
        (example(other=[1]), gp.SpecError, "'id' is missing"),
        (example(id=[1.0]), gp.SpecError, "'id' is not stored as int64"),
        (example(id=[1, 2]), gp.SpecError, "'id' has 2 values"),
        (example(id=[1]) + field(2**40, b""), gp.DataLossError, "not a valid"),
        (example(id=[1])[:-1], gp.DataLossError, "not a valid"),
        (example(id=field(3, field(1, b"\x80" * 10 + b"\x01"))), gp.DataLossError, "not a valid"),
    ],
)
def test_a_bad_record_takes_one_position(records, record, error, message):
    source = records([example(id=[0]), example(id=[1]), record, example(id=[3]), example(id=[4])])
    parse, name = gp.parse_example({"id": SPECS["id"]}), error.__name__
    assert outcomes(source.map(parse)) == [{"id": 0}, {"id": 1}, name, {"id": 3}, {"id": 4}]
    assert outcomes(source.batch(2).map(parse)) == [{"id": [0, 1]}, name, {"id": [4]}]
    assert outcomes(source.map(parse).batch(4)) == [name, {"id": [0, 1, 3, 4]}]
    with pytest.raises(error, match=f"(?s){message}.*element 2"):
        listed(source.map(parse))


@pytest.mark.parametrize(
    "spec",
    [
        gp.FixedLenFeature((), np.int32),
        gp.FixedLenFeature((None,), np.int64),
        gp.FixedLenFeature((), np.int64, 1.5),
        gp.FixedLenFeature(3, np.int64, [1, 2]),
        gp.FixedLenFeature((), bytes, 0),
        np.int64,
    ],
)
def test_bad_specs_are_refused(spec):
    with pytest.raises(TypeError, match="'x'"):
        gp.parse_example({"x": spec})


def test_numbers_are_not_records():
    assert outcomes(gp.Dataset.range(2).map(gp.parse_example(SPECS))) == ["SpecError"] * 2


def test_many_features_and_records(records):
    names = [f"f{index}" for index in range(70)]
    items = [example(**{name: [row * index] for index, name in enumerate(names)}) for row in range(3)]
    source = records(items).repeat(400).shuffle(50, seed=0).batch(1200)
    (batch,) = source.map(gp.parse_example(dict.fromkeys(names[1:], SPECS["id"])))
    assert np.bincount(batch["f1"]).tolist() == [400] * 3
    assert all((batch[f"f{index}"] == batch["f1"] * index).all() for index in range(1, 70))


def test_fuzzing_with_bounds_checks(tmp_path):
    # A generic processor has no CRC instruction, so this also covers the tables.
    settings = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path), "NUMBA_CPU_NAME": "generic"}
    command = [sys.executable, "-m", "tests.files.fuzz", str(tmp_path)]
    done = subprocess.run(command, env=os.environ | settings, cwd=Path(__file__).parents[2], capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
