"""Each kernel against plain NumPy, and what the real compiler makes of it."""

import re

import ml_dtypes
import numpy as np
import pytest

from gpupipe import kernels
from gpupipe.core.columns import Dense, Jagged
from gpupipe.core.ids import Shuffled, as_array
from gpupipe.core.permutation import Permutation
from gpupipe.core.ragged import offsets_of
from tests.cuda.nvrtc import assert_only_registers, compile_everywhere

DTYPES = ["bool", "uint8", "int16", "float16", ml_dtypes.bfloat16, "float32", "int64", "complex128"]


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 120, shape).astype(dtype)


def assert_equal(found, expected):
    found = found.get()
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize("size", [1, 3, 4095, 4096, 4097, 65_537, 262_145, 2**31 + 11, 2**40 + 5, 2**62 - 1])
def test_shuffled_ids_are_the_hosts(cuda, size):
    permutation = Permutation(size * 7919, size)
    for positions in (range(min(size, 3000)), range(size - 1, max(size - 900, -1), -3)):
        for ids in (Shuffled(permutation, positions), Shuffled(permutation, positions, 5, -2)):
            assert_equal(cuda.ids(ids), as_array(ids))


@pytest.mark.parametrize("ids", [range(0), range(700), range(9, -300, -7), range(-(2**63), 2**63 - 1, 2**63 + 5)])
def test_ranges_of_ids(cuda, ids):
    assert_equal(cuda.ids(ids), np.array(list(ids), np.int64))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tail", [(), (3,), (16,), (5, 2), (0,)])
def test_gather(cuda, dtype, tail):
    values = numbers((300, *tail), dtype)
    on_device = cuda.asarray(values)
    for ids in (np.array([299, 0, 7, 7, 150]), range(300), range(290, 3, -9), range(0)):
        for source in (values, on_device):
            (column,) = cuda.gather([Dense(source).take(ids).on(cuda.name)])
            assert_equal(column.array, values[as_array(ids)])


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::-1],
        lambda x: x[::3],
        lambda x: x[:, 1:17],
        lambda x: x[:, ::2],
        lambda x: x[:, ::-1],
        lambda x: x.T,
        lambda x: x[:, 5],
        lambda x: x.reshape(-1)[1:641].reshape(40, 16),
        lambda x: np.broadcast_to(x[3], (40, 32)),
    ],
)
def test_gather_from_any_strides_and_alignment(cuda, view):
    values = numbers((64, 32), "uint8")
    source = Dense(view(cuda.asarray(values)))
    for ids in (np.array([20, 1, 1, 9]), range(2, 20, 5)):
        (column,) = cuda.gather([source.take(ids)])
        assert column.array.flags.c_contiguous
        assert_equal(column.array, view(values)[as_array(ids)])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("tail", "longest"), [((), 4), ((), 300), ((3,), 9), ((16,), 9)])
def test_pad(cuda, dtype, tail, longest):
    rng = np.random.default_rng(1)
    values = numbers((1000, *tail), dtype)
    starts, lengths = rng.integers(0, 600, 37), rng.integers(0, longest, 37)
    offsets = offsets_of(lengths + rng.integers(0, 5, 37))
    fill = np.array(3).astype(dtype)[()]
    expected = np.full((offsets[-1], *tail), fill, dtype)
    for start, length, offset in zip(starts, lengths, offsets, strict=False):
        expected[offset : offset + length] = values[start : start + length]
    for source in (values, cuda.asarray(values), cuda.asarray(values.repeat(2, axis=0))[::2]):
        assert_equal(cuda.pad(Jagged(source, np.array([0, 1000])), starts, lengths, offsets, fill), expected)


def test_addresses_past_two_gibibytes(cuda):
    values, count = numbers((40,), "uint8"), (1 << 31) + 40
    huge = cuda.empty((count,), values.dtype)
    huge[-40:] = cuda.asarray(values)
    for ids in (np.arange(count - 40, count), range(count - 40, count)):
        assert_equal(cuda.gather([Dense(huge).take(ids)])[0].array, values)
    assert_equal(cuda.gather([Jagged(huge, np.array([0, count - 40, count])).take(range(1, 2))])[0].values, values)


CONVERSIONS = """
#include "common.cuh"
extern "C" __global__ void convert(const float* wide, uint16_t* narrow, float* back, int64_t count) {
    int64_t i = thread_index();
    if (i >= count) return;
    narrow[i] = float_to_half(wide[i]), narrow[count + i] = float_to_bfloat16(wide[i]);
    narrow[2 * count + i] = double_to_half(wide[i]);
    back[i] = half_to_float(narrow[i]), back[count + i] = bfloat16_to_float(narrow[count + i]);
}
"""


def test_sixteen_bit_floats_round_as_numpy_does(cuda):
    rng = np.random.default_rng(2)
    edges = [0, -0.0, np.inf, -np.inf, np.nan, 65519.9, 65520, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 6e-8, 3.4e38]
    wide = np.concatenate([edges, rng.normal(size=500) * 10.0 ** rng.integers(-8, 8, 500)]).astype(np.float32)
    narrow, back = cuda.empty((3, len(wide)), np.dtype("u2")), cuda.empty((2, len(wide)), np.dtype("f4"))
    cuda.launch(CONVERSIONS, "convert", len(wide), cuda.asarray(wide), narrow, back, np.int64(len(wide)))
    with np.errstate(over="ignore"):
        expected = [wide.astype(dtype).astype("f4") for dtype in (np.float16, ml_dtypes.bfloat16)]
    np.testing.assert_array_equal(back.get(), expected)
    np.testing.assert_array_equal(narrow.get()[2].view(np.float16), expected[0])


def test_a_launch_refuses_strided_arrays(cuda):
    with pytest.raises(ValueError, match="strides"):
        cuda.launch(CONVERSIONS, "convert", 1, cuda.asarray(np.zeros(8, "f4"))[::2], None, None, np.int64(0))


@pytest.mark.parametrize("name", ["permute", "gather", "pad"])
def test_compiled_kernels_keep_everything_in_registers(name):
    for compiled in compile_everywhere(kernels.source(f"{name}.cu")).values():
        assert_only_registers(compiled)
        assert "warning" not in compiled.log


@pytest.mark.parametrize("name", ["gather", "pad"])
def test_the_widest_kernels_move_sixteen_bytes_at_once(name):
    for compiled in compile_everywhere(kernels.source(f"{name}.cu")).values():
        body = compiled.ptx.split(f".entry {name}_16(")[1].split(".entry")[0]
        wide = r"\.(?:v4\.[ub]32|v2\.[ub]64)"
        assert re.search(rf"ld\.global(?:\.nc)?{wide}", body)
        assert all(re.search(wide, store) for store in re.findall(r"st\.global\S+", body))
