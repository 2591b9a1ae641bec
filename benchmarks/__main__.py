"""`python -m benchmarks [WORKLOAD ...]`: gpupipe beside its peers, as a table and a chart.

Results are merged into those already in the output folder.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import harness, report, workloads


def work(name: str, contender: str, folder: str, seconds: float) -> Iterator[dict]:
    workload = workloads.named(name)

    def run() -> dict:
        result = harness.measure(contender, workload.CONTENDERS[contender](Path(folder)), workload.summarize, seconds)
        summary = {key: float(value) for key, value in result["summary"].items()}
        return result | {"rate": summary["items"] / result["seconds"], "summary": summary}

    yield harness.attempt(run)


def run_workload(name: str, only: list[str], pythons: dict[str, str], seconds: float) -> tuple[dict, list[str]]:
    workload, results = workloads.named(name), {}
    with tempfile.TemporaryDirectory() as folder:
        workload.prepare(Path(folder))
        for contender in workload.CONTENDERS:
            if only and not any(part in contender for part in only):
                continue
            python = next((path for peer, path in pythons.items() if contender.startswith(peer)), sys.executable)
            task = {"name": name, "contender": contender, "folder": folder, "seconds": seconds}
            found, crash = harness.in_worker("benchmarks", task, python)
            results[contender] = {"failed": crash} if crash else found[0]
            print(f"{name}: {contender}: {report.describe(results[contender])}", file=sys.stderr, flush=True)
    problems = [f"{name}: {each}" for each in harness.problems(results, workloads.tolerance(name))]
    return {"title": workload.TITLE, "goal": workload.GOAL, "results": results}, problems


def main() -> int:
    available = workloads.names()
    parser = harness.parser("benchmarks", __doc__, seconds=2.0)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(available)}")
    parser.add_argument("--only", action="append", default=[], help="run contenders whose name contains this")
    parser.add_argument(
        "--python", action="append", default=[], metavar="PEER=PATH", help="run a peer in another environment"
    )
    options = parser.parse_args()
    if options.worker:
        return harness.serve(work, options.worker)
    if unknown := set(options.workloads) - set(available):
        parser.error(f"no workload called {', '.join(sorted(unknown))}")
    pythons = dict(setting.split("=", 1) for setting in options.python)
    measured, problems = {}, []
    for name in options.workloads or available:
        measured[name], found = run_workload(name, options.only, pythons, options.seconds)
        problems += found
    print(report.write(measured, options.out))
    print("\n".join(problems), file=sys.stderr)
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
