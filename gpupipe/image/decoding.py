"""Decoding a run of files on all cores, and taking them through the first pass."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpupipe.core.arrays import HOST
from gpupipe.core.columns import Column
from gpupipe.core.errors import DataLossError
from gpupipe.devices.cpu.pool import parallel_for
from gpupipe.image import formats
from gpupipe.image.geometry import COLUMNS, EXTENT, REDUCTION, ROWS, SCALED, Job
from gpupipe.image.inputs import Images
from gpupipe.image.steps import Decode
from gpupipe.ops.read_file import paths_of

# A JPEG is shrunk by its decoder only while that leaves this many pixels for each one of the result.
_REDUCING_GAP = 3
_SHORTEST_REDUCED_SIDE = 16
# Decoding a pixel costs about as much as copying this many bytes.
_PIXEL_COST = 32
_PIECES_PER_THREAD = 64


class File(NamedTuple):
    data: bytes
    header: formats.Header
    # What errors call it.
    name: Callable[[], str]

    @property
    def size(self) -> tuple[int, int]:
        return self.header.size


class Decoder:
    def __init__(self, step: Decode, device: str, only_decodes: bool) -> None:
        self.device = device
        self._step = step
        self._only_decodes = only_decodes
        self._buffers = threading.local()
        self._on_gpu = None
        if device != HOST and step.on_gpu:
            from gpupipe.image.gpu_decoding import open_decoder

            self._on_gpu = open_decoder(device)

    def inspect(self, contents: Sequence[bytes], column: Column, position: int) -> list[File]:
        """Read the headers. Raises `DataLossError` for the first that is damaged or past the limit."""
        files, limit = [], self._step.max_pixels
        for index, data in enumerate(contents):

            def name(index: int = index) -> str:
                paths = paths_of(column)
                return f"{paths[index]} (image {position + index})" if paths else f"image {position + index}"

            try:
                header = formats.read_header(data, self._step.apply_exif_orientation)
                height, width = header.stored
                if height * width > limit:
                    raise ValueError(f"{height}x{width} is over the limit of {limit} pixels, decode(max_pixels=)")
            except Exception as error:
                raise _damaged(name(), error) from error
            files.append(File(data, header, name))
        return files

    def decode(self, files: Sequence[File], job: Job, stacked: bool) -> tuple[Images, dict[int, Exception]]:
        """The results of `job`, and the error of each file whose result is to be ignored."""
        if job.format.resizes:
            job.table[:, REDUCTION] = _reductions(files, job.table)
        if self.device == HOST and (stacked or not self._only_decodes):
            from gpupipe.image.cpu import Output

            output = Output(job)
            errors = self._on_host(files, job, range(len(files)), output.fill_one, borrows=True)
            return output.results(), errors
        images: list[Any] = [None] * len(files)
        if self._on_gpu is not None:
            for index, image in self._on_gpu.decode([(file.data, file.header) for file in files]).items():
                images[index], job.table[index, REDUCTION] = image, 1

        def keep(index: int, pixels: np.ndarray) -> None:
            images[index] = np.ascontiguousarray(pixels)

        left = [index for index, image in enumerate(images) if image is None]
        errors = self._on_host(files, job, left, keep, borrows=False)
        if self.device == HOST:
            return images, errors
        from gpupipe.image import cuda

        for index in errors:
            images[index] = np.zeros(
                (*(-(-side // job.table[index, REDUCTION]) for side in files[index].size), 3), np.uint8
            )
        return cuda.run(job, images, self.device), errors

    def _on_host(
        self, files: Sequence[File], job: Job, indices: Sequence[int], use: Callable[..., None], borrows: bool
    ) -> dict[int, Exception]:
        """Call `use(index, pixels)` while the pixels are in the cache. If it only `borrows` them, they share memory."""
        errors: dict[int, Exception] = {}
        reductions = job.table[:, REDUCTION].tolist()

        def task(start: int, stop: int) -> None:
            for index in indices[start:stop]:
                data, header, name = files[index]
                buffer = self._buffer(header, reductions[index]) if borrows else None
                try:
                    pixels = formats.read_pixels(data, header, reductions[index], buffer)
                except MemoryError:
                    raise
                except Exception as error:
                    errors[index] = _damaged(name(), error)
                else:
                    use(index, pixels)

        pixels = sum(files[index].header.stored[0] * files[index].header.stored[1] for index in indices)
        parallel_for(len(indices), pixels * _PIXEL_COST, task, _PIECES_PER_THREAD)
        return errors

    def _buffer(self, header: formats.Header, reduction: int) -> np.ndarray:
        size = 3 * (header.stored[0] // reduction + 1) * (header.stored[1] // reduction + 1)
        buffer = getattr(self._buffers, "pixels", None)
        if buffer is None or len(buffer) < size:
            buffer = self._buffers.pixels = np.empty(size, np.uint8)
        return buffer


def _damaged(name: str, error: Exception) -> DataLossError:
    return DataLossError(f"cannot decode {name}: {error}")


def _reductions(files: Sequence[File], table: np.ndarray) -> np.ndarray:
    """How many times smaller each file can be decoded: 1, 2, 4 or 8."""
    shrink = np.minimum(*(table[:, axis + EXTENT] // table[:, axis + SCALED] for axis in (ROWS, COLUMNS)))
    reductions = 1 << np.searchsorted([2, 4, 8], shrink // _REDUCING_GAP, side="right")
    for index in np.flatnonzero(reductions > 1).tolist():
        header = files[index].header
        if not header.plain_jpeg or min(header.stored) < _SHORTEST_REDUCED_SIDE:
            reductions[index] = 1
        # Mirroring would move a part-filled last pixel to the front, and shift all the others.
        while header.orientation > 1 and any(side % reductions[index] for side in header.stored):
            reductions[index] //= 2
    return reductions
