"""`python -m benchmarks.gpu`: the benchmarks, the tests and compute-sanitizer on a real GPU, as one report."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import gpupipe as gp
from benchmarks import report
from benchmarks.gpu.limits import MEASURES
from benchmarks.gpu.workloads import WORKLOADS
from benchmarks.harness import disagreements
from gpupipe.devices.cuda import nvml, probe
from gpupipe.devices.registry import choose_device

ROOT = Path(__file__).parents[2]
PARTS = ("limits", "peers", "tests", "sanitizer")
PYTEST = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=short", "--continue-on-collection-errors"]
SANITIZER = ["compute-sanitizer", "--tool", "memcheck", "--report-api-errors", "no", "--error-exitcode", "9"]
KERNEL_TESTS = ["-o", "timeout=0", "tests/cuda/test_kernels.py", "tests/image", "tests/tracing"]
WORKER = [sys.executable, "-m", "benchmarks.gpu.worker"]
# How long an interrupted step has to say where it was.
_GRACE_SECONDS = 10
# Random crops make the sums of augmented images differ a little.
TOLERANCE = 0.02


def _run(command: list[str], log: Path, seconds: float, **settings: str) -> int | None:
    """The exit status, or None if the command had to be stopped."""
    with log.open("w") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, env=os.environ | settings, stdout=output, stderr=output, process_group=0
        )
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        # Its whole group, so that no worker stays on the GPU during the next step.
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, signal.SIGINT)
            process.wait(_GRACE_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def check(command: list[str], log: Path, seconds: float, **settings: str) -> dict:
    if shutil.which(command[0]) is None:
        return {"passed": None, "summary": f"not run: {command[0]} is not installed"}
    status = _run(command, log, seconds, GPUPIPE_REQUIRE_GPU="1", **settings)
    verdict = f"STOPPED after {seconds:g} s" if status is None else "FAILED" if status else "passed"
    last = log.read_text().strip().rpartition("\n")[2].strip("= ")
    return {"passed": status == 0, "summary": f"{verdict}: {last} ({log.name})"}


def measure(scale: float, seconds: float, *what: str) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        output, log = Path(folder) / "result.json", Path(folder) / "log"
        if (status := _run([*WORKER, str(output), str(scale), *what], log, seconds)) == 0:
            return json.loads(output.read_text())
        return {"failed": log.read_text()[-2000:] + (f"stopped after {seconds:g} s\n" if status is None else "")}


def _limit_row(what: str, value: float, unit: str, goal: tuple[str, float] | None) -> list[str]:
    if goal is None:
        return [what, f"{value:.1f} {unit}", "", ""]
    met = value >= goal[1] if goal[0] == ">=" else value <= goal[1]
    return [what, f"{value:.1f} {unit}", f"{goal[0]} {goal[1]} {unit}", "yes" if met else "no"]


def _problems(results: dict) -> list[str]:
    problems = [f"{name} {found['summary']}" for name, found in results["checks"].items() if found["passed"] is False]
    runs = dict(results["limits"])
    for name, workload in results["peers"].items():
        runs |= {f"{name}, {contender}": result for contender, result in workload["results"].items()}
        problems += [f"{name}: {problem}" for problem in disagreements(workload["results"], TOLERANCE)]
    return problems + [f"{name} failed:\n\n```\n{run['failed']}```" for name, run in runs.items() if "failed" in run]


def write(results: dict, folder: Path) -> str:
    checks = [[name, found["summary"]] for name, found in results["checks"].items()]
    limits = [_limit_row(*row) for found in results["limits"].values() for row in found.get("rows", ())]
    rates = [
        [workload["title"], contender, report.describe(result)]
        for workload in results["peers"].values()
        for contender, result in workload["results"].items()
    ]
    sections = [
        f"# gpupipe on {results['card']}\n\n{results['setting']}",
        checks and report.markdown(["Check", "Result"], checks),
        limits and report.markdown(["Measure", "Found", "Goal", "Met"], limits),
        results["peers"] and f"Items a second:\n\n{report.table(results['peers'])}",
        rates and report.markdown(["Workload", "Contender", "Items a second"], rates),
        *_problems(results),
    ]
    text = "\n\n".join(filter(None, sections)) + "\n"
    (folder / "gpu.md").write_text(text)
    (folder / "gpu.json").write_text(json.dumps(results, indent=1))
    return text


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", action="append", choices=PARTS, help="run this part; may be repeated")
    parser.add_argument("--scale", type=float, default=1.0, help="shrink the data by this factor")
    parser.add_argument("--out", type=Path, default=Path("reports"), help="folder for the report and the logs")
    parser.add_argument("--step-seconds", type=float, default=480, help="stop a step that takes longer, and go on")
    options = parser.parse_args(arguments)
    try:
        name = choose_device("cuda")
    except gp.DeviceError as error:
        parser.exit(2, f"this needs a GPU: {error}\n")
    card = next(info for info in gp.devices() if info.name == name)
    versions = f"Driver {nvml.driver_version()}, CuPy {probe.import_cupy().__version__}, gpupipe {gp.__version__}"
    setting = f"{versions}; {os.cpu_count()} cores; data at scale {options.scale}."
    results: dict = {"card": card.model or name, "setting": setting, "checks": {}, "limits": {}, "peers": {}}
    parts, folder = options.only or PARTS, options.out
    folder.mkdir(parents=True, exist_ok=True)

    def record(section: str, key: str, found: dict) -> None:
        # After each step, so that a run that is cut short still leaves a report.
        results[section][key] = found
        write(results, folder)
        print(f"done: {key}", file=sys.stderr, flush=True)

    scale, seconds = options.scale, options.step_seconds
    for name in MEASURES if "limits" in parts else ():
        record("limits", name, measure(scale, seconds, name))
    for name, workload in WORKLOADS.items() if "peers" in parts else ():
        found = {contender: measure(scale, seconds, name, contender) for contender in workload.contenders}
        record("peers", name, {"title": workload.title, "goal": workload.goal, "results": found})
    if "tests" in parts:
        record("checks", "tests", check(PYTEST, folder / "tests.log", seconds))
    if "sanitizer" in parts:
        found = check([*SANITIZER, *PYTEST, *KERNEL_TESTS], folder / "sanitizer.log", seconds, GPUPIPE_SANITIZING="1")
        record("checks", "compute-sanitizer", found)
    print(write(results, folder))
    return int(bool(_problems(results)))


if __name__ == "__main__":
    sys.exit(main())
