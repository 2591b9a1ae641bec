"""Running a pass on a GPU: one upload and one launch."""

import functools
import math
from typing import Any

import numpy as np

from gpupipe import kernels
from gpupipe.core.arrays import Array, device_of, to_host
from gpupipe.core.columns import Rows
from gpupipe.devices.joining import join_arrays
from gpupipe.devices.registry import get_device
from gpupipe.image.geometry import COLUMNS, ROWS, SIZE, Format, Job
from gpupipe.image.inputs import Images

_PIXELS_PER_THREAD = 4
_FLOAT_TYPES = {"float16": "Half", "bfloat16": "BFloat", "float32": "float", "float64": "double"}
# The columns of `Place` in image.cu.
_SOURCE, _ROW_STRIDE, _TARGET = range(3)


@functools.cache
def kernel_source(format: Format) -> str:
    types = {
        name: _FLOAT_TYPES.get(dtype, f"{dtype}_t") for name, dtype in zip(format._fields, format[:3], strict=False)
    }
    numbers = {name: int(getattr(format, name)) for name in format._fields[3:]}
    settings = {**types, **numbers, "run": _PIXELS_PER_THREAD}
    return "".join(f"#define {name.upper()} {value}\n" for name, value in settings.items()) + kernels.source("image.cu")


def run(job: Job, images: Images, device_name: str) -> Images:
    device: Any = get_device(device_name)
    count, offsets = len(job.table), job.offsets()
    values = device.empty((int(offsets[-1]),), job.dtype)
    if not values.size:
        return job.results(values, offsets)
    places = np.zeros((count, 3), np.int64)
    places[:, _TARGET] = offsets[:-1]
    ids, image_stride = None, 0
    with device.active():
        if isinstance(images, list):
            parts = _packed(images, places, device_name)
        else:
            array, ids = device.locate(images) if isinstance(images, Rows) else (images, None)
            parts, image_stride = [array], math.prod(array.shape[1:])
            places[:, _ROW_STRIDE] = math.prod(array.shape[2:])
            if ids is None:
                places[:, _SOURCE] = np.arange(count) * image_stride
        table, uploaded_places, *parts = device.upload([job.table, places, *parts])
        source = (
            join_arrays([part.ravel() for part in parts]) if len(parts) > 1 else device.xp.ascontiguousarray(*parts)
        )
    runs = -(-job.table[:, COLUMNS + SIZE].astype(np.int64) // _PIXELS_PER_THREAD)
    threads = (runs * job.table[:, ROWS + SIZE]).max()
    affine = np.array([(job.affine,)], [("values", job.format.work, len(job.affine))])
    arguments = source, ids, np.int64(image_stride), table, uploaded_places, affine, values, np.int64(count), threads
    device.launch(kernel_source(job.format), "transform_images", count * threads, *arguments)
    return job.results(values, offsets)


def _packed(images: list[Array], places: np.ndarray, device_name: str) -> list[Array]:
    """Arrays that hold the images when put end to end: one of all that are elsewhere, then those that are here."""
    here = np.array([device_of(image) == device_name for image in images])
    order = np.argsort(here, kind="stable")
    sizes = np.array([image.size for image in images])[order]
    places[order, _SOURCE] = np.cumsum(sizes) - sizes
    places[:, _ROW_STRIDE] = [image.shape[1] * image.shape[2] for image in images]
    elsewhere = [to_host(images[index]).ravel() for index in np.flatnonzero(~here)]
    joined = [join_arrays(elsewhere)] if elsewhere else []
    return joined + [images[index] for index in np.flatnonzero(here)]
