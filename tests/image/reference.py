"""The image operations in plain NumPy, one image at a time, and helpers to run the real ones."""

import numpy as np

import gpupipe as gp
from gpupipe.core.arrays import to_host


def noise(shape, dtype=np.uint8, seed=0):
    """Never zero, so that padding shows."""
    return np.random.default_rng(seed).uniform(1, 120, shape).astype(dtype)


def mapped(dataset, *steps, on=None):
    for step in steps:
        dataset = dataset.map(step, on=on)
    return dataset


def arrays(dataset):
    return [to_host(element) for element in dataset]


def run(images, *steps, device="cpu"):
    source = gp.Dataset.from_list if isinstance(images, list) else gp.Dataset.from_tensor_slices
    return arrays(mapped(source(images).to_device(device), *steps))


def _triangle(length, scaled):
    scale = length / scaled
    centres = (np.arange(scaled)[:, None] + 0.5) * scale
    weights = np.maximum(1 - np.abs(np.arange(length) + 0.5 - centres) / max(scale, 1), 0)
    return weights / weights.sum(axis=1, keepdims=True)


def resize(image, height, width):
    """In float64, not rounded."""
    rows, columns = _triangle(image.shape[0], height), _triangle(image.shape[1], width)
    return np.einsum("yh,hwc,xw->yxc", rows, image.astype(np.float64), columns, optimize=True)


def center_crop(image, height, width):
    top, left = (image.shape[0] - height) // 2, (image.shape[1] - width) // 2
    return image[top : top + height, left : left + width]


def find_window(image, window, padding):
    """Where `window` lies in the padded image, and whether it is mirrored."""
    padded = np.pad(image, ((padding, padding), (padding, padding), (0, 0)))
    views = np.lib.stride_tricks.sliding_window_view(padded, window.shape)[:, :, 0]
    for mirrored, candidate in enumerate((window, window[:, ::-1])):
        for top, left in np.argwhere((views == candidate).all(axis=(2, 3, 4))).tolist():
            return top, left, bool(mirrored)
    raise AssertionError("the result is no window of the padded image")
