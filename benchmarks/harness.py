"""Measuring: a process for each contender, a timing loop, and the check that contenders agree."""

import argparse
import functools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
import traceback
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

# Starts one pass, and returns its batches.
StartPass = Callable[[], Iterable]

_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_PASSES = 3
# A peer whose pass takes this many times the time allowed is timed once.
_SLOW = 2.5
# A pipeline that compiles in more passes than this always will, so that is part of its cost.
_MOST_COMPILING_PASSES = 20


def parser(module: str, description: str | None, seconds: float | None = None) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    if seconds is not None:
        made.add_argument("--seconds", type=float, default=seconds, help="time each contender for at least this long")
    made.add_argument("--out", type=Path, default=Path("reports"), help="folder for the results")
    made.add_argument("--worker", type=json.loads, help=argparse.SUPPRESS)
    return made


def is_ours(contender: str) -> bool:
    return contender.startswith("gpupipe")


@functools.cache
def _jax_compiles() -> list[str]:
    """A list that grows whenever JAX compiles."""
    events: list[str] = []

    def note(event: str, seconds: float, **details: Any) -> None:
        if "/compile/" in event:
            events.append(event)

    sys.modules["jax"].monitoring.register_event_duration_secs_listener(note)
    return events


def measure(contender: str, start_pass: StartPass, summarize: Callable[[Iterable], dict], seconds: float) -> dict:
    """The median time of a pass. The first is checked, not timed, and timing starts again after a JAX compile."""
    jax = sys.modules.get("jax")
    compiles = _jax_compiles() if jax else []
    summary, restarts, spent = summarize(start_pass()), 0, 0.0
    times: list[float] = []
    while spent < seconds or len(times) < (_PASSES if is_ours(contender) or spent < _SLOW * seconds else 1):
        compiles.clear()
        started = time.perf_counter()
        last = deque(start_pass(), maxlen=1)
        if jax:  # It works in the background, so a pass is over only when its last batch is ready.
            jax.block_until_ready(last.pop())
        times.append(time.perf_counter() - started)
        spent += times[-1]
        if compiles and restarts < _MOST_COMPILING_PASSES:
            times, restarts, spent = [], restarts + 1, 0.0
    return {"seconds": statistics.median(times), "passes": len(times), "summary": summary}


def attempt(run: Callable[[], dict]) -> dict:
    """The result of `run`, or the package that it lacks, or its error."""
    try:
        return run()
    except ModuleNotFoundError as error:
        return {"missing": error.name}
    except Exception:
        return {"failed": traceback.format_exc(limit=-3)}


def serve(work: Callable[..., Iterable], order: dict) -> int:
    """The worker's side of `in_worker`. Results are written as they come, so that a crash keeps them."""
    with open(order["file"], "w") as file:
        for result in work(**order["task"]):
            print(json.dumps(result), file=file, flush=True)
    return 0


def in_worker(module: str, task: dict, python: str = sys.executable, **environment: str) -> tuple[list, str | None]:
    """What a new process of `module` yields for `task`, and its last words if it stopped early."""
    with tempfile.NamedTemporaryFile("r") as file:
        command = [python, "-m", module, "--worker", json.dumps({"file": file.name, "task": task})]
        finished = subprocess.run(command, env=os.environ | _QUIET | environment, capture_output=True, text=True)
        crash = f"exit status {finished.returncode}\n{finished.stderr[-2000:]}" if finished.returncode else None
        return list(map(json.loads, file)), crash


def disagreements(results: dict, tolerance: float) -> list[str]:
    """Where summaries differ from the first. Floats other than "items" may do so by the relative `tolerance`."""

    def agree(key: str, found: Any, expected: Any) -> bool:
        inexact = isinstance(expected, float) and key != "items"
        return math.isclose(found, expected, rel_tol=tolerance) if inexact else found == expected

    summaries = {name: result["summary"] for name, result in results.items() if "summary" in result}
    reference = next(iter(summaries.values()), {})
    return [
        f"{name} has {key} = {summary[key]}, not {value}"
        for name, summary in summaries.items()
        for key, value in reference.items()
        if not agree(key, summary[key], value)
    ]


def problems(results: dict, tolerance: float) -> list[str]:
    failures = [f"{name} failed:\n{result['failed']}" for name, result in results.items() if "failed" in result]
    return failures + disagreements(results, tolerance)
