"""`python -m benchmarks [WORKLOAD ...]`: gpupipe beside its peers, as a table and a chart."""

import argparse
import importlib
import json
import math
import os
import pkgutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import report, workloads

QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


def run_contender(workload: str, contender: str, folder: Path, python: str) -> dict:
    output = folder / "result.json"
    command = [python, "-m", "benchmarks.contender", workload, contender, str(folder), str(output)]
    finished = subprocess.run(command, env=os.environ | QUIET, capture_output=True, text=True)
    if finished.returncode:
        return {"failed": finished.stderr[-2000:]}
    return json.loads(output.read_text())


def disagreements(results: dict, tolerance: float) -> list[str]:
    summaries = {name: result["summary"] for name, result in results.items() if "summary" in result}
    reference = next(iter(summaries.values()), {})
    return [
        f"{name} has {key} = {summary[key]}, not {value}"
        for name, summary in summaries.items()
        for key, value in reference.items()
        if not math.isclose(summary[key], value, rel_tol=0 if key == "items" else tolerance)
    ]


def run_workload(name: str, only: list[str], pythons: dict[str, str]) -> tuple[dict, list[str]]:
    workload = importlib.import_module(f"benchmarks.workloads.{name}")
    results, problems = {}, []
    with tempfile.TemporaryDirectory() as folder:
        workload.prepare(Path(folder))
        for contender in workload.CONTENDERS:
            if only and not any(part in contender for part in only):
                continue
            python = next((path for peer, path in pythons.items() if contender.startswith(peer)), sys.executable)
            result = results[contender] = run_contender(name, contender, Path(folder), python)
            print(f"{name}: {contender}: {report.describe(result)}", file=sys.stderr, flush=True)
            if "failed" in result:
                problems.append(f"{contender} failed:\n{result['failed']}")
    problems += disagreements(results, getattr(workload, "TOLERANCE", 1e-6))
    return {"title": workload.TITLE, "goal": workload.GOAL, "results": results}, [f"{name}: {p}" for p in problems]


def main() -> int:
    available = [module.name for module in pkgutil.iter_modules(workloads.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(available)}")
    parser.add_argument("--only", action="append", default=[], help="run contenders whose name contains this")
    parser.add_argument(
        "--python", action="append", default=[], metavar="PEER=PATH", help="run a peer in another environment"
    )
    parser.add_argument("--out", type=Path, default=Path("reports"), help="folder for the table, chart and JSON")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(available):
        parser.error(f"no workload called {', '.join(sorted(unknown))}")
    pythons = dict(setting.split("=", 1) for setting in options.python)
    measured, problems = {}, []
    for name in options.workloads or available:
        measured[name], found = run_workload(name, options.only, pythons)
        problems += found
    print(report.write(measured, options.out))
    print("\n".join(problems), file=sys.stderr)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
