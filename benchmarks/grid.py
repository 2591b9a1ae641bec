"""What the benchmarks with many small cells share: one process for each contender, and a short timing loop."""

import argparse
import json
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

from benchmarks import report
from benchmarks.__main__ import QUIET

# JAX would narrow 64-bit values, and this compares the CPU paths.
_ENVIRONMENT = QUIET | {"JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu", "GPUPIPE_DEVICE": "cpu"}


def parser(module: str, description: str, seconds: float) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    made.add_argument("--seconds", type=float, default=seconds, help="time each cell for at least this long")
    made.add_argument("--scale", type=float, default=1.0, help="multiply the sizes of the datasets by this")
    made.add_argument("--out", type=Path, default=Path("reports"), help="folder for the table and JSON")
    made.add_argument("--worker", nargs=2, metavar=("CONTENDER", "FILE"), help=argparse.SUPPRESS)
    return made


def measure(start_pass: Callable[[], Iterable], summarize: Callable[[Iterable], Any], seconds: float) -> dict:
    """A first pass is checked and warms up. The median of the later ones is the time."""
    summary, times = summarize(start_pass()), []
    while not times or sum(times) < seconds:
        started = time.perf_counter()
        for last in deque(start_pass(), maxlen=1):
            if hasattr(last, "block_until_ready"):
                last.block_until_ready()
        times.append(time.perf_counter() - started)
    return {"seconds": statistics.median(times), "summary": summary}


def work(cells: Iterable[tuple[str, Callable[[], dict]]], file: str) -> None:
    """Measures each cell in this process. Results are written as they come, so that a crash keeps them."""
    with open(file, "w") as results:
        for key, run in cells:
            try:
                result = run()
            except ModuleNotFoundError as error:
                result = {"missing": error.name}
            except Exception:
                result = {"failed": traceback.format_exc(limit=-3)}
            print(json.dumps([key, result]), file=results, flush=True)


def run_contenders(module: str, contenders: Iterable[str]) -> tuple[dict[str, dict], list[str]]:
    """Runs this command again as each contender. Gives the cells that were measured, and what went wrong."""
    measured, problems = {}, []
    for contender in contenders:
        print(f"measuring {contender}", file=sys.stderr, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "results")
            file.touch()
            command = [sys.executable, "-m", module, *sys.argv[1:], "--worker", contender, str(file)]
            finished = subprocess.run(command, env=os.environ | _ENVIRONMENT, capture_output=True, text=True)
            results = dict(map(json.loads, file.read_text().splitlines()))
        if finished.returncode:
            problems.append(f"{contender} stopped early:\n{finished.stderr[-2000:]}")
        problems += [
            f"{key}: {contender} failed:\n{each['failed']}" for key, each in results.items() if "failed" in each
        ]
        for package in {each["missing"] for each in results.values() if "missing" in each}:
            print(f"{contender}: cells that need {package} are left out; it is not installed", file=sys.stderr)
        measured[contender] = {key: each for key, each in results.items() if "seconds" in each}
    return measured, problems


def finish(name: str, intro: str, table: list[list[str]], measured: dict, problems: list[str], folder: Path) -> int:
    text = f"{intro}\n\n{report.markdown(table[0], table[1:])}\n"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.md").write_text(text)
    (folder / f"{name}.json").write_text(json.dumps(measured, indent=1))
    print(text)
    print("\n".join(problems), file=sys.stderr)
    return int(bool(problems))
