"""`python -m benchmarks.publish`: rewrites the measured tables and the chart in the docs from the stored results.

A table stands between `<!-- measured: NAME -->` and `<!-- end -->`. Everything else is left alone.
"""

import argparse
import json
import re
import sys
from pathlib import Path

from benchmarks import costs, harness, report, workloads
from benchmarks.sweep import tables
from benchmarks.sweep.cases import CASES
from benchmarks.sweep.cells import plan

PAGES, CHART = ("README.md", "docs/benchmarks.md"), "docs/benchmarks.png"
HEADLINES = {
    "tabular": "Shuffle, batch and standardise 1M rows",
    "augment": "Crop, flip and normalise 32x32 images",
    "tokens": "Shuffle and pad token sequences",
    "elementwise": "Per-element `map` and `filter`",
    "tfrecord": "Read and parse TFRecords",
    "save": "Save",
    "load": "Load and shuffle",
    "generator": "A Python generator",
    "jpeg": "Decode and augment JPEGs",
}
_MARKED = re.compile(r"(<!-- measured: ([\w ]+) -->\n)(?:(?!<!-- measured).)*?(<!-- end -->)", re.DOTALL)


class UnfitError(Exception):
    """Results that would give a partial or misleading table."""


def _require(name: str, results: dict, tolerance: float) -> None:
    if problems := harness.problems(results, tolerance):
        raise UnfitError(f"{name}: {problems[0]}")
    ours, others = map(dict, report.standings(results))
    if "gpupipe" not in ours or not others.keys() - {"copy"}:
        raise UnfitError(f"{name} has not been measured beside a peer")


def _workloads(stored: dict, root: Path) -> dict[str, str]:
    measured = {name: stored.get(name, {"results": {}}) for name in [*HEADLINES, *workloads.names()]}
    for name, workload in measured.items():
        _require(name, workload["results"], workloads.tolerance(name))
    report.chart(measured, root / CHART)
    rows = []
    for name, title in HEADLINES.items():
        [(_, rate), *_], [(_, peer), *_] = report.standings(measured[name]["results"])
        rows.append([title, report.rate_text(rate), f"{rate / peer:.1f}x"])
    headlines = report.markdown(["Workload", "Items a second", "Ratio to the fastest peer"], rows)
    return {"headlines": headlines, "workloads": report.table(measured)}


def _sweep(stored: dict, root: Path) -> dict[str, str]:
    for cell in plan():
        _require(cell.key, stored.get(cell.key, {}), CASES[cell.case].tolerance)
    found = tables.compare(plan(), stored)
    parts = {"totals": tables.totals, "cases": tables.by_case, "grid": tables.grid, "losses": tables.losses}
    return {f"sweep {name}": part(found) for name, part in parts.items()}


def _costs(stored: dict, root: Path) -> dict[str, str]:
    return {"costs": costs.table(stored)}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument("--reports", type=Path, default=Path("reports"), help="folder of the stored results")
    parser.add_argument("--root", type=Path, default=Path(__file__).parents[1], help="the checkout to write to")
    options = parser.parse_args(arguments)
    texts: dict[str, str] = {}
    left_out = False
    for file, render in {"benchmarks.json": _workloads, "sweep.json": _sweep, "costs.json": _costs}.items():
        try:
            texts |= render(json.loads((options.reports / file).read_text()), options.root)
        except (FileNotFoundError, UnfitError) as error:
            print(f"the tables from {file} are left as they are: {error}", file=sys.stderr)
            left_out = True

    def filled(marked: re.Match) -> str:
        return f"{marked[1]}\n{texts[marked[2]]}\n\n{marked[3]}" if marked[2] in texts else marked[0]

    for page in (options.root / name for name in PAGES):
        page.write_text(_MARKED.sub(filled, page.read_text("utf-8")), "utf-8")
    return int(left_out)


if __name__ == "__main__":
    sys.exit(main())
