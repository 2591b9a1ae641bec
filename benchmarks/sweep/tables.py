"""The sweep's results as Markdown tables."""

import itertools
import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from benchmarks.report import markdown, rate_text, standings
from benchmarks.sweep.cases import CASES
from benchmarks.sweep.cells import GROWTH, LONGER, Cell, library_of
from benchmarks.sweep.interfaces import INTERFACES
from benchmarks.sweep.shapes import GRID

_GROWTH_HEADER = f"Time a row at {GROWTH}x the length"


class Standing(NamedTuple):
    cell: Cell
    rate: float
    peer: str | None
    # gpupipe's rate over the fastest peer's, and over a memory copy's. Infinite where that was not measured.
    ratio: float
    of_copy: float
    growth: float | None


def compare(cells: Iterable[Cell], measured: dict) -> list[Standing]:
    """How gpupipe stands in each of `cells` where it has been measured."""
    found = []
    for cell in cells:
        ours, others = map(dict, standings(measured.get(cell.key, {})))
        if rate := ours.get("gpupipe"):
            of_copy = rate / others.pop("copy") if "copy" in others else math.inf
            peer = next(iter(others), None)
            growth = rate / ours[LONGER] if LONGER in ours else None
            found.append(Standing(cell, rate, peer, rate / others[peer] if peer else math.inf, of_copy, growth))
    return found


def _number(ratio: float | None) -> str:
    if ratio is None or math.isinf(ratio):
        return ""
    if ratio < 1:
        return f"{min(ratio, 0.99):.2f}"  # A loss never reads as a draw.
    return f"{ratio:.{2 if ratio < 2 else 1 if ratio < 100 else 0}f}"


def _marked(ratio: float) -> str:
    return f"**{_number(ratio)}**" if ratio < 1 else _number(ratio)


def _case(name: str) -> str:
    operations, bracket, variant = name.partition(" (")
    return " + ".join(f"`{each}`" for each in operations.split(" + ")) + bracket + variant


def _worst_first(found: Iterable[Standing]) -> list[Standing]:
    return sorted(found, key=lambda each: each.ratio)


def _by_point(found: list[Standing]) -> list[list[Standing]]:
    return [list(group) for _, group in itertools.groupby(found, lambda each: (each.cell.case, each.cell.point))]


def ranking(found: list[Standing]) -> str:
    """Every cell, with the lowest ratio to the fastest peer first."""
    header = ["Case", "Row", "Batch", "Interface", "Rows", "gpupipe", "Fastest peer", "Ratio", "Ratio to a copy"]
    rows = [
        [
            _case(cell.case),
            *map(str, (*cell.point, cell.interface, cell.count)),
            rate_text(rate),
            f"{peer} {rate_text(rate / ratio)}" if peer else "",
            _marked(ratio),
            _number(of_copy),
            _number(growth),
        ]
        for cell, rate, peer, ratio, of_copy, growth in _worst_first(found)
    ]
    return markdown([*header, _GROWTH_HEADER], rows)


def totals(found: list[Standing]) -> str:
    ratios = [each.ratio for each in found if each.peer]
    if not ratios:
        return "No cell has been measured beside a peer."
    cases, wins = len({each.cell.case for each in found if each.peer}), sum(ratio < 1 for ratio in ratios)
    median = _number(statistics.median(ratios))
    return f"Over {len(ratios)} cells of {cases} cases, the median ratio is {median}, and a peer wins {wins}."


def by_case(found: list[Standing]) -> str:
    """A row for each case, worst first."""
    cases: dict[str, list[Standing]] = {}
    for each in _worst_first(found):
        cases.setdefault(each.cell.case, []).append(each)
    rows = [
        [
            _case(name),
            ", ".join(sorted({library_of(each.peer) for each in group if each.peer})),
            _marked(group[0].ratio),
            _number(statistics.median(each.ratio for each in group)),
            _number(statistics.median(each.of_copy for each in group)),
            _number(max((each.growth for each in group if each.growth), default=None)),
        ]
        for name, group in cases.items()
    ]
    return markdown(["Case", "Fastest peers", "Worst", "Median", "Median to a copy", f"{_GROWTH_HEADER}, worst"], rows)


def grid(found: list[Standing]) -> str:
    """The cases that run at every row and batch size."""
    ratios = {(each.cell.case, each.cell.point, each.cell.interface): each.ratio for each in found}
    columns = list(itertools.product([name for name, case in CASES.items() if case.points == GRID], INTERFACES))
    rows = [
        [*map(str, point), *(_marked(ratios.get((name, point, interface), math.inf)) for name, interface in columns)]
        for point in GRID
    ]
    return markdown(["Row", "Batch", *(f"{_case(name)}, {interface}" for name, interface in columns)], rows)


def losses(found: list[Standing]) -> str:
    """Every cell that a peer wins, with the interfaces of one point on one row."""
    rows = []
    for group in sorted(_by_point(found), key=lambda group: min(each.ratio for each in group)):
        if (worst := _worst_first(group)[0]).ratio < 1:
            ratios = {each.cell.interface: _marked(each.ratio) for each in group}
            place = [_case(worst.cell.case), *map(str, worst.cell.point), str(worst.peer)]
            rows.append([*place, *(ratios.get(interface, "") for interface in INTERFACES)])
    return markdown(["Case", "Row", "Batch", "Peer", *INTERFACES], rows) if rows else "No peer wins a cell."
