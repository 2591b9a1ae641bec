"""A cell is one case at one point through one interface. This plans and measures them."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import harness
from benchmarks.sweep import idioms
from benchmarks.sweep.benches import BENCHES, Bench
from benchmarks.sweep.cases import CASES, Build
from benchmarks.sweep.inputs import Inputs
from benchmarks.sweep.interfaces import deliver, summarize
from benchmarks.sweep.shapes import Point

# gpupipe also runs on a dataset this many times as long, at these batch sizes, under this name.
GROWTH, GROWTH_BATCHES, LONGER = 4, (300, 8192), "gpupipe, longer"
# An idiom that takes this many times as long as its library's best is not tried through further interfaces.
_BEATEN = 1.5


class Cell(NamedTuple):
    case: str
    point: Point
    interface: str
    count: int

    @property
    def key(self) -> str:
        return f"{self.case}: {self.count} rows of {self.point.row}, batch {self.point.batch}, {self.interface}"

    def builds(self, library: str) -> dict[str, Build]:
        """The contenders that `library` enters."""
        case = CASES[self.case]
        entered = {"gpupipe": case.ours, **case.peers, "copy": idioms.copy}
        return {name: build for name, build in entered.items() if library_of(name) == library}


def library_of(contender: str) -> str:
    return contender.partition(",")[0]


def plan(scale: float = 1.0) -> list[Cell]:
    return [
        Cell(name, point, interface, case.limit.count(point, scale))
        for name, case in CASES.items()
        for point in case.points
        for interface in case.interfaces
    ]


def measure(library: str, cells: Iterable[Cell], folder: Path, seconds: float) -> Iterator[tuple[str, str, dict]]:
    """The key of a cell, a contender and its result, for all that `library` enters."""

    @functools.lru_cache(maxsize=2)
    def bench(point: Point, count: int) -> Bench:
        return BENCHES[library](Inputs(point.row, count, folder), point.batch)

    @functools.lru_cache(maxsize=2)
    def pipeline(build: Build, point: Point, count: int) -> object:
        return bench(point, count).build(build)

    @functools.cache
    def timed(build: Build, point: Point, count: int, interface: str, check: str) -> dict:
        def run() -> dict:
            start_pass = deliver(library, pipeline(build, point, count), interface)
            result = harness.measure(library, start_pass, functools.partial(summarize, check), seconds)
            return result | {"rate": count / result["seconds"]}

        return harness.attempt(run)

    # Cases that share an input are neighbours, and so are the interfaces of a case.
    ordered = sorted(cells, key=lambda cell: (cell.point, cell.count))
    for (name, point, count), group in itertools.groupby(ordered, lambda cell: (cell.case, cell.point, cell.count)):
        check, beaten = CASES[name].check, set()
        for cell in group:
            how = ("plain", "shapes") if library == "copy" else (cell.interface, check)
            builds = {who: build for who, build in cell.builds(library).items() if who not in beaten}
            results = {who: timed(build, point, count, *how) for who, build in builds.items()}
            rates = {who: result["rate"] for who, result in results.items() if "rate" in result}
            beaten |= {who for who, rate in rates.items() if rate * _BEATEN < max(rates.values())}
            if library == "gpupipe" and cell.interface == "plain" and point.batch in GROWTH_BATCHES:
                results[LONGER] = timed(builds[library], point, count * GROWTH, "plain", "shapes")
            for who, result in results.items():
                # These two deliver something else, so there is nothing to agree on.
                compared = who not in ("copy", LONGER)
                yield cell.key, who, {key: value for key, value in result.items() if compared or key != "summary"}
