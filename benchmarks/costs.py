"""`python -m benchmarks.costs`: import time, time to the first batch, memory and restore time. Needs Linux."""

import itertools
import json
import statistics
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from benchmarks import harness, report

MODULE = "benchmarks.costs"
RUNS = 5
ROW_BYTES = 3072


def _anonymous_megabytes() -> float:
    """Mapped files are left out, because the system takes those pages back when it needs them."""
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1024


def _most_added(elements: Callable[[], object]) -> float:
    before, samples, done = _anonymous_megabytes(), [0.0], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            samples.append(_anonymous_megabytes() - before)

    threading.Thread(target=watch, daemon=True).start()
    elements()
    done.set()
    return max(samples)


def importing() -> float:
    started = time.perf_counter()
    import gpupipe  # noqa: F401

    return time.perf_counter() - started


def _tabular(rows: int):
    import numpy as np

    import gpupipe as gp

    source = gp.Dataset.from_tensor_slices(np.ones((rows, 64), np.float32))
    return source.shuffle(rows, seed=0).batch(256).map(lambda x: (x - 0.5) * 2).prefetch()


def _augment(rows: int):
    import numpy as np

    import gpupipe as gp

    dataset = gp.Dataset.from_tensor_slices(np.ones((rows, 32, 32, 3), np.uint8)).shuffle(rows, seed=0).batch(256)
    for step in (gp.image.random_crop(32, 4), gp.image.normalize(128, 64), gp.image.channels_first()):
        dataset = dataset.map(step)
    return dataset.prefetch()


def first_batch(build: Callable, rows: int) -> float:
    dataset = build(rows)
    started = time.perf_counter()
    next(iter(dataset))
    return time.perf_counter() - started


def pass_memory(build: Callable, rows: int) -> float:
    dataset = build(rows)
    return _most_added(lambda: deque(dataset, maxlen=1))


def storage_memory(rows: int) -> float:
    import numpy as np

    import gpupipe as gp

    source = gp.Dataset.range(rows).map(lambda i: np.ones(ROW_BYTES // 8, np.int64) * i)
    with tempfile.TemporaryDirectory() as folder:

        def save_and_load() -> None:
            source.save(folder)
            deque(gp.Dataset.load(folder).shuffle(rows, seed=0).batch(256), maxlen=1)

        return _most_added(save_and_load)


def restore(position: int) -> float:
    """From `load_state_dict` to the next batch."""
    import gpupipe as gp

    def build():
        return gp.Dataset.range(10**9).shuffle(10**9, seed=0).map(lambda x: x * 2).batch(1000).prefetch()

    with iter(build()) as iterator:
        deque(itertools.islice(iterator, position // 1000), maxlen=0)
        state, expected = iterator.state_dict(), next(iterator)
    restored, started = iter(build()), time.perf_counter()
    restored.load_state_dict(state)
    batch, seconds = next(restored), time.perf_counter() - started
    assert (batch == expected).all()
    return seconds


# What is measured, how, its unit and its goal.
COSTS = {
    "`import gpupipe`, with NumPy": (importing, "s", "0.3 s"),
    "First batch, 1,000 rows": (lambda: first_batch(_tabular, 1000), "s", "1 s"),
    "First batch, tabular": (lambda: first_batch(_tabular, 10**6), "s", "1 s"),
    "First batch, augment": (lambda: first_batch(_augment, 50_000), "s", "1 s"),
    "Restore and next batch at position 10^8": (lambda: restore(10**8) * 1000, "ms", "50 ms"),
    "Memory added, tabular over 256 MB": (lambda: pass_memory(_tabular, 10**6), "MB", "200 MB"),
    "Memory added, tabular over 2.6 GB": (lambda: pass_memory(_tabular, 10**7), "MB", "200 MB"),
    "Memory added, augment": (lambda: pass_memory(_augment, 50_000), "MB", "200 MB"),
    "Memory added, save and shuffled load of 150 MB": (lambda: storage_memory(50_000), "MB", "200 MB"),
    "Memory added, save and shuffled load of 1.5 GB": (lambda: storage_memory(500_000), "MB", "200 MB"),
}


def table(figures: dict[str, float]) -> str:
    rows = [[name, f"{figures[name]:.3g} {unit}", goal] for name, (_, unit, goal) in COSTS.items()]
    return report.markdown(["Cost, in a new process", "Measured", "Goal: under"], rows)


def _in_new_process(name: str) -> float:
    found, crash = harness.in_worker(MODULE, {"name": name})
    if crash:
        sys.exit(f"{name}: {crash}")
    return found[0]


def main() -> int:
    parser = harness.parser(MODULE, __doc__)
    options = parser.parse_args()
    if options.worker:
        return harness.serve(lambda name: [COSTS[name][0]()], options.worker)
    figures = {}
    for name, (_, unit, _) in COSTS.items():
        _in_new_process(name)  # This fills the kernel cache.
        figures[name] = statistics.median(_in_new_process(name) for _ in range(1 if unit == "MB" else RUNS))
    options.out.mkdir(parents=True, exist_ok=True)
    (options.out / "costs.json").write_text(json.dumps(figures, indent=1))
    print(table(figures))
    return 0


if __name__ == "__main__":
    sys.exit(main())
