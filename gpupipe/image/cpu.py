"""Running a pass on the CPU."""

from typing import Any

import numpy as np

from gpupipe.core.arrays import HOST, to_host
from gpupipe.core.columns import Dense, Rows
from gpupipe.core.ids import as_array
from gpupipe.devices.cpu.copies import address
from gpupipe.devices.cpu.pool import parallel_for
from gpupipe.devices.loading import load_column
from gpupipe.devices.registry import CPU
from gpupipe.image.blocks import Typed
from gpupipe.image.geometry import Job
from gpupipe.image.inputs import Images
from gpupipe.image.loops import transform


class Output:
    """The memory that one job fills, from any thread."""

    def __init__(self, job: Job) -> None:
        self._job, self._format = job, Typed(job.format)
        self._offsets = job.offsets()
        self.values = CPU.empty((int(self._offsets[-1]),), job.dtype)
        self._targets = self._offsets * job.dtype.itemsize + address(self.values)

    def fill(self, start: int, addresses: np.ndarray, like: np.ndarray, work_bytes: float) -> None:
        """Make the results from `start` on from the images at `addresses`, laid out as the last axes of `like` are."""
        sources = addresses, like.strides[-3], like.shape[-3], like.shape[-2]
        arguments = self._job.table[start:], sources, self._targets[start:], self._job.affine
        if not transform(len(addresses), work_bytes, self._format, arguments):
            raise MemoryError("there is no memory left to resize an image")

    def fill_one(self, index: int, image: np.ndarray) -> None:
        image = _readable(image)
        self.fill(index, np.array([address(image)]), image, 0)

    def results(self) -> Images:
        return self._job.results(self.values, self._offsets)


def run(job: Job, images: Images) -> Images:
    output = Output(job)
    if isinstance(images, list):

        def task(start: int, stop: int) -> None:
            for index in range(start, stop):
                output.fill_one(index, to_host(images[index]))

        parallel_for(len(images), output.values.nbytes + sum(image.nbytes for image in images), task)
    else:
        array, ids = _locate(images)
        addresses = ids * array.strides[0] + address(array)
        output.fill(0, addresses, array, output.values.nbytes + array[:1].nbytes * len(ids))
    return output.results()


def _locate(images: Any) -> tuple[np.ndarray, np.ndarray]:
    if isinstance(images, Rows):
        base, ids = images.base.resolve(images.ids)
        if isinstance(base, Dense) and base.device == HOST and _has_plain_rows(base.array):
            return base.array, as_array(ids)
        gathered: Any = load_column(Rows(base, ids, (), HOST))
        images = gathered.array
    return _readable(to_host(images)), np.arange(len(images))


def _has_plain_rows(array: np.ndarray) -> bool:
    """Whether each row of pixels is contiguous; rows and images may be any distance apart."""
    (width, channels), (pixel, value) = array.shape[-2:], array.strides[-2:]
    packed = (channels == 1 or value == array.itemsize) and (width == 1 or pixel == channels * array.itemsize)
    return packed and array.dtype.isnative


def _readable(array: np.ndarray) -> np.ndarray:
    return array if _has_plain_rows(array) else np.ascontiguousarray(array, array.dtype.newbyteorder("="))
