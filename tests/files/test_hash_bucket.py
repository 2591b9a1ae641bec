import numpy as np
import pytest

import gpupipe as gp
from tests.support import listed, outcomes

WORDS = [b"", b"a", "café".encode(), b"a longer piece of text"]
MASK = 2**64 - 1


def reference(value, buckets=1000):
    if isinstance(value, bytes):
        text, value = value, 0xCBF29CE484222325
        for byte in text:
            value = (value ^ byte) * 0x100000001B3 & MASK
    value = (value + 1) * 0x9E3779B97F4A7C15 & MASK
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & MASK
    value = (value ^ value >> 27) * 0x94D049BB133111EB & MASK
    return (value ^ value >> 31) % buckets


def test_text_in_every_layout(tmp_path):
    (tmp_path / "words").write_bytes(b"\n".join(WORDS))
    expected, bucket = list(map(reference, WORDS)), gp.hash_bucket(1000)
    for words in (gp.Dataset.from_tensor_slices(WORDS), gp.TextLineDataset(tmp_path / "words")):
        assert listed(words.map(bucket)) == expected
        assert listed(words.batch(3).map(bucket)) == [expected[:3], expected[3:]]
        assert listed(words.map(lambda word: bucket(word) + 1)) == [value + 1 for value in expected]
        assert words.batch(2).map(bucket).element_spec == gp.TensorSpec((None,), np.int64)
    assert listed(gp.Dataset.from_list([WORDS[:1], WORDS[1:]]).map(bucket)) == [expected[:1], expected[1:]]
    assert bucket("café") == expected[2]


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integers_hash_by_value(dtype, device):
    values = np.array([-3, 0, 7], dtype)
    expected, bucket = [reference(value) for value in values.tolist()], gp.hash_bucket(1000)
    assert listed(gp.Dataset.from_tensor_slices(values).to_device(device).map(bucket)) == expected
    ragged = gp.Ragged(values, [0, 1, 3])
    assert listed(gp.Dataset.from_tensor_slices(ragged).map(bucket)) == [expected[:1], expected[1:]]
    assert listed(gp.Dataset.from_tensors(ragged).map(bucket)) == [[expected[:1], expected[1:]]]


def test_similar_keys_spread_evenly():
    counts = np.bincount(gp.hash_bucket(16)([f"user{index}" for index in range(16_000)]))
    assert len(counts) == 16 and abs(counts - 1000).max() < 130


def test_bad_input():
    assert outcomes(gp.Dataset.from_tensor_slices([0.5]).map(gp.hash_bucket(2))) == ["SpecError"]
    with pytest.raises(ValueError, match="num_buckets"):
        gp.hash_bucket(0)
