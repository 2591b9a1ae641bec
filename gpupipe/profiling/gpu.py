"""What the GPUs did during a profile: NVML's readings, and when queued work really ran."""

import threading
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any, Self

from gpupipe.devices.cuda import nvml
from gpupipe.devices.cuda.timing import StreamClock
from gpupipe.profiling.recorder import Span

_SAMPLE_SECONDS = 0.05


@dataclass
class GpuUsage:
    """For the whole GPU, other processes included. None is a figure that NVML does not report here."""

    # The time of each reading, the bytes in use, and the utilisation in percent.
    samples: list[tuple[float, int | None, int | None]] = field(default_factory=list, repr=False)

    @property
    def peak_memory_bytes(self) -> int | None:
        return max((used for _, used, _ in self.samples if used is not None), default=None)

    @property
    def mean_utilization(self) -> float | None:
        known = [percent for _, _, percent in self.samples if percent is not None]
        return fmean(known) if known else None


class GpuWatch:
    def __init__(self, devices: Collection[str]) -> None:
        self.usage = {device: GpuUsage() for device in devices}
        self._clocks = {device: StreamClock(device) for device in devices}
        self._done = threading.Event()
        self._sampler = threading.Thread(target=self._keep_sampling, name="gpupipe-nvml", daemon=True)

    def __enter__(self) -> Self:
        self._sample()
        self._sampler.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._done.set()
        self._sampler.join()
        self._sample()

    def _keep_sampling(self) -> None:
        while not self._done.wait(_SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        for device, usage in self.usage.items():
            reading = nvml.sample(device)
            used, percent = reading.get("memory_used_bytes"), reading.get("utilization_percent")
            usage.samples.append((time.perf_counter(), used, percent))

    def mark(self, device: str) -> Any:
        return self._clocks[device].mark()

    def settle(self, spans: Sequence[Span]) -> None:
        """Wait for the marks of these spans, and book to each stage the GPU time outside its inner spans."""
        for span in spans:
            if span.marks is not None:
                start, stop = map(self._clocks[span.stage.device].time_of, span.marks)
                span.marks, span.gpu_times = None, (start, stop)
                span.stage.gpu_seconds += stop - start
        for span in spans:
            if span.gpu_times is not None and span.parent is not None and span.parent.gpu_times is not None:
                span.parent.stage.gpu_seconds -= span.gpu_times[1] - span.gpu_times[0]
