"""Which functions are proven pure."""

import functools
import itertools
import math
import random
import time
from collections import defaultdict, namedtuple
from typing import NamedTuple

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.tracing.purity import captured_datasets, impurity
from tests.tracing.support import where

M = np.ones(3)
TABLE = np.ones((4, 3))
CONFIG = {"mean": M, "scale": 2}
SEEN = []
COUNTER = itertools.count()
RNG = np.random.default_rng(0)
COUNTS = defaultdict(int)
LOUD = np.frompyfunc(print, 1, 1)
STEPS = (np.add, np.subtract)
Pair = namedtuple("Pair", "left right")
DATA = gp.Dataset.range(3)
total = 0


class Noisy(NamedTuple):
    value: int

    @property
    def noise(self):
        return random.random()


class Quiet(NamedTuple):
    """Only data."""

    mean: np.ndarray
    scale: float = 2.0


NOISY = Noisy(1)
QUIET = Quiet(M)
SIZED = namedtuple("Sized", "size")(M)


def scaled(x, by=2, *, plus=M):
    return x * by + plus


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def updates_its_element(d):
    d["x"] -= CONFIG["mean"]
    d["x"] += M
    d["y"] = d.pop("x") * 2
    del d["z"]
    return d


def updates_fresh_values(x):
    y = M.copy()
    y += x
    y[0] = 1
    z = x - M
    z /= M
    np.add(z, M, out=z)
    x[1:] = 0
    x.fill(0)
    return y, z


def loops(x):
    parts = []
    for index, row in enumerate(x):
        if index % 2 and row is not None:
            continue
        parts.append(row * 2)
    while len(parts) > 3:
        parts.pop()
    first, *rest = parts
    return np.stack([first, *rest])


def defines_a_helper(x):
    def twice(v, k=2):
        return v * k + x

    return twice(M) + sum(twice(v) for v in x)


def either_device(x):
    xp = gp.array_module(x)
    return xp.sqrt(x)


PURE = [
    lambda x, y: ((x - M) * 2, y),
    lambda x: x if x > 0 else -x,
    lambda x: 0 < x < 3 or not +x,
    lambda x: np.clip(x, M, M).astype(np.float32).T[1:, ::2],
    lambda x: {k: v * 2 for k, v in x.items()},
    lambda x: {**x, "m": M},
    lambda x: [v + M for v in x if v],
    lambda x: TABLE[x] @ M,
    lambda x: math.sqrt(x) + np.pi + np.linalg.norm(x) + np.finfo(x.dtype).eps,
    lambda x: f"{x:>3} {x!r}",
    lambda line: line.decode().split(",")[0].strip() in {"US", "UK"},
    lambda p: Pair(p.right.sum(), p.left)._replace(left=1),
    lambda *parts: np.concatenate(parts, axis=0),
    lambda x: scaled(*x, **{"plus": 1}),  # noqa: PIE804
    lambda x: sorted(x, key=lambda v: -v),
    lambda x: Quiet((x - QUIET.mean) * QUIET.scale),
    np.sqrt,
    np.sum,
    len,
    functools.partial(scaled, by=3),
    functools.partial(np.add, M),
    scaled,
    factorial,
    updates_its_element,
    updates_fresh_values,
    loops,
    defines_a_helper,
    either_device,
]


def counts(x):
    global total
    total += 1
    return x


def make_counter():
    count = 0

    def counter(x):
        nonlocal count
        count += 1
        return count

    return counter


def raises(x):
    if x:
        raise ValueError
    return x


def catches(x):
    try:
        return x[0]
    except IndexError:
        return 0


def imports(x):
    import os

    return os.getpid()


def remembers(x, seen=[]):  # noqa: B006
    seen.append(x)
    return x


def adds_to(target, x=1):
    target += x
    return target


def writes_item(x):
    M[0] = x


def writes_slice(x):
    M[:2] = x


def writes_view(x):
    row = TABLE.T.reshape(-1)[x:]
    row *= 2


def writes_in_one_branch(x):
    target = M if x > 0 else x
    target += 1


def writes_next_time_round(x):
    target = x
    for _ in range(2):
        target += 1
        target = M


def writes_through_a_container(x):
    box = {}
    alias = box
    alias["m"] = M
    box["m"][0] = x


def writes_through_a_list(x):
    box = []
    box += [M]
    for item in box:
        item.fill(0)


def writes_rows(x):
    for _, row in zip(x, TABLE, strict=True):
        row += 1


def writes_through_a_default(x):
    def inner(target=M):
        target += 1

    inner()


def writes_through_a_generator(x):
    for item in (part for part in (M,)):
        item += 1


def writes_without_a_copy(x):
    same = M.astype(float, copy=False)
    same += 1


def keeps_an_attribute(x):
    keeps_an_attribute.last = x


IMPURE = [
    lambda x: x + np.random.rand(),
    lambda x: x + random.random(),
    lambda x: x + RNG.normal(),
    lambda x: x + next(COUNTER),
    lambda x: x + time.time(),
    lambda x: x + np.empty(3),
    lambda x: x + NOISY.noise,
    lambda x: x + scaled.calls,
    lambda x: gp.array_module(x).random.rand(),
    lambda x: print(x),
    lambda x: LOUD(x),
    lambda x: COUNTS[x],
    lambda x: SEEN.append(x),
    lambda x: CONFIG.pop("scale"),
    lambda x: CONFIG["mean"].fill(0),
    lambda x: CONFIG.get("mean").sort(),
    lambda x: CONFIG.copy()["mean"].sort(),
    lambda x: M.fill(0),
    lambda x: adds_to(SIZED.size),
    lambda x: np.ndarray(3),
    lambda x: QUIET.mean.fill(0),
    lambda x: np.add(M, 1, M),
    lambda x: np.add(M, 1, out=M),
    lambda x: np.add(M, 1, out=(M,)),
    lambda x: np.add(*(M, 1, M)),
    lambda x: np.add.at(M, 0, 1),
    lambda x: np.negative(x, M),
    lambda x: np.clip(x, 0, 1, M),
    lambda x: x.clip(0, 1, M),
    lambda x: x.max(0, M),
    lambda x: np.nan_to_num(M, copy=False),
    lambda x: np.asarray(M).fill(0),
    lambda x: np.copyto(M, x),
    lambda x: STEPS[0](x, 1, M),
    lambda x: list(map(np.negative, x, TABLE)),
    lambda x: list(map(adds_to, TABLE)),
    lambda x: list(map(M.fill, x)),
    lambda x: [row.fill(0) for row in TABLE],
    lambda x: adds_to(M, x),
    lambda x: adds_to(x=x, target=M),
    lambda x: x.tofile("out"),
    lambda x: x.base,
    lambda x: x.__class__,
    lambda x: x.log(),
    lambda x: list(map(x.log, x)),
    lambda x: counts(x),
    lambda x: undefined(x),  # noqa: F821
    lambda x: DATA,
    lambda x: gp.Dataset.range(x),
    print,
    np.random.permutation,
    RNG.permutation,
    functools.partial(adds_to, M),
    functools.partial(np.add, 1, out=M),
    make_counter(),
    counts,
    raises,
    catches,
    imports,
    remembers,
    writes_item,
    writes_slice,
    writes_view,
    writes_in_one_branch,
    writes_next_time_round,
    writes_through_a_container,
    writes_through_a_list,
    writes_rows,
    writes_through_a_default,
    writes_through_a_generator,
    writes_without_a_copy,
    keeps_an_attribute,
]


@pytest.mark.parametrize("function", PURE, ids=where)
def test_pure(function):
    assert impurity(function) is None


@pytest.mark.parametrize("function", IMPURE, ids=where)
def test_impure(function):
    assert impurity(function).startswith("it ")


def test_the_reason_names_the_cause():
    assert "`numpy.random`" in impurity(lambda x: x + np.random.rand())
    assert "`print`" in impurity(lambda x: print(x))
    assert "`RNG`, a Generator" in impurity(lambda x: RNG.normal())
    assert "`log`" in impurity(lambda x: x.log(M))


def test_captured_values_are_checked_anew():
    def function(x):
        return helper(x)

    assert impurity(function)
    helper = np.abs
    assert impurity(function) is None
    helper = print
    assert impurity(function)


def test_containers_that_hold_themselves_or_nest_without_end():
    cycle, deep = [], ()
    cycle.append(cycle)
    for _ in range(5000):
        deep = (deep,)
    assert impurity(lambda x: len(cycle)) is None
    assert "nested too deeply" in impurity(lambda x: len(deep))


@pytest.mark.parametrize(
    ("function", "pure"),
    [
        (lambda n: gp.Dataset.range(n).map(lambda i: i * M + n).repeat(2), True),
        (lambda key, window: window.batch(4, drop_remainder=True), True),
        (lambda n: gp.Dataset.zip((DATA.take(n), DATA.skip(1))).concatenate(DATA), True),
        (lambda path: gp.TextLineDataset(path).skip(1), True),
        (gp.Dataset.from_tensor_slices, True),
        (lambda n: gp.Dataset.from_generator(loops), False),
        (lambda n: gp.Dataset.range(n).cache(), False),
        (lambda n: gp.Dataset.range(n).map(counts), False),
        (lambda n: gp.Dataset.range(np.random.randint(3)), False),
        (lambda n: gp.Dataset.from_list(list(DATA)), False),
        (lambda n: DATA.save("out"), False),
    ],
)
def test_functions_that_build_datasets(function, pure):
    assert (impurity(function, builds_datasets=True) is None) == pure


def test_captured_datasets():
    other = gp.Dataset.range(2)
    parts = {"a": [other, DATA]}

    def helper():
        return DATA

    found = captured_datasets(lambda n: print(n) or helper().concatenate(parts["a"][0]))
    assert len(found) == 2
    assert {id(each) for each in found} == {id(DATA), id(other)}
    assert captured_datasets(np.sqrt) == []


def test_calls_that_may_return_captured_memory_itself():
    boxed = np.empty(1, object)
    boxed[0] = []
    for function in [
        lambda x: M.astype(float, "K", "unsafe", True, False).fill(x),
        lambda x: np.histogram(x, M)[1].fill(x),
        lambda x: math.prod([], start=M).fill(x),
        lambda x: boxed.item().append(x),
    ]:
        assert impurity(function).startswith("it ")
