"""From steps, image sizes and positions to the jobs that kernels run."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpupipe.image.geometry import Job, Pass
from gpupipe.image.steps import Step

# Jobs for images of one size are worked out this many positions at a time, because NumPy's calls cost more
# than a batch of draws.
_POSITIONS_AHEAD = 8192


class JobPlanner:
    def __init__(self, steps: Sequence[tuple[Step, int]], positions: Callable[[int, int], np.ndarray]) -> None:
        """Each step comes with its random key. `positions(start, count)` numbers the images."""
        self._steps = steps
        self._positions = positions
        self._kept: tuple[Any, range, list[Job]] = None, range(0), []

    def jobs(self, height: Any, width: Any, channels: int, dtype: np.dtype, start: int, count: int) -> list[Job]:
        """As few passes as give what the steps would give one after another."""
        image = height, width, channels, dtype
        if isinstance(height, np.ndarray) or not count:
            return self._plan(Pass.over(*image), start, count)
        kept_image, span, jobs = self._kept
        if kept_image != image or start < span.start or start + count > span.stop:
            # Only an input that keeps its size earns work ahead.
            ahead = min(len(span) * 8, _POSITIONS_AHEAD) if kept_image == image else 0
            span = range(start, start + max(count, ahead))
            jobs = self._plan(Pass.over(*image), start, len(span))
            self._kept = image, span, jobs
        return [job.part(slice(start - span.start, start - span.start + count)) for job in jobs]

    def _plan(self, work: Pass, start: int, count: int) -> list[Job]:
        jobs, positions = [], self._positions(start, count)
        for step, key in self._steps:
            if not step.joins(work):
                jobs.append(work.compiled(count))
                work = Pass.over(work.rows.size, work.columns.size, work.channels, work.target)
            step.extend(work, key, positions)
        return [*jobs, work.compiled(count)]
