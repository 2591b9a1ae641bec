"""The compiled paths of `LookupTable` and `hash_bucket`, against plain Python."""

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.random import bits


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_many_lookups_find_what_a_dict_would_also_after_an_insert(dtype):
    random = np.random.default_rng(0)
    keys = np.concatenate([random.integers(0, 1 << 64, 3000, np.uint64), np.arange(3000, dtype=np.uint64) << 40])
    keys, table, expected = keys.astype(dtype), gp.LookupTable(-7), {}
    for inserted in keys[::3], keys[::2]:
        values = random.integers(0, 100, len(inserted))
        table.insert(inserted, values)
        expected |= dict(zip(inserted.tolist(), values.tolist(), strict=True))
        for wanted in np.tile(keys, 12), np.tile(keys, 2).view(np.int64)[::2], np.arange(-3, 3, dtype=np.int8):
            assert table.lookup(wanted).tolist() == [expected.get(key, -7) for key in wanted.tolist()]


@pytest.mark.parametrize("count", [1, 4, 7, 301])
def test_texts_of_any_lengths_hash_as_fnv1a(count):
    def fnv1a(text):
        value = 0xCBF29CE484222325
        for byte in text:
            value = (value ^ byte) * 0x100000001B3 % (1 << 64)
        return value

    random = np.random.default_rng(count)
    texts = [random.bytes(length) for length in random.integers(0, 1200, count)]
    (found,) = gp.Dataset.from_list(texts).batch(count).map(gp.hash_bucket(1009))
    assert found.tolist() == (bits(0, np.array(list(map(fnv1a, texts)), np.uint64)) % 1009).tolist()
