"""`python -m benchmarks.sweep`: shuffle and batch over many shapes and interfaces, worst gap first."""

import functools
import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from benchmarks import grid, report

MODULE = "benchmarks.sweep"
# Odd sizes, so that nothing is aligned or tuned to them.
ROWS = {
    "8 B": ("int64", ()),
    "52 B": ("float32", (13,)),
    "694 B": ("float16", (347,)),
    "3.2 kB": ("uint8", (37, 29, 3)),
    "45 kB": ("float64", (71, 79)),
    "1 MB": ("int16", (709, 739)),
}
BATCH_SIZES = [1, 24, 300, 8192]
INTERFACES = ["plain", "as_torch", "as_jax"]
DATASET_BYTES = 64 << 20
MOST_BATCHES = 1000
MOST_ROWS = 1 << 18


class Cell(NamedTuple):
    row: str
    batch: int
    mapped: bool
    interface: str
    count: int

    @property
    def key(self) -> str:
        return f"{self.row} rows, batch {self.batch}, {'map' if self.mapped else 'no map'}, {self.interface}"


def plan(options: Any) -> Iterator[Cell]:
    for row, batch in itertools.product(ROWS, options.batch or BATCH_SIZES):
        dtype, shape = ROWS[row]
        fitting = DATASET_BYTES // (np.dtype(dtype).itemsize * math.prod(shape))
        if 2 * batch <= fitting and (not options.dtype or dtype in options.dtype):
            count = max(int(min(fitting, batch * MOST_BATCHES, MOST_ROWS) * options.scale), batch + 1)
            for mapped, interface in itertools.product((False, True), options.interface or INTERFACES):
                yield Cell(row, batch, mapped, interface, count)


@functools.lru_cache(maxsize=1)
def rows(row: str, count: int) -> np.ndarray:
    dtype, shape = ROWS[row]
    return np.random.default_rng(0).integers(0, 100, (count, *shape), np.uint8).astype(dtype)


def with_gpupipe(data: np.ndarray, cell: Cell) -> Callable[[], Iterable]:
    import gpupipe as gp

    dataset = gp.Dataset.from_tensor_slices(data).shuffle(len(data), seed=0)
    if cell.mapped:
        dataset = dataset.map(lambda x: x.astype(np.float32) * 0.5 + 1)
    dataset = dataset.batch(cell.batch)
    return (dataset if cell.interface == "plain" else getattr(dataset, cell.interface)()).__iter__


def with_torch(data: np.ndarray, cell: Cell) -> Callable[[], Iterable]:
    """A DataLoader that indexes a whole batch at a time."""
    import torch

    tensor = torch.from_numpy(data)

    class Batches:
        def __getitem__(self, ids: Any) -> Any:
            batch = tensor.index_select(0, ids)
            return batch.float().mul_(0.5).add_(1) if cell.mapped else batch

    class Sampler:
        def __iter__(self) -> Iterator:
            return iter(torch.randperm(len(tensor)).split(cell.batch))

    loader = torch.utils.data.DataLoader(Batches(), batch_size=None, sampler=Sampler(), collate_fn=lambda batch: batch)
    if cell.interface == "as_torch":
        return loader.__iter__
    return _from_numpy(lambda: map(torch.Tensor.numpy, loader), cell)


def with_tf(data: np.ndarray, cell: Cell) -> Callable[[], Iterable]:
    """Shuffles ids, and gathers a whole batch at a time."""
    import tensorflow as tf

    tensor = tf.constant(data)

    def gather(ids: Any) -> Any:
        batch = tf.gather(tensor, ids)
        return tf.cast(batch, tf.float32) * 0.5 + 1 if cell.mapped else batch

    order = tf.data.Dataset.range(1).map(lambda _: tf.random.shuffle(tf.range(len(data))))
    dataset = order.rebatch(cell.batch).map(gather, tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)
    if cell.interface == "as_torch":
        import torch

        return lambda: map(torch.from_dlpack, dataset)
    return _from_numpy(dataset.as_numpy_iterator, cell)


def _from_numpy(start_pass: Callable[[], Iterable], cell: Cell) -> Callable[[], Iterable]:
    if cell.interface == "plain":
        return start_pass
    import jax

    return lambda: map(jax.device_put, start_pass())


def with_copy(data: np.ndarray, cell: Cell) -> Callable[[], Iterable]:
    """The same bytes, in order, on one core, into one buffer."""
    buffer = np.empty_like(data[: cell.batch])

    def start_pass() -> Iterator:
        for start in range(0, len(data), cell.batch):
            part = data[start : start + cell.batch]
            buffer[: len(part)] = part
            yield buffer[: len(part)]

    return start_pass


PEERS = {"torch": with_torch, "tf.data": with_tf}
CONTENDERS = {"gpupipe": with_gpupipe, **PEERS, "copy": with_copy}


def summarize(batches: Iterable) -> list:
    """The kind of array, the shapes, and a sum over values from across each row."""
    kinds, sizes, total = set(), [], 0.0
    for batch in batches:
        array = np.asarray(batch)
        kinds.add(f"{type(batch).__name__} {array.dtype} {array.shape[1:]}")
        sizes.append(len(array))
        flat = array.reshape(len(array), -1)
        total += float(flat[:, :: -max(flat.shape[1] // 8, 1)].sum(dtype=np.float64))
    return [sorted(kinds), len(sizes), sum(sizes), total]


def _copy_of(cell: Cell) -> Cell:
    return cell._replace(mapped=False, interface="plain")


def work(contender: str, file: str, options: Any) -> None:
    def measure(cell: Cell) -> dict:
        return grid.measure(CONTENDERS[contender](rows(cell.row, cell.count), cell), summarize, options.seconds)

    cells = dict.fromkeys(map(_copy_of, plan(options)) if contender == "copy" else plan(options))
    grid.work(((cell.key, functools.partial(measure, cell)) for cell in cells), file)


def main() -> int:
    parser = grid.parser(MODULE, __doc__, seconds=0.15)
    parser.add_argument("--batch", type=int, action="append", help=f"batch sizes instead of {BATCH_SIZES}")
    parser.add_argument(
        "--dtype", action="append", choices=[dtype for dtype, _ in ROWS.values()], help="only these rows"
    )
    parser.add_argument("--interface", action="append", choices=INTERFACES, help="only these interfaces")
    options = parser.parse_args()
    if options.worker:
        work(*options.worker, options)
        return 0
    measured, problems = grid.run_contenders(MODULE, CONTENDERS)
    ranked = []
    for cell in plan(options):
        ours, copy = measured["gpupipe"].get(cell.key), measured["copy"].get(_copy_of(cell).key)
        peers = {name: measured[name][cell.key] for name in PEERS if cell.key in measured[name]}
        if ours is None or copy is None:
            continue
        problems += [
            f"{cell.key}: {name} gives {peer['summary']}, gpupipe {ours['summary']}"
            for name, peer in peers.items()
            if peer["summary"] != ours["summary"]
        ]
        best, name = min(((peer["seconds"], name) for name, peer in peers.items()), default=(math.inf, None))
        ratio = best / ours["seconds"]
        what = [f"{cell.row} {ROWS[cell.row][0]}", str(cell.batch), "yes" if cell.mapped else "no", cell.interface]
        beside = [f"{name} {report.rate_text(cell.count / best)}", f"{ratio:.2f}x"] if name else ["", ""]
        rate, of_copy = report.rate_text(cell.count / ours["seconds"]), f"{copy['seconds'] / ours['seconds']:.2f}x"
        ranked.append((ratio, [*what, rate, *beside, of_copy]))
    header = ["Row", "Batch", "Map", "Interface", "gpupipe", "Fastest peer", "Ratio", "Ratio to a memory copy"]
    intro = "Rows a second through a full shuffle and `batch`, with the lowest ratio to the fastest peer first."
    return grid.finish("sweep", intro, [header, *(row for _, row in sorted(ranked))], measured, problems, options.out)


if __name__ == "__main__":
    sys.exit(main())
