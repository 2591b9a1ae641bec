"""Image operations for `Dataset.map`. They take HWC images, before or after `batch`, and draw for each image.

Consecutive ones run as a single pass over the pixels. All accept `seed`; it changes nothing in those that draw nothing.
"""

from typing import Any

import numpy as np

from gpupipe.core.arguments import integer
from gpupipe.core.arrays import to_host
from gpupipe.core.spec import as_dtype
from gpupipe.image import steps
from gpupipe.image.geometry import MOST_CHANNELS
from gpupipe.image.steps import Step

__all__ = [
    "center_crop",
    "channels_first",
    "decode",
    "normalize",
    "random_crop",
    "random_flip",
    "random_resized_crop",
    "resize",
]

_LONGEST_SIDE = 1 << 16
_FLOATS = ("float16", "bfloat16", "float32", "float64")


def decode(
    seed: int | None = None, *, apply_exif_orientation: bool = True, max_pixels: int = 1 << 27, on_gpu: bool = True
) -> Step:
    """The bytes of an image file as upright RGB uint8. A damaged or oversized image is a `DataLossError`.

    After `to_device("cuda")`, JPEGs go through nvImageCodec if it is installed, unless `on_gpu` is false.
    """
    limit = integer("decode", "max_pixels", max_pixels, minimum=1)
    return steps.Decode(bool(apply_exif_orientation), limit, bool(on_gpu))


def center_crop(size: int | tuple[int, int], seed: int | None = None) -> Step:
    """The middle of each image: a square, or (height, width)."""
    return steps.CenterCrop(_size("center_crop", size))


def random_crop(size: int | tuple[int, int], padding: int = 0, seed: int | None = None) -> Step:
    """A random window of each image, after `padding` zeros are added on every side."""
    return steps.RandomCrop(_size("random_crop", size), _length("random_crop", "padding", padding, 0), seed=seed)


def random_flip(seed: int | None = None, *, vertical: bool = False) -> Step:
    """Mirror each image with probability one half: left to right, or top to bottom."""
    return steps.RandomFlip(bool(vertical), seed=seed)


def resize(size: int | tuple[int, int], seed: int | None = None) -> Step:
    """Antialiased bilinear resize to (height, width); one number is the length of the short side."""
    return steps.Resize(_size("resize", size) if np.ndim(size) else _length("resize", "size", size, 1))


def random_resized_crop(
    size: int | tuple[int, int],
    scale: tuple[float, float] = (0.08, 1.0),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    seed: int | None = None,
) -> Step:
    """A random box, with a share `scale` of the area and a width over height of `ratio`, resized to `size`."""
    box = _size("random_resized_crop", size)
    return steps.RandomResizedCrop(box, _interval("scale", scale), _interval("ratio", ratio), seed=seed)


def normalize(mean: Any, std: Any, dtype: Any = np.float32, seed: int | None = None) -> Step:
    """`(image - mean) / std`, with one value or one for each channel, in the image's own units."""
    means, deviations = _per_channel("mean", mean), _per_channel("std", std)
    if not all(deviations):
        raise ValueError(f"normalize: std must not be zero, but it is {std!r}")
    if (name := as_dtype(dtype).name) not in _FLOATS:
        raise ValueError(f"normalize: dtype must be one of {', '.join(_FLOATS)}, not {name}")
    return steps.Normalize(means, deviations, name)


def channels_first(seed: int | None = None) -> Step:
    """HWC to CHW. It comes last, because the other operations take HWC."""
    return steps.ChannelsFirst()


def _length(operation: str, name: str, value: Any, minimum: int) -> int:
    length = integer(operation, name, value, minimum)
    if length > _LONGEST_SIDE:
        raise ValueError(f"{operation}: {name} must be at most {_LONGEST_SIDE}, not {length}")
    return length


def _size(operation: str, size: Any) -> tuple[int, int]:
    if np.shape(size) not in ((), (2,)):
        raise ValueError(f"{operation}: size must be one number or (height, width), not {size!r}")
    height, width = size if np.ndim(size) else (size, size)
    return _length(operation, "size", height, 1), _length(operation, "size", width, 1)


def _interval(name: str, bounds: Any) -> tuple[float, float]:
    if np.shape(bounds) != (2,) or not 0 < bounds[0] <= bounds[1] < np.inf:
        raise ValueError(f"random_resized_crop: {name} must be (low, high) with 0 < low <= high, not {bounds!r}")
    return float(bounds[0]), float(bounds[1])


def _per_channel(name: str, values: Any) -> tuple[float, ...]:
    numbers = np.asarray(to_host(values), np.float64)
    if not 1 <= numbers.size <= MOST_CHANNELS or numbers.squeeze().ndim > 1 or not np.isfinite(numbers).all():
        raise ValueError(f"normalize: {name} must be one finite number, or one for each channel, not {values!r}")
    return tuple(numbers.ravel().tolist())
