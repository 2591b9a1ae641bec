import collections
import random
import sys

import numpy as np
import pytest

from gpupipe.core.values import as_value
from gpupipe.devices.loading import load
from gpupipe.ops.collector import Collector
from tests.support import assert_same

VALUES = [
    *(1, -5, 2**40, 2**63, 1.5, True, np.float32(2), np.int8(3), "text", b"bytes", [1, 2], np.array(4)),
    *(np.arange(3), np.arange(5), np.arange(0), np.arange(3.0), np.arange(3, dtype=">i4"), np.arange(12)[::4]),
    *(np.ones((2, 2)), np.arange(6.0).reshape(2, 3).T, np.ones((2, 0)), np.arange(400), np.arange(500)),
]
BAD = [None, object(), (1, 2), {"a": 1}, 2**70, [np.ones(2), 1]]


def expected(value):
    value = as_value(value)
    return value if isinstance(value, bytes) else value.astype(value.dtype.newbyteorder("="))[()]


@pytest.mark.parametrize("seed", range(60))
def test_any_mix_of_values_keeps_its_shapes_and_dtypes(seed):
    choose = random.Random(seed)
    kinds = [*choose.sample(VALUES, choose.randint(1, 3)) * 5, choose.choice(BAD)]
    leaves = [kinds[0], *choose.choices(kinds, k=40)]
    pull = iter([(row, {"#'\n": leaf}) for row, leaf in enumerate(leaves)]).__next__
    collector, found = Collector("map"), []
    while len(found) < len(leaves):
        for chunk in collector.collect(pull, range(min(choose.randint(1, 15), len(leaves) - len(found)))):
            found += [chunk.error] if chunk.error else load(chunk).elements()
    for row, (element, leaf) in enumerate(zip(found, leaves, strict=True)):
        if leaf is kinds[-1]:
            assert type(element).__name__ == "SpecError"
        else:
            assert_same(element, (np.int64(row), {"#'\n": expected(leaf)}))


def test_one_element_is_a_copy():
    array = np.arange(3)
    chunk = Collector("map").one({"a": array, "b": "é"})
    array += 1
    assert_same(chunk.elements()[0], {"a": np.arange(3), "b": "é".encode()})


def test_other_mappings_and_empty_nests():
    values = [collections.UserDict(a=1, b=()), {"b": (), "a": 2}, {"a": 3, "c": ()}]
    good, bad = Collector("map").collect(iter(values).__next__, range(3))
    assert good.elements() == [{"a": 1, "b": ()}, {"a": 2, "b": ()}] and "structure" in str(bad.error)


def test_a_missing_key_is_never_made_up():
    values = [collections.defaultdict(int, a=1), collections.defaultdict(int, b=2)]
    good, bad = Collector("map").collect(iter(values).__next__, range(2))
    assert good.elements() == [{"a": 1}] and "structure" in str(bad.error)


def test_text_that_cannot_be_encoded_fails_alone():
    values = [(1, "a"), (2, "\ud800"), (3, "é")]
    first, bad, last = Collector("map").collect(iter(values).__next__, range(3))
    assert first.elements() + last.elements() == [(1, b"a"), (3, "é".encode())]
    assert isinstance(bad.error, UnicodeEncodeError)


def test_regular_elements_cost_no_python_call_each():
    element, calls = (np.zeros(8, np.float32), {"label": 1, "name": "é", "image": np.zeros((32, 32))}), []
    collector, pull = Collector("map"), iter([element] * 1001).__next__
    collector.collect(pull, range(1))
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
    try:
        (chunk,) = collector.collect(pull, range(1000))
    finally:
        sys.setprofile(None)
    assert chunk.rows == 1000 and len(calls) < 100
