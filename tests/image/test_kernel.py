"""Both kernels against plain NumPy, and against each other."""

import ctypes
import mmap

import ml_dtypes
import numpy as np
import pytest

import gpupipe as gp
from gpupipe import image
from tests.image import reference
from tests.image.reference import noise, run
from tests.support import assert_same

MEAN, STD = np.array([60.0, 50.5, 40.0, 30.0]), np.array([20.0, 30.0, 41.0, 7.0])


@pytest.mark.parametrize(("channels", "dtype"), [(1, np.uint8), (3, np.uint8), (4, np.float32), (2, np.int64)])
def test_padded_crop_and_flip_give_a_window_of_the_image(device, channels, dtype):
    images = noise((120, 9, 37, channels), dtype) + (2**60 if dtype == np.int64 else 0)
    results = run(images, image.random_crop((8, 35), 2, seed=0), image.random_flip(seed=0), device=device)
    assert {result.dtype for result in results} == {np.dtype(dtype)}
    tops, lefts, mirrored = zip(*map(reference.find_window, images, results, [2] * len(images)), strict=True)
    assert set(tops) == set(range(6))
    assert set(lefts) == set(range(7))
    assert 40 < sum(mirrored) < 80


@pytest.mark.parametrize(
    ("channels", "source", "target"),
    [
        (3, np.uint8, np.float32),
        (3, np.uint8, np.float16),
        (1, np.int16, ml_dtypes.bfloat16),
        (4, np.float16, np.float32),
        (3, ml_dtypes.bfloat16, np.float64),
    ],
)
def test_normalize_and_channels_first(device, channels, source, target):
    images = noise((3, 5, 19, channels), source)
    mean, std = MEAN[:channels], STD[:channels]
    results = np.stack(run(images, image.normalize(mean, std, target), image.channels_first(), device=device))
    work = np.float64 if target == np.float64 else np.float32
    expected = (images.astype(work) - mean.astype(work)) * (1 / std).astype(work)
    assert results.dtype == target
    assert results.tobytes() == expected.astype(target).transpose(0, 3, 1, 2).tobytes()


def test_normalize_takes_one_value_for_all_channels(device):
    images = noise((2, 4, 4, 3))
    assert_same(np.stack(run(images, image.normalize(0, 255), device=device)), images / np.float32(255), rtol=1e-6)


SIZES = [(1, 1), (1, 9), (40, 3), (17, 23), (64, 150), (24, 30)]


@pytest.mark.parametrize(("channels", "dtype"), [(3, np.uint8), (1, np.uint16), (4, np.float32), (3, np.float64)])
def test_resize_is_a_triangle_filter_and_the_same_on_both_devices(device, channels, dtype):
    images = [noise((*size, channels), dtype, seed) for seed, size in enumerate(SIZES)]
    results = run(images, image.resize((24, 30)), device=device)
    tolerance = {np.float32: 1e-4, np.float64: 1e-12}.get(dtype, 0.5001)
    for source, result, on_cpu in zip(images, results, run(images, image.resize((24, 30))), strict=True):
        assert result.dtype == dtype
        assert np.abs(result - reference.resize(source, 24, 30)).max() <= tolerance
        assert_same(result, on_cpu)
    assert_same(results[-1], images[-1])


@pytest.mark.parametrize("size", [(224, 224), (31, 500), (7, 5)])
def test_resize_is_within_one_level_of_pillow(size):
    pillow = pytest.importorskip("PIL.Image")
    pixels = np.random.default_rng(0).integers(0, 256, (190, 333, 3), np.uint8)
    expected = np.asarray(pillow.fromarray(pixels).resize(size[::-1], pillow.Resampling.BILINEAR))
    assert np.abs(image.resize(size)(pixels).astype(int) - expected).max() <= 1


def test_a_nan_spreads_no_further_than_the_filter(device):
    pixels = noise((1, 12, 12, 4), np.float32)
    pixels[0, 6, 6, 0] = np.nan
    (result,) = run(pixels, image.resize((9, 9)), device=device)
    touched = reference.resize(np.isnan(pixels[0]), 9, 9) > 1e-9
    assert_same(np.isnan(result), touched)


def test_one_number_scales_the_short_side(device):
    results = run([noise((10, 25, 3)), noise((30, 20, 3))], image.resize(8), device=device)
    assert [result.shape for result in results] == [(8, 20, 3), (12, 8, 3)]


@pytest.mark.parametrize(
    "view",
    [
        lambda images: images[::-2],
        lambda images: images[:, ::-1],
        lambda images: images[:, 1::2, 2:-3],
        lambda images: images[:, :, ::-1, ::-1],
        lambda images: images.transpose(0, 2, 1, 3),
        lambda images: np.asfortranarray(images),
        lambda images: np.broadcast_to(images[:1, :1], images.shape),
        lambda images: images.astype(">f4"),
    ],
)
def test_any_strides_and_byte_order(device, view):
    images = view(noise((4, 20, 40, 4), np.float32))
    plain = np.ascontiguousarray(images, np.float32)
    for step in image.center_crop((7, 18)), image.resize((24, 30)):
        assert_same(np.stack(run(images, step, device=device)), np.stack(run(plain, step)))
        assert_same(step(images[0]), step(plain[0]))
    assert_same(image.center_crop((7, 18))(images[1]), reference.center_crop(plain[1], 7, 18))


def test_nothing_outside_the_images_is_read():
    """The images end at pages that cannot be read."""
    memory = mmap.mmap(-1, 5 * mmap.PAGESIZE)
    pages = np.frombuffer(memory, np.uint8).reshape(5, -1)
    pages[1:4] = noise(pages[1:4].shape)
    images = pages[1:4].reshape(4, -1, 32, 3)
    plain = images.copy()
    for guard in pages[0], pages[4]:
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard.ctypes.data), mmap.PAGESIZE, 0) == 0
    for steps in (
        (image.random_crop(45, 20, seed=1), image.random_flip(seed=1)),
        (image.random_resized_crop(50, scale=(0.9, 1), seed=1),),
    ):
        found, expected = (
            reference.arrays(reference.mapped(gp.Dataset.from_tensor_slices(each).repeat(20), *steps))
            for each in (images, plain)
        )
        assert_same(np.stack(found), np.stack(expected))


def test_random_resized_crop_follows_scale_and_ratio(device):
    rows, columns = np.indices((60, 80), np.float32)
    ramps = np.stack([rows, columns, rows, columns], axis=-1)
    crop = image.random_resized_crop(96, scale=(0.2, 0.5), ratio=(0.5, 1), seed=0)
    results = np.stack(run(np.broadcast_to(ramps, (100, 60, 80, 4)), crop, device=device))
    # Enlarging keeps the corners of the box.
    (top, left), (bottom, right) = results[:, 0, 0, :2].T, results[:, -1, -1, :2].T
    height, width = bottom - top + 1, right - left + 1
    area, ratio = height * width / (60 * 80), width / height
    assert 0.19 < area.min() < 0.23 and 0.46 < area.max() < 0.52
    assert 0.48 < ratio.min() < 0.56 and 0.93 < ratio.max() < 1.03
    assert top.min() == 0 and bottom.max() == 59 and left.min() < 3 and right.max() > 76


def test_random_resized_crop_falls_back_to_the_middle(device):
    strip = noise((1, 6, 200, 3))
    (result,) = run(strip, image.random_resized_crop((6, 8), scale=(0.9, 1)), device=device)
    assert_same(result, reference.center_crop(strip[0], 6, 8))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_16_bit_float_converts_as_in_numpy(dtype):
    narrow = np.arange(1 << 16, dtype=np.uint16).view(dtype).reshape(1, -1, 4)
    wide = narrow.astype(np.float32)
    assert_same(image.normalize(0, 1)(narrow), wide)
    ties = wide / 2 + np.roll(wide, 1) / 2
    values = np.concatenate([wide, wide * 3, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
    assert_same(image.normalize(0, 1, dtype)(values).astype(np.float32), values.astype(dtype).astype(np.float32))
