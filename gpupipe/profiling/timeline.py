"""Spans in Chrome's trace format, which Perfetto and chrome://tracing open."""

from collections.abc import Mapping, Sequence
from typing import Any

from gpupipe.profiling.gpu import GpuUsage
from gpupipe.profiling.recorder import Lane, Span

_HOST_PROCESS = 0


def chrome_trace(spans: Sequence[Span], gpus: Mapping[str, GpuUsage], origin: float) -> dict[str, Any]:
    """One track for each thread. Each GPU has, for each thread, a track of copies and one of compute."""
    processes = {device: index for index, device in enumerate(gpus, _HOST_PROCESS + 1)}
    events = [_title("process", pid, 0, name) for name, pid in {"host": _HOST_PROCESS, **processes}.items()]
    tracks: dict[tuple[int, Lane, str], int] = {}

    def add(span: Span, pid: int, prefix: str, start: float, stop: float) -> None:
        if (key := (pid, span.lane, prefix)) not in tracks:
            tracks[key] = len(tracks) + 1
            events.append(_title("thread", pid, tracks[key], prefix + span.lane.name))
        when = {"ts": (start - origin) * 1e6, "dur": (stop - start) * 1e6}
        what = {"name": span.stage.name, "cat": span.stage.kind, "args": {"elements": span.rows}}
        events.append({"ph": "X", "pid": pid, "tid": tracks[key], **when, **what})

    for span in spans:
        add(span, _HOST_PROCESS, "", span.start, span.stop)
        if span.gpu_times is not None:
            prefix = "copies of " if span.stage.kind == "copy" else "compute of "
            add(span, processes[span.stage.device], prefix, *span.gpu_times)
    for device, usage in gpus.items():
        for when, *values in usage.samples:
            for name, value in zip(("memory in bytes", "utilisation in percent"), values, strict=True):
                if value is not None:
                    where = {"pid": processes[device], "ts": (when - origin) * 1e6}
                    events.append({"ph": "C", "name": name, "args": {"value": value}, **where})
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def _title(of: str, pid: int, tid: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": f"{of}_name", "pid": pid, "tid": tid, "args": {"name": name}}
