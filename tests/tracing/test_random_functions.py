"""Seeded random NumPy functions, and each operator at the edges of each dtype, against a Python loop."""

import random

import numpy as np
import pytest

from gpupipe.tracing.lifting import Lifter
from gpupipe.tracing.purity import impurity
from tests.tracing.support import assert_equal_elements, assert_lifts, chunk_of, looped, on_host

DTYPES = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64"]
SHAPES = [(), (1,), (3,), (3, 3), (2, 1, 3)]
LEAVES = ["x", "x", "y", "y", "c", "2", "-3", "0.5", "True", "200", "np.float32(1.5)", "np.int8(3)", "np.uint8(7)"]
# Only operations that round the same everywhere, because a later comparison or cast would magnify a last bit.
FORMS = [
    *(
        f"({{}} {sign} {{}})"
        for sign in ["+", "-", "*", "/", "//", "%", "&", "|", "^", "<<", ">>", "<", "<=", "==", "!="]
    ),
    *("(-{})", "(~{})", "abs({})", "({} ** 2)", "np.sign({})", "np.floor({})", "np.sqrt({})", "np.isnan({})"),
    *("np.minimum({}, {})", "np.maximum({}, {})", "np.logical_and({}, {})", "np.where({}, {}, {})"),
    *("np.clip({}, {}, {})", "np.float32({})", "np.asarray({}).astype(np.float16)", "np.int16({} > 1)"),
    *("np.max({})", "np.min({}, axis=0)", "np.sum({} > 0, axis=-1)", "np.any({}, keepdims=True)", "np.argmax({})"),
    *("np.transpose({})", "np.ravel({})", "np.squeeze({})", "np.expand_dims({}, -1)", "np.stack([{}, {}])"),
    *("np.asarray({})[0]", "np.asarray({})[..., ::-1]", "np.concatenate([{}, {}])", "len({})"),
    *("int(np.max({}))", "float(np.min({}))", "bool(np.all({}))", "({} if np.any({}) else {})", "min({}, {})"),
]


def expression(draw, depth):
    if depth == 0:
        return draw.choice(LEAVES)
    form = draw.choice(FORMS)
    return form.format(*(expression(draw, draw.randrange(depth)) for _ in range(form.count("{}"))))


def array(draw, rows=()):
    values = np.random.default_rng(draw.getrandbits(32)).integers(-40, 41, (*rows, *draw.choice(SHAPES)))
    dtype = np.dtype(draw.choice(DTYPES))
    return (values / 4 if dtype.kind == "f" else values % 2 if dtype.kind == "b" else values).astype(dtype)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(4))
def test_random_functions(seed, device):
    draw, lifted = random.Random(seed), 0
    # Each new kernel is a run of the compiler.
    wanted = 150 if device == "cpu" else 4
    for _ in range(10 * wanted):
        source = f"lambda x, y: {expression(draw, 3)}"
        function = eval(source, {"np": np, "c": array(draw)})
        data, size = (array(draw, (6,)), array(draw, (6,))), draw.choice([1, 3, 6])
        assert impurity(function) is None, source
        lifter = Lifter(function)
        for start in range(0, 6, size):
            ids = draw.choice([range(start, start + size), np.arange(start, start + size)[::-1]])
            if (result := lifter.apply(chunk_of(data, device, ids))) is None:
                break
            try:
                assert_equal_elements(on_host(result), looped(function, chunk_of(data, "cpu", ids)))
            except Exception as error:
                error.add_note(f"{source} on {[(each.dtype, each.shape) for each in data]}")
                raise
        else:
            lifted += 1
        if lifted == wanted:
            break
    assert lifted == wanted


def pairs(first, second):
    def edges(dtype):
        if np.dtype(dtype).kind == "f":
            return np.array([0, -0.0, 0.1, 1, -1, 2.5, -7, 1000, np.inf, -np.inf, np.nan], dtype)
        limits = np.iinfo(dtype)
        values = [0, 1, -1, 2, -3, 7, 8, 31, 32, 63, 64, 100, limits.min, limits.max]
        return np.array([value for value in values if value >= limits.min], dtype)

    return tuple(each.reshape(1, -1) for each in np.meshgrid(edges(first), edges(second)))


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64", "uint64"])
def test_integer_edges(dtype, device):
    def function(a, b):
        # One kernel, in which any wrong step changes the result.
        result = a + b
        for part in (a - b, a * b, a // b, a % b, a % 7, a << b, a >> b, -a, abs(a), np.sign(a), ~b, a ** (b & 7)):
            result = result * 3 + part
        return result

    assert_lifts(function, pairs(dtype, dtype), device)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_float_edges(dtype, device):
    def function(a, b, which):
        parts = (a // b, a % b, a / b, np.maximum(a, b), np.minimum(a, b), np.sign(a), a**b, np.log1p(a), np.isinf(a))
        result = np.exp(a)
        for index, part in enumerate(parts):
            result = np.where(which == index, part, result)
        return result

    a, b = (each.repeat(10, axis=0) for each in pairs(dtype, dtype))
    assert_lifts(function, (a, b, np.arange(10)), device)


def test_signed_and_unsigned_compare_by_value(device):
    assert_lifts(lambda a, b: (a < b) + 2 * (b == a) + 4 * (b <= a) + 8 * (b > -1), pairs("int64", "uint64"), device)
