"""What counts as an image, and what an operation makes of its spec."""

from typing import Any

import numpy as np

from gpupipe.core.errors import SpecError
from gpupipe.core.spec import Shape, TensorSpec, as_dtype
from gpupipe.image.geometry import MOST_CHANNELS
from gpupipe.image.steps import ChannelsFirst, Decode, Normalize, Step


def not_one_array(operation: str, found: Any) -> SpecError:
    return SpecError(f"{operation} takes one image or batch, not {found}; name the component with map(..., on=key)")


def check_encoded(dtype: np.dtype) -> None:
    if dtype.kind not in "SO":
        raise SpecError(f"decode takes the bytes of an image file, not {dtype} values; read files with gp.read_file")


def check_image(operation: str, shape: Shape, dtype: np.dtype) -> None:
    if dtype.kind in "SO":
        raise SpecError(f"{operation} takes pixels, not text or bytes; put gp.image.decode() before it")
    if (dtype.kind not in "biuf" and dtype.name != "bfloat16") or dtype.itemsize > 8:
        raise SpecError(f"{operation} takes integer or floating-point pixels, not {dtype}")
    if shape is not None and (len(shape) < 3 or shape[-1] not in (None, *range(1, MOST_CHANNELS + 1))):
        raise SpecError(
            f"{operation} takes images of shape (height, width, channels) with 1 to {MOST_CHANNELS} channels, or "
            f"batches of them, not shape {shape}; give grey images an axis with images[..., None], and move the "
            "channels of CHW images last"
        )


def result_spec(step: Step, spec: Any) -> TensorSpec:
    if type(spec) is not TensorSpec:
        raise not_one_array(step.name, spec)
    if isinstance(step, Decode):
        check_encoded(spec.dtype)
        return TensorSpec(None if spec.shape is None else (*spec.shape, None, None, 3), np.uint8)
    check_image(step.name, spec.shape, spec.dtype)
    dtype = as_dtype(step.dtype) if isinstance(step, Normalize) else spec.dtype
    if spec.shape is None:
        return TensorSpec(None, dtype)
    *leading, height, width, channels = spec.shape
    size = step.result_size((height, width))
    image = (channels, *size) if isinstance(step, ChannelsFirst) else (*size, channels)
    return TensorSpec((*leading, *image), dtype)
