import pickle

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.arrays import device_of
from tests.support import assert_same, listed, outcomes, plain


@pytest.mark.parametrize("key", [int, "k{}".format])
def test_agrees_with_a_dict(key):
    rng, table, reference = np.random.default_rng(0), gp.LookupTable(-1), {}
    for step in range(40):
        keys, values = list(map(key, rng.integers(-50, 50, 7))), rng.integers(0, 1000, 7)
        table.insert(keys, values)
        reference.update(zip(keys, values, strict=True))
        if step % 3 == 0:
            asked = list(map(key, range(-60, 60)))
            assert table.lookup(asked).tolist() == [reference.get(each, -1) for each in asked]
    assert len(table) == len(reference) == len(pickle.loads(pickle.dumps(table)))


def test_shapes_and_kinds_of_values():
    vectors, words = gp.LookupTable(np.zeros(2, np.float32)), gp.LookupTable("?")
    assert words.lookup(1) == "?"
    vectors.insert("é", [1, 2])
    words.insert([1, 2], ["one", "two"])
    assert_same(vectors.lookup([["é".encode(), b"x"]]), np.array([[[1, 2], [0, 0]]], np.float32))
    assert words.lookup(2) == b"two" and plain(words.lookup(gp.Ragged([1, 5], [0, 0, 2]))) == [[], [b"one", b"?"]]
    assert vectors.lookup([]).shape == (0, 2)


def test_large_keys_are_not_confused():
    table = gp.LookupTable(0)
    table.insert([-1, 2**62, 2**62 + 1], [1, 2, 3])
    assert table.lookup(np.array([2**64 - 1, 2**62 + 1], np.uint64)).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("keys", "values"), [([1.5], [1]), (["a"], [1]), ([2, 3], [1]), ([2], [0.5]), ([2], ["a"]), ([2**63], [1])]
)
def test_bad_inserts_change_nothing(keys, values):
    table = gp.LookupTable(0)
    table.insert([1], [1])
    with pytest.raises(gp.SpecError, match="LookupTable"):
        table.insert(keys, values)
    assert plain(table.state_dict()) == {"keys": [1], "values": [1]}


def test_in_map(device):
    table = gp.LookupTable(-1)
    table.insert([1, 3], [10, 30])
    numbers = gp.Dataset.range(4).to_device(device)
    assert listed(numbers.map(table.lookup)) == listed(numbers.map(lambda x: table.lookup(x))) == [-1, 10, -1, 30]
    assert device_of(next(iter(numbers.batch(2).map(table.lookup)))).startswith(device)
    assert numbers.batch(2).map(table.lookup).element_spec == gp.TensorSpec([None], np.int64)
    rows = gp.Dataset.from_tensor_slices({"ids": gp.Ragged([1, 2, 3], [0, 1, 3])}).to_device(device)
    assert listed(rows.map(table.lookup, on="ids")) == [{"ids": [10]}, {"ids": [-1, 30]}]
    assert outcomes(rows.map(table.lookup)) == ["SpecError"] * 2


def test_an_insert_shows_in_the_next_element():
    table = gp.LookupTable(0)
    iterator = iter(gp.Dataset.from_tensor_slices(["a"] * 50).map(table.lookup))
    for value in range(50):
        assert next(iterator) == value
        table.insert("a", value + 1)


@pytest.mark.parametrize("keys", [[1, 2], ["a", "b"]])
def test_restoring_replaces_the_contents(tmp_path, keys):
    table = gp.LookupTable(-1)
    checkpoint = gp.Checkpoint(table=table)
    empty = checkpoint.write(tmp_path / "empty")
    table.insert(keys[:1], [5])
    path = checkpoint.write(tmp_path / "run")
    table.insert(keys, [6, 7])
    checkpoint.read(path).assert_consumed()
    assert table.lookup(keys).tolist() == [5, -1]
    checkpoint.read(empty).assert_consumed()
    assert table.lookup(keys).tolist() == [-1, -1]


def test_a_value_that_would_become_infinite_is_refused():
    table = gp.LookupTable(np.float16(0))
    table.insert([1, 2], [0.1, np.inf])
    with pytest.raises(gp.SpecError, match="do not fit"):
        table.insert([1], [1e9])
    assert table.lookup([1, 2]).tolist() == [np.float16(0.1), np.inf]
