"""What a pass costs on the double, and what the real compiler makes of the kernels that it launches."""

import re

import numpy as np
import pytest

from gpupipe import image
from gpupipe.devices.registry import get_device
from tests.cuda.nvrtc import assert_only_registers, compile_everywhere
from tests.cuda.test_device import FEATURES, LABELS, TOKENS, slices
from tests.image.reference import mapped, noise

PIXELS = noise((512, 32, 32, 3))
CENTER = np.linspace(0, 1, 8, dtype=np.float32)


def second_pass(double, dataset):
    """The counts of a warmed-up pass on a GPU that keeps up, and its number of batches."""
    for _ in range(2):
        double.reset_counts()
        steps = sum(1 for _ in dataset if not double.catch_up())
    return double.counts, steps


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_resident_pass_copies_nothing_and_launches_less_than_once_a_batch(double, prefetch):
    dataset = slices((FEATURES, LABELS)).to_device("cuda").shuffle(5000, seed=0).repeat(4).batch(10)
    counts, steps = second_pass(double, dataset.prefetch(prefetch))
    assert steps == 2000
    assert counts["copies"] == counts["downloads"] == counts["host_waits"] == counts["array_operations"] == 0
    # A chunk is one permutation and a gather for each column.
    assert double.launched == ["permute", "gather_16", "gather_8"] * (counts["launches"] // 3)
    assert counts["allocations"] == counts["launches"] < steps / 20


@pytest.mark.parametrize("prefetch", [0, 2])
def test_a_streamed_pass_copies_each_byte_once_and_launches_nothing(double, prefetch):
    dataset = slices((FEATURES, LABELS)).to_device("cuda", resident=False).shuffle(5000, seed=0).batch(10)
    counts, steps = second_pass(double, dataset.prefetch(prefetch))
    assert counts["launches"] == counts["downloads"] == counts["host_waits"] == counts["pageable_copies"] == 0
    assert counts["allocations"] == counts["copies"] < steps / 20
    assert 0 <= counts["copied_bytes"] - FEATURES.nbytes - LABELS.nbytes < 256 * counts["copies"]


def test_resident_tokens_are_padded_by_one_launch_a_chunk(double):
    counts, _ = second_pass(double, slices(TOKENS).to_device("cuda").shuffle(300, seed=0).padded_batch(10))
    assert set(double.launched) == {"pad_4"}
    assert counts["copies"] == counts["launches"] and counts["host_waits"] == 0


@pytest.mark.parametrize("resident", [True, False])
def test_lifted_arithmetic_is_one_launch_a_chunk(double, resident):
    batches = slices(FEATURES).to_device("cuda", resident).shuffle(5000, seed=0).batch(10)
    counts, steps = second_pass(double, batches.map(lambda x: (x - CENTER) * 2).prefetch())
    chunks = double.launched.count("elementwise")
    assert double.launched == (["permute", "elementwise"] if resident else ["elementwise"]) * chunks
    assert counts["downloads"] == counts["host_waits"] == counts["array_operations"] == 0
    # The captured array goes up once a pass. Ids or rows, and the result, are allocated for each chunk.
    assert counts["copies"] == 1 + (0 if resident else chunks)
    assert counts["allocations"] == 1 + 2 * chunks < steps / 20


def augmented(resident, *steps):
    steps = steps or (image.random_crop(32, 4), image.random_flip(), image.normalize(0, 1), image.channels_first())
    return mapped(slices(PIXELS).to_device("cuda", resident).shuffle(len(PIXELS), seed=0).batch(8), *steps)


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("resident", [True, False])
def test_images_are_augmented_in_one_launch_a_chunk(double, resident, prefetch):
    counts, steps = second_pass(double, augmented(resident).prefetch(prefetch))
    assert set(double.launched) == {"transform_images"} and counts["launches"] < steps / 8
    assert counts["downloads"] == counts["host_waits"] == counts["array_operations"] == counts["pageable_copies"] == 0
    # One copy of the ids or the pixels, and one of the geometry. Each is an allocation, as is the result.
    assert (counts["copies"], counts["allocations"]) == (2 * counts["launches"], 3 * counts["launches"])
    # Streamed pixels cross as uint8.
    assert 0 < counts["copied_bytes"] - (0 if resident else PIXELS.nbytes) < 128 * len(PIXELS)


def compiled_kernels(dataset, name):
    """The kernels called `name` that the first element needs, for each architecture."""
    next(iter(dataset))
    sources = [source for source, kernel in get_device("cuda:0")._kernels if kernel == name]
    assert sources
    return [compiled for source in sources for compiled in compile_everywhere(source).values()]


@pytest.mark.parametrize("resize", [image.random_crop(32, 4), image.random_resized_crop(24)], ids=["crop", "resize"])
@pytest.mark.parametrize("layout", [[], [image.channels_first()]], ids=["HWC", "CHW"])
def test_the_image_kernel_stores_16_bytes_at_once_and_keeps_to_registers(double, resize, layout):
    for compiled in compiled_kernels(augmented(True, resize, image.normalize(0, 1), *layout), "transform_images"):
        assert re.search(r"st\.global\.v4\.[bfu]32", compiled.ptx)
        assert_only_registers(compiled)


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "float32", "float64"])
def test_generated_kernels_move_16_bytes_at_once_and_keep_to_registers(double, dtype):
    center = np.tile(CENTER, 2).astype(dtype)
    rows = slices(np.tile(FEATURES, 2).astype(dtype)).to_device("cuda").shuffle(5000, seed=0).batch(10)
    for compiled in compiled_kernels(rows.map(lambda x: np.maximum((x - center) * x, center)), "elementwise"):
        for access in "ld", "st":
            assert re.search(rf"{access}\.global(\.nc)?\.(v4\.[bfu]32|v2\.[bfu]64)", compiled.ptx)
        assert_only_registers(compiled)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
@pytest.mark.parametrize("width", [1, 6, 16, 24])
@pytest.mark.parametrize("shuffled", [False, True])
def test_generated_kernels_narrow_their_accesses_to_suit_sizes_and_addresses(double, dtype, width, shuffled):
    values = np.random.default_rng(0).integers(0, 9, (41, width)).astype(dtype)
    row = values[0]
    rows = slices((values, values[:, 0])).to_device("cuda").skip(1)
    rows = rows.shuffle(40, seed=0) if shuffled else rows
    for function in lambda x, y: (x - row) * y, lambda x, y: x + x:
        expected = [function(*pair) for pair in slices((values, values[:, 0])).skip(1)]
        found = list(rows.map(function).as_numpy_iterator())
        assert sorted(map(bytes, found)) == sorted(map(bytes, expected))
    assert "elementwise" in double.launched
