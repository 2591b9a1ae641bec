"""Applying a run of image steps to chunks."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Rows
from gpupipe.core.errors import SpecError, with_position
from gpupipe.core.values import as_value
from gpupipe.devices.pieces import host_source
from gpupipe.image.geometry import Job
from gpupipe.image.inputs import Images, column_from, count_images, find_files, find_images, only_column
from gpupipe.image.planning import JobPlanner
from gpupipe.image.steps import Decode, Step
from gpupipe.ops.failures import isolating_failures
from gpupipe.ops.slots import column_of

_UINT8 = np.dtype(np.uint8)


class Program:
    """A `Transform`. Positions count images, not elements. If it `defers`, pixels may be made only when loaded."""

    def __init__(
        self,
        steps: Sequence[tuple[Step, int]],
        positions: Callable[[int, int], np.ndarray],
        device: str,
        label: str,
        defers: bool = False,
    ) -> None:
        self._first, self._label = steps[0][0], label
        self._defers = defers and device == HOST
        self._planner = JobPlanner(steps, positions)
        self._decoder = None
        if isinstance(self._first, Decode):
            from gpupipe.image.decoding import Decoder

            self._decoder = Decoder(self._first, device, only_decodes=len(steps) == 1)

    def __call__(self, chunk: Chunk, position: int) -> list[Chunk]:
        work = self._transform if self._decoder is None else self._decode
        samples = functools.partial(count_images, encoded=self._decoder is not None)
        return list(isolating_failures(work, chunk, position, self._label, samples=samples))

    def _transform(self, chunk: Chunk, position: int) -> list[Chunk]:
        column = only_column(self._first.name, chunk)
        images, leading, height, width, channels, dtype = find_images(self._first.name, column)
        jobs = self._planner.jobs(height, width, channels, dtype, position, len(column) * math.prod(leading))
        if self._defers and len(jobs) == 1 and isinstance(images, Rows) and host_source(images) is not None:
            from gpupipe.image.cpu import Results

            return [Chunk.of(Rows(Results(jobs[0], images), range(len(images)), leading, HOST))]
        return [Chunk.of(column_from(_run(jobs, images, column.device), len(column), leading, column.device))]

    def _decode(self, chunk: Chunk, position: int) -> list[Chunk]:
        assert self._decoder is not None
        column = only_column(self._first.name, chunk)
        contents, leading = find_files(column)
        files = self._decoder.inspect(contents, column, position)
        heights, widths = np.array([file.size for file in files], np.int64).reshape(-1, 2).T
        jobs = self._planner.jobs(heights, widths, 3, _UINT8, position, len(files))
        if leading and jobs[-1].size is None:
            raise SpecError("decode: the images of one batch differ in size; put a resize right after decode")
        images, errors = self._decoder.decode(files, jobs[0], stacked=bool(leading))
        images = _run(jobs[1:], images, self._decoder.device)
        whole = Chunk.of(column_from(images, len(column), leading, self._decoder.device))
        chunks, start = [], 0
        for index, error in sorted(errors.items()):
            if (row := index // math.prod(leading)) >= start:
                chunks += [whole.slice(start, row), Chunk.failure(with_position(error, self._label, position + index))]
                start = row + 1
        return [chunk for chunk in (*chunks, whole.slice(start, whole.rows)) if chunk.rows]


def _run(jobs: Sequence[Job], images: Images, device: str) -> Images:
    for job in jobs:
        if device == HOST:
            from gpupipe.image import cpu

            images = cpu.run(job, images)
        else:
            from gpupipe.image import cuda

            images = cuda.run(job, images, device)
    return images


def apply_now(step: Step, image: Any) -> Any:
    """One deterministic step, on one image or batch."""
    program = Program([(step, 0)], lambda start, count: np.arange(count), HOST, step.name)
    (result,) = program(Chunk.of(column_of([as_value(image)])), 0)
    if result.error:
        # The position in the caller's pipeline is noted when the error gets there.
        result.error.__notes__.pop()
        raise result.error
    return result.elements()[0]
