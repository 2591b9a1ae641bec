"""Running a pass on the CPU."""

from typing import Any

import numpy as np

from gpupipe.core.arrays import HOST, to_host
from gpupipe.core.columns import Dense, Rows, as_rows
from gpupipe.core.ids import Ids, as_array, as_slice
from gpupipe.devices.cpu.copies import address
from gpupipe.devices.cpu.pool import parallel_for
from gpupipe.devices.loading import load_column
from gpupipe.devices.pieces import Deferred
from gpupipe.devices.registry import CPU
from gpupipe.image.blocks import Typed
from gpupipe.image.geometry import Job
from gpupipe.image.inputs import Images
from gpupipe.image.loops import transform


class Output:
    """The memory that one job fills, from any thread."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._offsets = job.offsets()
        self.values = CPU.empty((int(self._offsets[-1]),), job.dtype)
        self._targets = self._offsets * job.dtype.itemsize + address(self.values)

    def fill_one(self, index: int, image: np.ndarray) -> None:
        image, row = _readable(image), slice(index, index + 1)
        _transform(self._job, self._job.table[row], np.array([address(image)]), image, self._targets[row], 0)

    def results(self) -> Images:
        return self._job.results(self.values, self._offsets)


class Results(Deferred):
    """What a job makes of images of one size."""

    def __init__(self, job: Job, images: Rows | np.ndarray) -> None:
        assert job.size is not None
        super().__init__(len(job.table), job.shape(*job.size), job.dtype)
        self._job, (self._array, ids) = job, _locate(images)
        self._addresses = ids * self._array.strides[0] + address(self._array)
        self._work_bytes = self.row_bytes + self._array[:1].nbytes

    def copy(self, ids: Ids, out: np.ndarray) -> None:
        rows: Any = as_slice(ids) if type(ids) is range and ids.step == 1 else as_array(ids)
        targets = np.arange(len(ids)) * int(self.row_bytes) + address(out)
        sources = self._addresses[rows]
        _transform(self._job, self._job.table[rows], sources, self._array, targets, self._work_bytes * len(ids))


def run(job: Job, images: Images) -> Images:
    if not isinstance(images, list):
        results: Any = load_column(as_rows(Results(job, images)))
        return results.array
    output = Output(job)

    def task(start: int, stop: int) -> None:
        for index in range(start, stop):
            output.fill_one(index, to_host(images[index]))

    parallel_for(len(images), output.values.nbytes + sum(image.nbytes for image in images), task)
    return output.results()


def _transform(
    job: Job, table: np.ndarray, addresses: np.ndarray, like: np.ndarray, targets: np.ndarray, work_bytes: float
) -> None:
    """The images at `addresses` are laid out as the last axes of `like` are."""
    sources = addresses, like.strides[-3], like.shape[-3], like.shape[-2]
    if not transform(len(table), work_bytes, Typed(job.format), (table, sources, targets, job.affine)):
        raise MemoryError("there is no memory left to resize an image")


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
