"""Times one contender on one workload, in a process of its own.

A workload module has:
    TITLE       one line for the table
    GOAL        the ratio to the fastest peer that gpupipe aims for
    prepare(folder)         writes the seeded input, once for all contenders
    CONTENDERS  {name: build}. `build(folder)` does the set-up and returns a function that starts one pass and
                returns its batches. Names that begin with "gpupipe" are ours; the first is the one compared.
    summarize(batches)      {"items": count, ...}: numbers that do not depend on order, to check agreement
    TOLERANCE   optional: how far, relatively, those numbers may differ (1e-6)
"""

import importlib
import json
import statistics
import sys
import time
from collections import deque
from pathlib import Path

MIN_PASSES = 3
MIN_SECONDS = 2.0
# A contender whose pass takes longer than this is timed once.
SLOW_SECONDS = 5.0


def measure(workload_name: str, contender: str, folder: Path) -> dict:
    workload = importlib.import_module(f"benchmarks.workloads.{workload_name}")
    try:
        start_pass = workload.CONTENDERS[contender](folder)
    except ModuleNotFoundError as error:
        return {"missing": error.name}
    summary = {name: float(value) for name, value in workload.summarize(start_pass()).items()}
    seconds: list[float] = []
    while sum(seconds) < MIN_SECONDS or (len(seconds) < MIN_PASSES and seconds[0] < SLOW_SECONDS):
        started = time.perf_counter()
        deque(start_pass(), maxlen=1)
        seconds.append(time.perf_counter() - started)
    return {"rate": summary["items"] / statistics.median(seconds), "passes": len(seconds), "summary": summary}


if __name__ == "__main__":
    name, who, data, output = sys.argv[1:]
    Path(output).write_text(json.dumps(measure(name, who, Path(data))))
