"""`python -m benchmarks.operations [OPERATION ...]`: each operation beside tf.data, on small and large elements."""

import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import optree
import xxhash

from benchmarks import grid, report
from benchmarks.operation_cases import CASES, GROUP, Bench, Case

MODULE = "benchmarks.operations"
# gpupipe also runs on a dataset this many times as long.
GROWTH = 4


class Size(NamedTuple):
    width: int
    count: int
    batch: int


SIZES = {"16 B": Size(4, 40_000, 256), "32 kB": Size(8192, 2_000, 32)}


def summarize(check: str, batches: Iterable) -> list:
    digest, total, count = xxhash.xxh3_64(), 0.0, 0
    for batch in batches:
        leaves = optree.tree_leaves(batch)
        for leaf in leaves:
            is_ragged = hasattr(leaf, "to_list")
            parts = (
                [leaf.values, leaf.row_splits if hasattr(leaf, "row_splits") else leaf.offsets] if is_ragged else [leaf]
            )
            for part in map(np.ascontiguousarray, parts):
                if check == "bytes":
                    digest.update(f"{part.dtype} {part.shape}".encode())
                    digest.update(part)
                elif check == "sum":
                    total += float(part.sum(dtype=np.float64))
        count += leaves[0].shape[0]
    return [count, total, digest.hexdigest()]


def plan(names: list[str], scale: float) -> Iterator[tuple[str, str, Size]]:
    for label, size in SIZES.items():
        for name in names:
            if not (CASES[name].small_only and size.width > 4):
                groups = max(int(size.count * CASES[name].share * scale) // GROUP, 2)
                yield name, label, size._replace(count=groups * GROUP)


# Most operations share their inputs. Both lengths stay.
_bench = functools.lru_cache(maxsize=2)(Bench)


def measure(is_tf: bool, build: Any, case: Case, size: Size, seconds: float) -> dict:
    pipeline = build(_bench(is_tf, *size))
    start_pass = pipeline if callable(pipeline) else pipeline.__iter__
    return grid.measure(start_pass, functools.partial(summarize, case.check), seconds)


def cells(contender: str, options: Any) -> Iterator[tuple[str, Any]]:
    for name, label, size in plan(options.operations, options.scale):
        case, is_tf = CASES[name], contender == "tf.data"
        variants = {"": (case.build, size)}
        if not is_tf:
            variants[", longer"] = (case.build, size._replace(count=size.count * GROWTH))
        elif case.tf_idiom:
            variants[", tuned"] = (case.tf_idiom, size)
        for suffix, (build, sized) in variants.items():
            yield f"{name}, {label}{suffix}", functools.partial(measure, is_tf, build, case, sized, options.seconds)


def main() -> int:
    parser = grid.parser(MODULE, __doc__, seconds=0.25)
    parser.add_argument("operations", nargs="*", metavar="OPERATION", help=f"any of: {', '.join(CASES)}")
    options = parser.parse_args()
    if unknown := set(options.operations) - {each for name in CASES for each in (name, name.split()[0])}:
        parser.error(f"no operation called {', '.join(sorted(unknown))}")
    wanted = set(options.operations or CASES)
    options.operations = [name for name in CASES if wanted & {name, name.split()[0]}]
    if options.worker:
        grid.work(cells(options.worker[0], options), options.worker[1])
        return 0
    measured, problems = grid.run_contenders(MODULE, ["gpupipe", "tf.data"])
    table = [["Operation", "Element", "gpupipe", "tf.data", "Ratio", f"Time an element at {GROWTH}x the length"]]
    for name, label, size in sorted(plan(options.operations, options.scale), key=lambda cell: cell[0]):
        key = f"{name}, {label}"
        ours, longer = (measured["gpupipe"].get(each) for each in (key, f"{key}, longer"))
        peers = [measured["tf.data"][each] for each in (key, f"{key}, tuned") if each in measured["tf.data"]]
        if ours is None or longer is None:
            continue
        problems += [
            f"{key}: tf.data gives {peer['summary']}, gpupipe {ours['summary']}"
            for peer in peers
            if peer["summary"] != ours["summary"]
        ]
        best = min((peer["seconds"] for peer in peers), default=None)
        beside = ["", ""] if best is None else [report.rate_text(size.count / best), f"{best / ours['seconds']:.1f}x"]
        growth = f"{longer['seconds'] / GROWTH / ours['seconds']:.2f}x"
        table.append([f"`{name}`", label, report.rate_text(size.count / ours["seconds"]), *beside, growth])
    intro = "Input elements a second. Pipelines end in batches, and tf.data's figure is that of its faster idiom."
    return grid.finish("operations", intro, table, measured, problems, options.out)


if __name__ == "__main__":
    sys.exit(main())
