"""The result of `ds.profile()`."""

import json
import os
from dataclasses import dataclass
from pathlib import Path

from gpupipe.profiling.gpu import GpuUsage
from gpupipe.profiling.recorder import MAX_SPANS, Span, Stage
from gpupipe.profiling.timeline import chrome_trace


@dataclass(frozen=True, repr=False)
class Profile:
    elements: int
    seconds: float
    first_element_seconds: float | None
    stages: list[Stage]
    gpus: dict[str, GpuUsage]
    _spans: list[Span]
    _started: float

    @property
    def rate(self) -> float:
        return self.elements / self.seconds

    @property
    def bottleneck(self) -> str:
        """The name of the stage with the most work of its own, on the host or on a GPU. Start-up is left out."""
        candidates = (stage for stage in self.stages if stage.kind != "setup")
        return max(candidates, key=lambda stage: max(stage.seconds, stage.gpu_seconds)).name

    def __getitem__(self, name: str) -> Stage:
        for stage in self.stages:
            if stage.name == name:
                return stage
        raise KeyError(f"no stage is called {name!r}; there are {[stage.name for stage in self.stages]}")

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the timeline in Chrome's trace format."""
        Path(path).write_text(json.dumps(chrome_trace(self._spans, self.gpus, self._started)))

    def __repr__(self) -> str:
        summary = f"{self.elements:,} elements in {self.seconds:.3f} s ({self.rate:,.0f} a second)"
        if self.first_element_seconds is not None:
            summary += f", the first after {self.first_element_seconds:.3f} s"
        lines = [summary, *self._table(), *(_describe_gpu(*each) for each in self.gpus.items())]
        if len(self._spans) == MAX_SPANS:
            lines.append(f"the timeline and the GPU times cover only the first {MAX_SPANS:,} spans")
        note = self[self.bottleneck].note
        return "\n".join([*lines, f"bottleneck: {self.bottleneck}" + (f" ({note})" if note else "")])

    def _table(self) -> list[str]:
        times = {"own ms": "seconds", "on CPU ms": "cpu_seconds", "waiting ms": "waiting_seconds"}
        if self.gpus:
            times["on GPU ms"] = "gpu_seconds"
        rows = [["stage", "elements", "a second", *times, ""]]
        for stage in self.stages:
            counts = [f"{stage.elements:,}", f"{stage.rate:,.0f}"] if stage.elements else ["", ""]
            rows.append(
                [stage.name, *counts, *(f"{getattr(stage, key) * 1e3:.1f}" for key in times.values()), stage.note]
            )
        first, *widths, _ = (max(map(len, column)) for column in zip(*rows, strict=True))
        return [
            "  ".join([name.ljust(first), *map(str.rjust, figures, widths), note]).rstrip()
            for name, *figures, note in rows
        ]


def _describe_gpu(device: str, usage: GpuUsage) -> str:
    memory, percent = usage.peak_memory_bytes, usage.mean_utilization
    return (
        f"{device}: peak memory {'not reported' if memory is None else f'{memory / 2**20:,.0f} MiB'}, "
        f"mean utilisation {'not reported' if percent is None else f'{percent:.0f}%'}"
    )
