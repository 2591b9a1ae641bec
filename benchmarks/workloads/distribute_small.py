"""Many small elements on a local Ray, where the cost of moving them counts as much as the function."""

import numpy as np

from benchmarks import on_ray

TITLE = "distribute: Fourier features of 32-byte rows on a local Ray"
GOAL = 2
TOLERANCE = 1e-5
ROWS, COLUMNS, OCTAVES = 2_097_152, 8, 8
summarize = on_ray.summarize


def prepare(folder):
    np.save(folder / "rows.npy", np.random.default_rng(0).standard_normal((ROWS, COLUMNS), np.float32))


def load(folder):
    return np.load(folder / "rows.npy")


def features(rows):
    total = np.zeros_like(rows)
    for octave in range(OCTAVES):
        total += np.sin(rows * 2**octave) / (octave + 1)
    return total


def pipeline(folder):
    return on_ray.pipeline_over(load(folder), features)


CONTENDERS = on_ray.contenders(load, features)
