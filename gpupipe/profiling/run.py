"""Running a pipeline under observation."""

import dataclasses
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from gpupipe.core.arrays import HOST
from gpupipe.core.node import Node, walk
from gpupipe.devices.registry import get_device
from gpupipe.ops.reader import Reader
from gpupipe.plan.passes import trial_context
from gpupipe.plan.rewrite import Planner
from gpupipe.profiling.gpu import GpuWatch
from gpupipe.profiling.observer import Observer
from gpupipe.profiling.recorder import Recorder, Stage
from gpupipe.profiling.report import Profile

_MOST_UNPACKED = 4096
# Profiles that ran at once would only measure each other.
_one_at_a_time = threading.RLock()


def profile(root: Node, elements: int, seconds: float, step: Callable[[Any], object] | None) -> Profile:
    planned = Planner()(root)
    # The last one first, because it is the one that a pass makes current.
    devices = list(dict.fromkeys(node.device for node in walk(planned, captured=False)[::-1] if node.device != HOST))
    with _one_at_a_time, ExitStack() as stack:
        stack.enter_context(get_device(devices[0] if devices else HOST).scope())
        gpus = stack.enter_context(GpuWatch(devices)) if devices else None
        observer = Observer(planned, Recorder(gpus))
        stack.enter_context(observer.installed())
        loop = _Loop(observer.recorder, planned.device, step)
        context = dataclasses.replace(trial_context(root), observe=observer.observe)
        with observer.recorder.span(loop.opening):
            reader = stack.enter_context(closing(Reader(planned, context, {}, ahead=True, loaded=True)))
        loop.run(reader, elements, seconds)
        elapsed = time.perf_counter() - loop.started
    observer.recorder.stop()
    if gpus is not None:
        gpus.settle(observer.recorder.spans)
    others = (loop.delivery, loop.stepping, loop.opening, observer.compiling)
    stages = observer.stages() + [stage for stage in others if stage.calls]
    usage = gpus.usage if gpus else {}
    return Profile(loop.taken, elapsed, loop.first_seconds, stages, usage, observer.recorder.spans, loop.started)


class _Loop:
    """Stands in for the user's loop."""

    def __init__(self, recorder: Recorder, device: str, step: Callable[[Any], object] | None) -> None:
        self._recorder, self._step = recorder, step
        self.opening = Stage("open", "setup")
        self.delivery = Stage("deliver to Python", "delivery")
        self.stepping = Stage("your step", "step", device)
        self.taken = 0
        self.first_seconds: float | None = None
        self.started = time.perf_counter()

    def run(self, reader: Reader, elements: int, seconds: float) -> None:
        # Counted from the first element, so that a slow start does not use up the run.
        deadline = float("inf")
        while self.taken < elements and time.perf_counter() < deadline:
            with self._recorder.span(self.delivery) as span:
                chunk = reader.peek_beyond(1, min(elements - self.taken, _MOST_UNPACKED))
                if chunk is None:
                    return
                if chunk.error:
                    raise chunk.error
                reader.advance(chunk.rows)
                values, span.rows = chunk.elements(), chunk.rows
            if self.first_seconds is None:
                self.first_seconds = time.perf_counter() - self.started
                deadline = time.perf_counter() + seconds
            if self._step is None:
                self.taken += len(values)
                continue
            for value in values:
                with self._recorder.span(self.stepping) as span:
                    self._step(value)
                    span.rows = 1
                self.taken += 1
                if time.perf_counter() >= deadline:
                    return
