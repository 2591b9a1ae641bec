"""Operations that keep, drop or change single elements."""

from collections import namedtuple

import numpy as np
import pytest

from tests.differential.compare import GPUPIPE, assert_agree, built, described, grid, is_refused

Pair = namedtuple("Pair", "left right")
MATRIX = np.arange(12, dtype=np.int32).reshape(4, 3)
INPUTS = {
    "empty": lambda t: t.range(0),
    "seven": lambda t: t.range(7),
    "unknown": lambda t: t.unknown(7),
    "endless": lambda t: t.range(3).repeat(),
}
FINITE = ["empty", "seven", "unknown"]
ZERO = np.int64(0)


def over(name, step, of=INPUTS, **arguments):
    return grid(name, lambda t, of, **choice: step(INPUTS[of](t), **choice), of=of, **arguments)


CASES = {
    **over("take", lambda ds, count: ds.take(count), count=[-1, 0, 1, 7, 9]),
    **over("skip", lambda ds, count: ds.skip(count), count=[0, 1, 7, 9]),
    **over("skip", lambda ds, count: ds.skip(count), FINITE, count=[-1]),
    **over("repeat", lambda ds, count: ds.repeat(count), count=[None, -1, 0, 1, 3]),
    **over("shard", lambda ds, args: ds.shard(*args), args=[(1, 0), (3, 0), (3, 2), (9, 8)]),
    **over("enumerate", lambda ds, start: ds.enumerate(start), start=[0, 5, -2]),
    **over("prefetch", lambda ds, size: ds.prefetch(size), size=[-1, 0, 1, 20]),
    **over("cache", lambda ds: ds.cache(), FINITE),
    **over("cache and repeat", lambda ds: ds.cache().repeat(2), FINITE),
    **over("shuffle of one", lambda ds: ds.shuffle(1)),
    **over("filter", lambda ds: ds.filter(lambda x: x % 2 == 0)),
    **over("take_while", lambda ds, limit: ds.take_while(lambda x: x < limit), limit=[0, 2, 99]),
    **over("map", lambda ds, calls: ds.map(lambda x: x * x - 3, calls), calls=[None, -1, 3]),
    **over("scan", lambda ds: ds.scan(ZERO, lambda total, x: (total + x, total * 2))),
    **over("apply", lambda ds: ds.apply(lambda inner: inner.skip(1))),
    **over("ignore_errors", lambda ds: ds.ignore_errors()),
    **over("unique", lambda ds: ds.map(lambda x: x * x % 5).unique(), FINITE),
    **grid("concatenate", lambda t, a, b: INPUTS[a](t).concatenate(INPUTS[b](t)), a=INPUTS, b=INPUTS),
    **grid("zip", lambda t, a, b: t.Dataset.zip(INPUTS[a](t), INPUTS[b](t)), a=INPUTS, b=INPUTS),
    "repeat of nothing, unknown": lambda t: t.unknown(0).repeat(),
    "filter of everything": lambda t: t.range(5).filter(lambda x: x < 0),
    "filter with a constant": lambda t: t.range(3).filter(lambda x: True),
    "filter of a tuple": lambda t: t.slices((MATRIX, MATRIX[:, 0])).filter(lambda row, x: t.sum(row) + x > 20),
    "filter of a dict": lambda t: t.slices({"a": MATRIX}).filter(lambda row: row["a"][0] > 0),
    "filter of text": lambda t: t.slices(["US", "FR", "US"]).filter(lambda country: country == "US"),
    "map to a nest": lambda t: t.range(3).map(lambda x: (x, {"b": x / 2, "a": Pair(x > 0, (x,))})),
    "map spreads a tuple": lambda t: t.slices((MATRIX, (MATRIX, MATRIX))).map(lambda a, bc: a + bc[0] * bc[1]),
    "map keeps a named tuple": lambda t: t.slices(Pair(MATRIX, MATRIX)).map(lambda pair: pair.left - pair.right),
    "map with negative division": lambda t: t.range(-5, 5).map(lambda x: (x // 3, x % 3, -x, abs(x))),
    "map that wraps around": lambda t: t.slices(np.array([[200, 3]], np.uint8)).map(lambda x: (x + x) // 2),
    "map that keeps float32": lambda t: t.slices(MATRIX.astype(np.float32)).map(lambda x: (x - 1.5) * 0.25),
    "map that indexes": lambda t: t.slices(MATRIX).map(lambda row: (row[0], row[1:], row[::-1], row[None])),
    "map to a constant": lambda t: t.range(2).map(lambda x: (x, "text", np.float32(2), MATRIX)),
    "map to datasets": lambda t: t.range(3).map(lambda n: t.range(n)),
    "map to varying lengths": lambda t: t.sequences(2, 0, 3),
    "zip of one": lambda t: t.Dataset.zip(t.range(2)),
    "zip of a one-tuple": lambda t: t.Dataset.zip((t.range(2),)),
    "zip of a nest": lambda t: t.Dataset.zip(({"b": t.range(3), "a": t.slices(MATRIX)}, Pair(t.range(5), t.range(4)))),
    "zip by keyword": lambda t: t.Dataset.zip(datasets=(t.range(2), t.range(3))),
    "concatenate of other sizes": lambda t: t.slices(MATRIX).concatenate(t.slices(MATRIX.T)),
    "concatenate of other ranks": lambda t: t.slices(MATRIX).concatenate(t.slices(MATRIX[0])),
    "concatenate of dicts": lambda t: t.slices({"a": MATRIX, "b": MATRIX + 1}).concatenate(
        t.slices({"b": MATRIX, "a": MATRIX + 2})
    ),
    "enumerate of a nest": lambda t: t.slices((MATRIX, {"a": ["w", "x", "y", "z"]})).enumerate(),
    "enumerate of batches": lambda t: t.range(5).batch(2).enumerate(),
    "unique of text": lambda t: t.slices(["a", "b", "a", "", "b", ""]).unique(),
    "unique of int32": lambda t: t.slices(np.array([3, -1, 3, 0, -1], np.int32)).unique().repeat(2),
    "scan with a nested state": lambda t: t.range(6).scan(
        (ZERO, {"b": ZERO + 1}), lambda state, x: ((state[1]["b"], {"b": state[0] + state[1]["b"]}), (x, state[0]))
    ),
    "scan of tuples": lambda t: t.slices((MATRIX, MATRIX)).scan(MATRIX[0], lambda s, xy: (s + xy[0], s * xy[1])),
    "scan starts anew each repeat": lambda t: t.range(3).scan(ZERO, lambda s, x: (s + x, s)).repeat(2),
    **grid("assert_cardinality", lambda t, n: t.unknown(n).apply(lambda ds: t.assert_cardinality(ds, n)), n=[0, 4]),
    "assert_cardinality, endless": lambda t: t.assert_cardinality(t.unknown(2).repeat(), -1),
}
WITH_ERRORS = {
    "map": lambda ds: ds.map(lambda x: x + 1),
    "parallel map": lambda ds: ds.map(lambda x: x + 1, 2),
    "filter": lambda ds: ds.filter(lambda x: x % 2 == 0),
    "prefetch": lambda ds: ds.prefetch(2),
    "repeat": lambda ds: ds.repeat(2),
    "concatenate": lambda ds: ds.concatenate(ds),
    "enumerate": lambda ds: ds.enumerate(),
    "scan": lambda ds: ds.scan(ZERO, lambda s, x: (s + x, s)),
    "unique": lambda ds: ds.unique(),
    "take_while": lambda ds: ds.take_while(lambda x: x < 6),
    "zip": lambda ds: ds.zip(ds.range(9), ds, ds.range(9)),
    "cache": lambda ds: ds.cache(),
    "unbatch": lambda ds: ds.map(lambda x: x[None]).unbatch().filter(lambda x: x > 0),
    "shuffle of one": lambda ds: ds.shuffle(1),
    "group_by_window": lambda ds: ds.group_by_window(lambda x: x % 2, lambda key, window: window.batch(2), 2),
    "choose_from_datasets": lambda ds: ds.choose_from_datasets([ds, ds.range(10, 15)], ds.range(2).repeat()),
    "interleave": lambda ds: ds.interleave(lambda x: ds.range(x, x + 2), 2),
    "ignore_errors": lambda ds: ds.ignore_errors(),
    "ignore_errors and batch": lambda ds: ds.ignore_errors().batch(2),
}
CASES |= grid("errors", lambda t, then: WITH_ERRORS[then](t.failing(8, 0, 3, 4)), then=WITH_ERRORS)
# test_differences.py has what their specs are.
SPEC_FOUND_BY_RUNNING = {"scan(of=empty)", "scan of tuples"}
REFUSED = {
    **grid("shard", lambda t, args: t.range(5).shard(*args), args=[(0, 0), (2, 2), (2, -1), (-2, 0)]),
    **grid("shuffle", lambda t, size: t.range(5).shuffle(size), size=[0, -1]),
    "take of a float": lambda t: t.range(5).take(1.5),
    "prefetch below -1": lambda t: t.range(5).prefetch(-2),
    "map with no calls": lambda t: t.range(5).map(lambda x: x, 0),
    "map with too few parameters": lambda t: t.slices((MATRIX, MATRIX)).map(lambda x: x),
    "filter by a number": lambda t: t.range(5).filter(lambda x: x),
    "filter by a vector": lambda t: t.slices(MATRIX).filter(lambda x: x > 0),
    "take_while by a number": lambda t: t.range(5).take_while(lambda x: x),
    "zip of nothing": lambda t: t.Dataset.zip(),
    "zip of a list": lambda t: t.Dataset.zip([t.range(1), t.range(1)]),
    "zip of an array": lambda t: t.Dataset.zip(t.range(1), MATRIX),
    "concatenate of other dtypes": lambda t: t.range(2).concatenate(t.slices(MATRIX[0])),
    "concatenate of other keys": lambda t: t.slices({"a": MATRIX}).concatenate(t.slices({"b": MATRIX})),
    "scan that returns no pair": lambda t: t.range(2).scan(ZERO, lambda s, x: s + x),
    "assert_cardinality, too few": lambda t: t.assert_cardinality(t.unknown(2), 3).batch(9),
    "assert_cardinality, too many": lambda t: t.assert_cardinality(t.unknown(4), 3).batch(9),
    "get_single_element of none": lambda t: [t.range(0).get_single_element()],
    "get_single_element of two": lambda t: [t.range(2).get_single_element()],
    "reduce over an error": lambda t: [t.failing(3, 1).reduce(ZERO, lambda s, x: s + x)],
    "len of an unknown cardinality": lambda t: [len(t.unknown(2))],
    "len of an endless dataset": lambda t: [len(t.range(2).repeat())],
}
VALUES = {
    **over("reduce", lambda ds: ds.reduce(ZERO + 1, lambda total, x: total * 2 + x), FINITE),
    "reduce to a nest": lambda t: t.range(4).reduce((ZERO, {"n": ZERO}), lambda s, x: (s[0] + x, {"n": s[1]["n"] + 1})),
    "reduce of tuples": lambda t: t.slices((MATRIX, MATRIX)).reduce(MATRIX[0], lambda s, xy: s + xy[0] * xy[1]),
    "get_single_element": lambda t: t.slices({"a": MATRIX, "b": ["w", "x", "y", "z"]}).batch(4).get_single_element(),
    "as_numpy_iterator": lambda t: tuple(t.slices((MATRIX, ["w", "x", "y", "z"])).batch(3).as_numpy_iterator()),
    "len": lambda t: np.int64(len(t.range(7).batch(2))),
}


@pytest.mark.parametrize("name", CASES)
def test_agrees(name, oracle):
    assert_agree(CASES[name], oracle, spec=name not in SPEC_FOUND_BY_RUNNING)


@pytest.mark.parametrize("name", REFUSED)
def test_both_refuse(name, oracle):
    assert is_refused(REFUSED[name], oracle) and is_refused(REFUSED[name], GPUPIPE)


@pytest.mark.parametrize("name", VALUES)
def test_same_value(name, oracle):
    assert described(built(VALUES[name], GPUPIPE)) == described(built(VALUES[name], oracle))
