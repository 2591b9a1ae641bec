"""`python -m benchmarks.soak`: memory, threads and file handles over a long run. Needs Linux."""

import argparse
import itertools
import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import gpupipe as gp

SAMPLES = 5
# Between the first sample, which follows a warm-up, and the last.
ALLOWED_GROWTH = {"megabytes": 20, "threads": 0, "handles": 0}


def usage() -> dict[str, float]:
    time.sleep(0.02)  # a thread that has been joined is listed a moment longer
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    megabytes = int(status["VmRSS"].split()[0]) / 1024
    return {"megabytes": megabytes, "threads": int(status["Threads"]), "handles": len(os.listdir("/proc/self/fd"))}


def sampled(work: Callable[[int], object], count: int) -> list[dict[str, float]]:
    samples = []
    for _ in range(SAMPLES):
        work(max(count // SAMPLES, 1))
        samples.append(usage())
    return samples


def soak(batches: int, iterators: int, threads: int) -> Iterator[tuple[str, list[dict[str, float]]]]:
    rows = np.random.default_rng(0).random((10_000, 32), np.float32)
    arrays = gp.Dataset.from_tensor_slices(rows).shuffle(len(rows), seed=0).repeat().batch(32)
    arrays = arrays.map(lambda batch: batch * 2).prefetch()
    generated = gp.Dataset.from_generator(lambda: itertools.cycle(rows[:100]), np.float32, [32]).shuffle(16)
    generated = generated.random_map(lambda row, rng: row + rng.random(), num_parallel_calls=2).batch(2).prefetch()
    remote = gp.Dataset.from_source(rows, 2, processes=True).batch(2)

    def take(iterator: Iterator, count: int) -> None:
        deque(itertools.islice(iterator, count), maxlen=0)

    def abandon(count: int) -> None:
        for index in range(count):
            next(iter(remote if index % 100 == 0 else generated if index % 2 else arrays))

    for name, dataset, count in [("arrays", arrays, batches), ("a generator", generated, batches // 10)]:
        with iter(dataset) as iterator:
            yield f"{count:,} batches from {name}", sampled(lambda count: take(iterator, count), count)
    yield f"{iterators:,} iterators dropped early", sampled(abandon, iterators)

    def together(count: int) -> None:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(lambda _: (take(iter(arrays), count), take(iter(generated), count // 10)), range(threads)))

    yield f"{threads} threads, each with its own iterators", sampled(together, batches // 10)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--batches", type=int, default=1_000_000)
    parser.add_argument("--iterators", type=int, default=5_000)
    parser.add_argument("--threads", type=int, default=4)
    options = parser.parse_args()
    grew = False
    for name, samples in soak(options.batches, options.iterators, options.threads):
        print(name)
        for measure, allowed in ALLOWED_GROWTH.items():
            flat = samples[-1][measure] <= samples[0][measure] + allowed
            grew |= not flat
            values = "".join(f"{sample[measure]:8.0f}" for sample in samples)
            print(f"  {measure:10}{values}  {'flat' if flat else 'GREW'}", flush=True)
    return grew


if __name__ == "__main__":
    sys.exit(main())
