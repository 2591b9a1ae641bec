"""`python -m benchmarks.sweep [CASE ...]`: each source and operation beside its fastest peer, worst gap first.

Results are merged into those already in the output folder, so `--contender gpupipe` times gpupipe alone and compares
it with the peers' stored results.
"""

import argparse
import json
import re
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import harness
from benchmarks.sweep import tables
from benchmarks.sweep.benches import BENCHES
from benchmarks.sweep.cases import CASES
from benchmarks.sweep.cells import Cell, library_of, measure, plan
from benchmarks.sweep.interfaces import INTERFACES

MODULE = "benchmarks.sweep"
# JAX would narrow 64-bit values, and this compares the CPU paths.
_ENVIRONMENT = {"JAX_ENABLE_X64": "1", "JAX_PLATFORMS": "cpu", "GPUPIPE_DEVICE": "cpu"}


def _cases_called(word: str) -> list[str]:
    """The case with that name, or else those with that word in theirs."""
    names = [word] if word in CASES else [name for name in CASES if word in re.findall(r"\w+", name)]
    if not names:
        raise argparse.ArgumentTypeError(f"no case is called {word}")
    return names


def _row_names(cell: Cell) -> set[str]:
    return {cell.point.row.dtype, "".join(str(cell.point.row).split()[:2])}


def _parser() -> argparse.ArgumentParser:
    parser = harness.parser(MODULE, __doc__, seconds=0.06)
    parser.add_argument("cases", nargs="*", type=_cases_called, metavar="CASE", help=f"any of: {', '.join(CASES)}")
    rows = sorted({name for cell in plan() for name in _row_names(cell)})
    batches = sorted({cell.point.batch for cell in plan()})
    parser.add_argument("--row", action="append", choices=rows, help="only rows of this size or dtype")
    parser.add_argument("--batch", action="append", type=int, choices=batches, help="only this batch size")
    parser.add_argument("--interface", action="append", choices=INTERFACES, help="only this interface")
    parser.add_argument("--contender", action="append", choices=list(BENCHES), help="time only this one")
    parser.add_argument("--below", type=float, metavar="RATIO", help="only cells whose stored ratio is under this")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply the lengths of the datasets by this")
    return parser


def _chosen(options: argparse.Namespace, measured: dict) -> list[Cell]:
    cells = [
        cell
        for cell in plan(options.scale)
        if (not options.cases or any(cell.case in names for names in options.cases))
        and (not options.row or _row_names(cell).intersection(options.row))
        and (not options.batch or cell.point.batch in options.batch)
        and (not options.interface or cell.interface in options.interface)
    ]
    if options.below is None:
        return cells
    return [each.cell for each in tables.compare(cells, measured) if each.ratio < options.below]


def work(library: str, places: list[int], scale: float, folder: str, seconds: float) -> Iterator:
    cells = plan(scale)
    return measure(library, [cells[place] for place in places], Path(folder), seconds)


def _run(library: str, cells: list[Cell], folder: str, options: argparse.Namespace, measured: dict) -> str | None:
    """Replaces the results of `library` in `measured`. Gives the process's last words if it stopped early."""
    places = [place for place, cell in enumerate(plan(options.scale)) if cell in cells]
    task = {"library": library, "places": places, "scale": options.scale, "folder": folder, "seconds": options.seconds}
    results, crash = harness.in_worker(MODULE, task, **_ENVIRONMENT)
    for cell in cells:
        measured[cell.key] = {who: old for who, old in measured.get(cell.key, {}).items() if library_of(who) != library}
    for key, who, result in results:
        measured[key][who] = result
    for package in {result["missing"] for _, _, result in results if "missing" in result}:
        print(f"{library}: cells that need {package} are left out; it is not installed", file=sys.stderr)
    return crash


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.worker:
        return harness.serve(work, options.worker)
    stored = options.out / "sweep.json"
    measured = json.loads(stored.read_text()) if stored.exists() else {}
    if not (cells := _chosen(options, measured)):
        parser.error("no cell fits these options")
    options.out.mkdir(parents=True, exist_ok=True)
    problems = []
    # A process for each batch size keeps a cell's contenders close in time, and few shapes in one process.
    for batch in sorted({cell.point.batch for cell in cells}):
        with tempfile.TemporaryDirectory() as folder:
            for library in options.contender or BENCHES:
                if entered := [cell for cell in cells if cell.point.batch == batch and cell.builds(library)]:
                    started, what = time.monotonic(), f"batch {batch}, {library}"
                    if crash := _run(library, entered, folder, options, measured):
                        problems.append(f"{what} stopped early: {crash}")
                    print(f"{what}: {len(entered)} cells in {time.monotonic() - started:.0f} s", file=sys.stderr)
                    stored.write_text(json.dumps(measured, indent=1))
    for cell in cells:
        found = harness.problems(measured.get(cell.key, {}), CASES[cell.case].tolerance)
        problems += [f"{cell.key}: {problem}" for problem in found]

    def text(shown: list[Cell]) -> str:
        found = tables.compare(shown, measured)
        return f"Input rows a second. {tables.totals(found)}\n\n{tables.ranking(found)}\n"

    (options.out / "sweep.md").write_text(text(plan(options.scale)))
    print(text(cells))
    print("\n".join(problems), file=sys.stderr)
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
