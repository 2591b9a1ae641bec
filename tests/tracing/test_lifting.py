"""Functions that are lifted, and functions that must not be, against a Python loop."""

import functools
import math
from collections import namedtuple

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.columns import Jagged, Objects, Rows
from gpupipe.devices.loading import load
from gpupipe.tracing.lifting import Lifter
from gpupipe.tracing.purity import impurity
from tests.tracing.support import assert_equal_elements, assert_lifts, chunk_of, looped, on_host, where

rng = np.random.default_rng(0)
# As many rows as columns, so that broadcasting along the wrong axis would not raise.
X = rng.normal(size=(4, 4)).astype(np.float32)
Y = np.array([2, 0, 3, 1])
IMAGES = rng.integers(0, 256, (4, 5, 4, 3), dtype=np.uint8)
M, S = rng.normal(size=(2, 4)).astype(np.float32)
W = rng.normal(size=(4, 3)).astype(np.float32)
RGB = np.array([120.0, 110.0, 100.0], np.float32)
LEVELS = rng.normal(size=256).astype(np.float32)
CONFIG = {"mean": M, "scale": 2.0}
TOKENS = gp.Ragged.from_rows([np.arange(n, dtype=np.int32) * 3 % 4 for n in (3, 0, 7, 1, 5)])
WORDS = [b"US", b"UK", b"US\0", b"", "É".encode()]
Pair = namedtuple("Pair", "left right")


def scaled(x, y, by=1.5, *, mean=M):
    return (x - mean) * by, y


def in_place(x, y):
    same = x
    x -= M.astype(np.float64)
    x[0] = y
    x[x < 0] = 0
    np.multiply(x, 2, out=x)
    before = y
    y += 1
    return same, y, before


def branches(x, y):
    if y == 0:
        return x * 0, -1
    if x[0] > 0 and y < 3:
        return np.log(x + 9), y
    return x, len(x)


def either_device(x, y):
    xp = gp.array_module(x)
    return xp.where(x > 0, xp.asarray(M), xp.float32(y))


ON_VECTORS = [
    lambda x, y: ((x - M) * S, y),
    lambda x, y: x * y,
    lambda x, y: (x - CONFIG["mean"]) / CONFIG["scale"] ** 2,
    lambda x, y: {"a": x.sum(), "b": (x[0], x.T, len(x)), "c": "text", "d": M, "e": 1.5},
    lambda x, y: Pair(x[::-1], x[None, 1:3]),
    lambda x, y: (x - x.mean()) / x.std(ddof=1, keepdims=True),
    lambda x, y: (x.argmax(), (x > 0).any(), (x > 0).sum(), np.max(x), np.cumsum(x), np.sort(x)),
    lambda x, y: x / np.linalg.norm(x),
    lambda x, y: (x @ W, W.T @ x, x @ x, np.dot(x, M), M.dot(x), x.reshape(2, 2) @ x.reshape(2, 2)),
    lambda x, y: (W[y], M[y], W[y, -1], W[y - 4, y % 3], x[y], x[[0, 2]], x[M > 0], np.take(M, y)),
    lambda x, y: np.eye(4, dtype=np.float32)[y],
    lambda x, y: (np.float32(y), np.uint8(y), np.array(y, np.int16), np.asarray(x, float), x.astype(int)),
    lambda x, y: (int(x[0] * 9), float(y), bool(y), y.item(), abs(x), not y),
    lambda x, y: (x * float(y), x.astype(np.int8) + int(y), int(y) / 2, int(y) // -3, (int(y) > 1) + True),
    lambda x, y: (min(y, 2), max(x[0], x[1]), sum(x), 0 < y < 3, y in (1, 2)),
    lambda x, y: (np.clip(x, -1, 1), x.clip(min=0), np.clip(y, 0.5, None), np.where(x > 0, x, 0), np.minimum(x, y)),
    lambda x, y: (np.stack([x, M], axis=-1), np.concatenate([x, [1.0]]), np.hstack((x, y)), np.array([x[0], y])),
    lambda x, y: ([x[0], 1], np.zeros_like(x), np.round(x, 2), np.expand_dims(y, 0), x.shape, x.size),
    lambda x, y: (np.logaddexp(x, y) + 1, np.tanh(x) ** 2, 2**y, np.exp(x).astype(np.float16)),
    lambda x, y: x if y > 1 else -x,
    lambda x, y: (
        x.dtype == np.float32,
        x.dtype in (np.int8, float),
        np.finfo(np.float32).eps + np.iinfo(np.uint8).max,
    ),
    lambda x, y: (),
    np.add,
    scaled,
    functools.partial(scaled, by=W[:, 0]),
    in_place,
    branches,
    either_device,
]
ON_IMAGES = [
    lambda x: (x + x) // 2,
    lambda x: ((x.astype(np.float32) - RGB) / 255).transpose(2, 0, 1),
    lambda x: (x.T, x.ravel(), x.reshape(-1, 3), np.moveaxis(x, -1, 0), x[:1].squeeze(0), np.flip(x, 1)),
    lambda x: (x.sum(axis=(0, 1)), x.mean(-1), x.max(axis=1, keepdims=True), x.argmin(0), x.sum(dtype=np.uint8)),
    lambda x: (x[..., [2, 1, 0]], x[1, 2], x[:, -1, ::2], x[1, 2, 0], x[[0, 1], [1, 2]]),
    lambda x: (x - x.mean(axis=1, keepdims=True) + x[0], x @ RGB),
    lambda x: (np.roll(x, 1, axis=1), x.repeat(2, 0), np.tile(x, 2), np.rot90(x), np.diff(x), np.diff(x > 9, axis=0)),
    lambda x: (np.pad(x, [(1, 2), (0, 1), (0, 0)], constant_values=7), np.pad(x, 1, "reflect")),
    lambda x: (np.digitize(x, [10, 99.5, 200]), np.searchsorted([0, 128], x[0, 0, 0]), x % 7),
    lambda x: (LEVELS[x], x == 300, x > -1, x < 200, x >> 9),
]
ON_TOKENS = [
    lambda x: x * 2 + 1,
    lambda x: (len(x), x.shape[0] > 2, x.size),
    lambda x: (x[:3], x[1:], x[:-1], x[-2:], x[2:1], x[1:][:2], x[: len(x) // 2]),
    lambda x: (x[1:] - x[:-1], np.diff(x)),
    lambda x: ((x + 1)[1:-1], x / max(len(x), 1), np.ones_like(x), W[x], np.where(x > 1, x, len(x))),
    lambda x: 1 < len(x) < 6,
]


@pytest.mark.parametrize("function", ON_VECTORS, ids=where)
def test_vectors(function, device):
    assert_lifts(function, (X, Y), device, np.array([3, 1, 1, 0]))


@pytest.mark.parametrize("function", ON_IMAGES, ids=where)
def test_images(function, device):
    assert_lifts(function, IMAGES, device)


@pytest.mark.parametrize("function", ON_TOKENS, ids=where)
def test_ragged_rows(function, device):
    assert_lifts(function, TOKENS, device, np.array([4, 1, 0, 2, 3]))


def test_ragged_rows_with_other_components(device):
    assert_lifts(lambda x, n: (x[:n], x[n - 2 :], x + n), (TOKENS, np.arange(5)), device)
    assert_lifts(lambda x: (x[0], x[-1], x[1:][0]), TOKENS, device, np.array([0, 2, 4]))


@pytest.mark.parametrize("packed", [False, True])
def test_text(packed, device):
    words = WORDS
    if packed:
        words = Jagged(np.frombuffer(b"".join(WORDS), np.uint8), np.cumsum([0, *map(len, WORDS)]), text=True)

    def function(word, n):
        return word, word == "US", word != b"US\0", word in ("É", ""), len(word), n + (word == "UK")

    assert_lifts(function, (words, np.arange(5)), device, np.array([4, 3, 2, 1, 0]))


def test_bfloat16(device):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    assert_lifts(lambda x: (x * 3).astype(bfloat16), X, device)


def writes_to_a_view(x, y):
    part = x[:2]
    part += 1
    return x


def writes_under_a_view(x, y):
    part = x.reshape(2, 2)
    x += 1
    return part


def counts_down(x, y):
    while y > 0:
        y -= 1
    return y


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: x[x > 0],
        lambda x, y: x[:y],
        lambda x, y: x if y else 0,
        lambda x, y: max(x[0], 0),
        lambda x, y: np.arange(y),
        lambda x, y: math.sqrt(y),
        lambda x, y: f"{y}",
        lambda x, y: str(x),
        lambda x, y: isinstance(x, np.ndarray),
        lambda x, y: np.array_equal([y], [2]),
        lambda x, y: [1] * y,
        lambda x, y: y in {1, 2},
        lambda x, y: x.tolist(),
        lambda x, y: x * 1j,
        lambda x, y: int(y) ** 70 % 7,
        writes_to_a_view,
        writes_under_a_view,
        counts_down,
    ],
    ids=where,
)
def test_pure_functions_that_run_per_element(function):
    assert impurity(function) is None
    assert Lifter(function).apply(chunk_of((X, Y))) is None
    dataset = gp.Dataset.from_tensor_slices((X, Y)).map(function)
    assert "map: per element: " in dataset.explain()
    assert_equal_elements(list(dataset), looped(function, chunk_of((X, Y))))


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda y: M[y + 1], IndexError),
        (lambda y: (M[y + 1], y)[1], IndexError),
        (lambda y: 2 ** (2 - y), ValueError),
        (lambda y: 1 / (int(y) - 3), ZeroDivisionError),
        (lambda y: np.uint8(1) + int(y) * 100, OverflowError),
        (lambda y: int(np.where(y == 3, np.nan, 1.0)), ValueError),
    ],
    ids=where,
)
def test_an_element_that_raises_does_so_in_its_place(function, error, device):
    assert Lifter(function).apply(chunk_of(Y, device)) is None
    assert_lifts(function, Y, device, np.array([0, 1, 3]))
    elements = iter(gp.Dataset.from_tensor_slices(Y).map(function))
    assert [next(elements), next(elements)] == [function(Y[0]), function(Y[1])]
    with pytest.raises(error):
        next(elements)
    assert list(elements) == [function(Y[3])]


def test_what_numpy_refuses_is_not_lifted():
    for function in (lambda x: x.item(), lambda x: x[4], lambda x: x + W, lambda x: int(x), lambda x: x[0].shape[0]):
        assert Lifter(function).apply(chunk_of(X)) is None


def test_python_integers_do_not_wrap():
    assert Lifter(lambda y: int(y) * int(y) > 0).apply(chunk_of(np.array([1, 2**32]))) is None


def test_ragged_rows_of_different_lengths_are_not_combined():
    other = gp.Ragged(TOKENS.values, [0, 0, 3, 10, 11, 16])
    assert Lifter(lambda a, b: a + b).apply(chunk_of((TOKENS, other))) is None
    assert Lifter(lambda a: a[0]).apply(chunk_of(TOKENS)) is None
    assert_lifts(lambda a, b: a + b, (TOKENS, TOKENS))


def test_the_input_is_intact_after_a_fallback():
    def function(x, y):
        x += 1
        return x, M[y + 1]

    chunk = load(chunk_of((X, Y)))
    assert Lifter(function).apply(chunk) is None
    np.testing.assert_array_equal(chunk.columns[0].array, X)


def test_columns_that_are_not_read_are_not_gathered():
    class Unreadable(Jagged):
        values = property(lambda self: pytest.fail("the values were read"), lambda self, values: None)
        spec = gp.TensorSpec((None,), np.int32)

    chunk = chunk_of({"x": X, "y": Y, "tokens": Unreadable(TOKENS.values, TOKENS.offsets[:5])})
    anything = Objects([b"a", np.ones(2), np.int8(1), b"b"])
    chunk = chunk.of({**chunk.nested, "anything": anything})
    result = Lifter(lambda d: {**d, "y": d["y"] + len(d["tokens"])}).apply(chunk).nested
    assert result["x"] is chunk.nested["x"]
    assert type(result["tokens"]) is Rows
    assert result["anything"] is anything
    assert result["y"].array.tolist() == [5, 0, 10, 2]


@pytest.mark.parametrize("loaded", [False, True])
def test_results_share_no_memory(loaded):
    def function(x):
        twice = x * 2
        return x, x, x[:], x.reshape(-1), x.astype(np.float32), twice, twice, twice[:], M, M[:]

    chunk = load(chunk_of(X)) if loaded else chunk_of(X)
    arrays = [column.array for column in load(Lifter(function).apply(chunk)).columns]
    for index, array in enumerate(arrays):
        assert array.flags.writeable and array.flags.c_contiguous
        assert not any(np.shares_memory(array, other) for other in (X, M, *arrays[:index]))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: ((x - RGB) * RGB[::-1], y),
        lambda x, y: np.where(x > 9, x * y, np.sqrt(x.astype(np.float32)) + x) - RGB[:, None, None][0],
        lambda x, y: (x + x) // 2 + x,
        lambda x, y: x - x.max(axis=-1, keepdims=True),
    ],
    ids=where,
)
@pytest.mark.parametrize(
    "ids", [None, range(1, 3001, 2), rng.permutation(3001)[:3000]], ids=["all", "step", "shuffled"]
)
@pytest.mark.parametrize("batch", [None, 50])
def test_large_chunks_run_in_blocks(function, ids, batch):
    images = np.random.default_rng(1).integers(0, 256, (3001, 4, 5, 3)).astype(">u2" if ids is None else "u1")
    labels = np.arange(3001, dtype=np.int16).reshape(-1, 1, 1, 1)
    chunk = chunk_of((images, labels), ids=ids)
    if batch:
        chunk = chunk.slice(0, chunk.rows // batch * batch)
        chunk = chunk.with_columns([column.grouped(batch) for column in chunk.columns], chunk.rows // batch)
    expected = function(*(column.array for column in load(chunk).columns))
    found = [column.array for column in load(Lifter(function).apply(chunk)).columns]
    for ours, theirs in zip(found, expected if isinstance(expected, tuple) else [expected], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_chunk_size_changes_no_bit():
    data = np.asfortranarray(np.random.default_rng(2).normal(size=(300, 130)).astype(np.float32))
    weights = np.random.default_rng(3).normal(size=(130, 17)).astype(np.float32)
    lifter = Lifter(lambda x: np.tanh(x @ weights) + x.sum() + np.exp(x[::-1]).std() + x.reshape(10, 13).mean(0)[3])
    whole = np.array(on_host(lifter.apply(chunk_of(data))))
    for size in (1, 7):
        parts = [on_host(lifter.apply(chunk_of(data).slice(start, start + size))) for start in range(0, 300, size)]
        assert np.concatenate(parts).tobytes() == whole.tobytes()
