"""Books the time of nested spans, on any thread, to the stage that spent it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from gpupipe.core.arrays import HOST

Kind: TypeAlias = Literal["operation", "gather", "copy", "delivery", "step", "setup"]
# Totals go on past this many spans, but the timeline stops.
MAX_SPANS = 100_000


@dataclass(eq=False)
class Stage:
    """One row of a profile. No time is booked to two stages."""

    name: str
    kind: Kind
    device: str = HOST
    elements: int = 0
    calls: int = 0
    # On its own work, be that computing, reading files or waiting for its own workers.
    seconds: float = 0.0
    # The part of `seconds` in which its thread was on a core.
    cpu_seconds: float = 0.0
    # Idle, while earlier stages worked on another thread.
    waiting_seconds: float = 0.0
    # Between the GPU reaching its first and its last launch.
    gpu_seconds: float = 0.0
    note: str = ""

    @property
    def rate(self) -> float:
        """The elements a second that this stage could make if nothing else took time."""
        return self.elements / seconds if (seconds := max(self.seconds, self.gpu_seconds)) else 0.0


@dataclass(eq=False)
class Span:
    stage: Stage
    lane: "Lane"
    parent: "Span | None"
    start: float
    stop: float = 0.0
    rows: int = 0
    inner_seconds: float = 0.0
    inner_cpu_seconds: float = 0.0
    # Marks in the GPU's queue, which `GpuWatch` later turns into times.
    marks: Any = None
    gpu_times: tuple[float, float] | None = None


@dataclass(eq=False)
class Lane:
    """One thread."""

    name: str
    current: Span | None = None
    # Time in finished outermost spans, and when the open one began. One tuple, because other threads read it.
    busy: tuple[float, float | None] = (0.0, None)

    def busy_seconds(self) -> float:
        total, since = self.busy
        return total if since is None else total + time.perf_counter() - since


@dataclass(eq=False)
class Recorder:
    # Has `mark(device)`; None when no stage is on a GPU.
    gpu: Any = None
    spans: list[Span] = field(default_factory=list)
    # For each stage, the other threads on which its inputs run.
    feeders: dict[Stage, tuple[Lane, ...]] = field(default_factory=dict)
    stopped: bool = False
    _local: threading.local = field(default_factory=threading.local)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def lane(self) -> Lane | None:
        """The calling thread, if it has worked for this profile."""
        return getattr(self._local, "lane", None)

    @contextmanager
    def span(self, stage: Stage) -> Iterator[Span]:
        lane = self._local.lane = self.lane or Lane(threading.current_thread().name)
        on_gpu = stage.device != HOST and len(self.spans) < MAX_SPANS
        fed = self._fed_seconds(stage)
        span = lane.current = Span(stage, lane, lane.current, time.perf_counter())
        cpu_start = time.thread_time()
        first_mark = self.gpu.mark(stage.device) if on_gpu else None
        if span.parent is None:
            lane.busy = (lane.busy[0], span.start)
        try:
            yield span
        finally:
            if on_gpu:
                span.marks = (first_mark, self.gpu.mark(stage.device))
            cpu_seconds, span.stop = time.thread_time() - cpu_start, time.perf_counter()
            lane.current = span.parent
            if span.parent is None:
                lane.busy = (lane.busy[0] + span.stop - span.start, None)
            else:
                span.parent.inner_seconds += span.stop - span.start
                span.parent.inner_cpu_seconds += cpu_seconds
            self._book(span, cpu_seconds, self._fed_seconds(stage) - fed)

    def _fed_seconds(self, stage: Stage) -> float:
        return sum(lane.busy_seconds() for lane in self.feeders.get(stage, ()))

    def _book(self, span: Span, cpu_seconds: float, fed_seconds: float) -> None:
        own = span.stop - span.start - span.inner_seconds
        on_core = min(max(cpu_seconds - span.inner_cpu_seconds, 0.0), own)
        waiting = min(own - on_core, max(fed_seconds, 0.0))
        with self._lock:
            if self.stopped:
                return
            stage = span.stage
            stage.calls += 1
            stage.elements += span.rows
            stage.seconds += own - waiting
            stage.cpu_seconds += on_core
            stage.waiting_seconds += waiting
            if len(self.spans) < MAX_SPANS:
                self.spans.append(span)

    def stop(self) -> None:
        """Book nothing more: a thread that is stuck in a user's code may outlive the run."""
        with self._lock:
            self.stopped = True
