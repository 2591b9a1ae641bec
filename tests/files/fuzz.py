"""Feeds damaged files and records to the parsers.

NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=FOLDER python -m tests.files.fuzz FOLDER [ROUNDS]
"""

import random
import sys
from pathlib import Path

import numpy as np

import gpupipe as gp
from gpupipe.ops.hash_bucket import _fnv1a_rows
from tests.files.wire import example, field, framed, header, varint
from tests.support import outcomes

EXTREMES = [varint(value) for value in (0, 127, 128, 2**31, 2**63 - 1, 2**63, -1)] + [b"\xff" * 11]
SPECS = {
    "i": gp.VarLenFeature(np.int64),
    "f": gp.VarLenFeature(np.float32),
    "b": gp.VarLenFeature(bytes),
    "I": gp.FixedLenFeature(2, np.int64, 0),
    "F": gp.FixedLenFeature(2, np.float32, 0),
    "B": gp.FixedLenFeature(2, bytes, b"default"),
}


def mutate(rng, data):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(data) + 1)
        new = rng.choice([b"", rng.randbytes(1), bytes([rng.randrange(32)]), rng.choice(EXTREMES), data[at // 2 : at]])
        data[at : at + rng.choice([0, 1, 1, 1, 4, len(data)])] = new
    return bytes(data)


def damaged_example(rng):
    lists = {
        "i": field(3, field(1, varint(rng.getrandbits(64)) + varint(5))),
        "f": field(2, field(1, rng.randbytes(8))),
        "b": field(1, field(1, rng.randbytes(rng.randrange(150))) + field(1, b"")),
    }
    features = lists | {name.upper(): value for name, value in lists.items()}
    if rng.random() < 0.4:
        return mutate(rng, example(**features))
    # Damage under sound outer lengths reaches the inner loops.
    name = rng.choice(list(features))
    inner = mutate(rng, features[name][2:])
    features[name] = rng.choice([mutate(rng, features[name]), field(features[name][0] >> 3, inner)])
    return example(**{key: features[key] for key in sorted(features, key=lambda key: key == name)})


def fuzz_examples(rng, rounds):
    parse = gp.parse_example(SPECS)
    records = [damaged_example(rng) for _ in range(rounds)]
    # Alone, so that a record's end is also its array's end.
    alone = [outcomes(gp.Dataset.from_tensors(record).map(parse))[0] for record in records]
    assert {each if isinstance(each, str) else "parsed" for each in alone} == {"parsed", "DataLossError", "SpecError"}
    assert repr(outcomes(gp.Dataset.from_tensor_slices(records).map(parse), rounds)) == repr(alone)


def fuzz_files(rng, rounds, path):
    records = [rng.randbytes(size) for size in (0, 3, 8, 21, 70)]
    whole = framed(records)
    path.write_bytes(whole)
    assert list(gp.TFRecordDataset(path)) == records
    for _ in range(rounds):
        data = mutate(rng, whole) + rng.choice([b"", header(rng.getrandbits(rng.randint(1, 64)))])
        path.write_bytes(data)
        found = outcomes(gp.TFRecordDataset(path))
        assert set(found) <= {*records, "DataLossError"}
        assert "DataLossError" in found or framed(found) == data
        text = b"\n" + bytes(rng.choices(b"ab\r\n", k=rng.randrange(30)))
        path.write_bytes(text)
        lines = text.removesuffix(b"\n").split(b"\n")
        assert list(gp.TextLineDataset(path)) == [line.rstrip(b"\r") for line in lines]


def check_that_bounds_are_checked():
    try:
        _fnv1a_rows((np.zeros(1, np.uint8), np.array([0]), np.array([2]), np.zeros(1, np.uint64)), 0, 1)
    except IndexError:
        return
    raise AssertionError("reading past an array went unnoticed")


if __name__ == "__main__":
    check_that_bounds_are_checked()
    count = int(sys.argv[2]) if sys.argv[2:] else 1500
    fuzz_examples(random.Random(0), count)
    fuzz_files(random.Random(1), count // 3, Path(sys.argv[1]) / "fuzzed")
