"""Writes the pinned files of format version 1: `python -m tests.storage.version1.make`.

They stand for files that users already have. If a test that opens them fails, fix the code or add a format
version; do not run this again.
"""

import json
import shutil
from collections import OrderedDict
from itertools import islice
from pathlib import Path

import numpy as np

import gpupipe as gp
from tests.support import plain

Dataset = gp.Dataset
FILES = Path(__file__).parent / "files"
COMPRESSIONS = {"plain": None, "gzip": "GZIP", "zstd": "ZSTD"}
# A state is taken after this many elements, and this many of the rest and of the next pass are pinned.
TAKEN, PINNED = 3, 12


def elements():
    """Every layout: one shape, varying lengths, text, and anything."""
    return Dataset.from_list(
        {
            "dense": np.arange(3, dtype=np.int16) * n,
            "parts": (np.arange(n % 4) / 2, "é" * n),
            "mixed": np.full((n % 2 + 1, n % 3), n, np.uint8),
        }
        for n in range(10)
    )


def _images():
    return Dataset.from_tensor_slices(np.arange(16 * 12, dtype=np.uint8).reshape(16, 3, 4, 1))


def _sequences():
    return Dataset.from_list([np.arange(n % 6 + 1) + n for n in range(25)])


PIPELINES = {
    "small full shuffle": lambda: Dataset.range(100).shuffle(100, seed=1),
    "large full shuffle": lambda: Dataset.range(100_003).shuffle(100_003, seed=2).batch(2),
    "sliding shuffle": lambda: Dataset.range(14).map(lambda x: x * 1.5).shuffle(5, seed=3),
    "unseeded shuffle": lambda: Dataset.range(5000).shuffle(5000).prefetch(2),
    "repeated shuffle": lambda: Dataset.range(4).shuffle(4, seed=4).repeat(),
    "random": lambda: Dataset.random(seed=5),
    "random_map": lambda: Dataset.range(20).random_map(lambda x, rng: x * 1000 + rng.integers(1000), seed=6),
    "crop and flip": lambda: _images().map(gp.image.random_crop(2, 1, seed=7)).map(gp.image.random_flip(seed=8)),
    "sample": lambda: Dataset.sample_from_datasets([Dataset.range(20), Dataset.range(100, 120)], [0.6, 0.4], seed=9),
    "split": lambda: Dataset.range(40).split([0.5, 0.5], seed=10)[0],
    "loaded": lambda: Dataset.load(FILES / "gzip").shuffle(10, seed=11),
    "generator": lambda: Dataset.from_generator(lambda: range(30), np.int64, ()).shuffle(4, seed=12).prefetch(2),
    "interleave": lambda: Dataset.range(9).interleave(lambda x: Dataset.range(x).shuffle(3, seed=13), 3, 2),
    "window": lambda: Dataset.range(20).window(3, 2).flat_map(lambda window: window.batch(3)).unbatch().unique(),
    "buckets": lambda: _sequences().bucket_by_sequence_length(len, [3], [2, 3]),
    "pack": lambda: _sequences().pack(5, eos=9).cache().enumerate(),
    "scan": lambda: Dataset.range(30).filter(lambda x: x % 3 > 0).scan(0, lambda total, x: (total + x, total)),
    "resample": lambda: Dataset.range(90).rejection_resample(lambda x: x % 2, [0.2, 0.8], seed=14),
    "ranks": lambda: Dataset.range(60).shuffle(60, seed=15).shard_for_rank(1, 2).batch(2),
}


class Optimiser:
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


OPTIMISER_STATE = OrderedDict(state={0: {"m": np.float32(0.5)}}, betas=(0.9, 0.99), best=float("inf"), tag=b"\0")
ARRAYS = {"w": np.arange(6, dtype=np.float32).reshape(2, 3), "step": np.int64(7), "z": np.array([1j])}


def checkpoint(filled):
    table, iterator = gp.LookupTable(-1), iter(PIPELINES["small full shuffle"]())
    if filled:
        table.insert(["a", "b"], [1, 2])
        list(islice(iterator, TAKEN))
    optimiser = Optimiser(OPTIMISER_STATE if filled else None)
    model = {"w": ARRAYS["w"] * filled}
    return gp.Checkpoint(model=model, optimiser=optimiser, table=table, iterator=iterator, step=7 * filled)


def as_json(some, count=PINNED):
    return json.loads(json.dumps([plain(each) for each in islice(some, count)], default=bytes.decode))


def main():
    shutil.rmtree(FILES, ignore_errors=True)
    for name, compression in COMPRESSIONS.items():
        elements().save(FILES / name, compression, shard_func=lambda element: len(element["parts"][1]) // 12)
    gp.CheckpointManager(checkpoint(filled=True), FILES / "checkpoints", 1).save()
    gp.save_arrays(FILES / "arrays.safetensors", ARRAYS)
    expected = {"dataset": as_json(Dataset.load(FILES / "plain"))}
    for name, build in PIPELINES.items():
        dataset = build()
        with iter(dataset) as iterator:
            list(islice(iterator, TAKEN))
            expected[name] = {"state": iterator.state_dict(), "rest": as_json(iterator), "next pass": as_json(dataset)}
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in expected.items())
    (FILES / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
