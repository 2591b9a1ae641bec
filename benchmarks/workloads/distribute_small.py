"""Many small elements on a local Ray, where the cost of moving them counts as much as the function."""

import numpy as np

from benchmarks import on_ray
from benchmarks.arrays import preparing

TITLE = "distribute: Fourier features of 32-byte rows on a local Ray"
GOAL = 2
TOLERANCE = 1e-5
ROWS, COLUMNS, OCTAVES = 2_097_152, 8, 8
summarize = on_ray.summarize


@preparing
def prepare(rng):
    return [rng.standard_normal((ROWS, COLUMNS), np.float32)]


def features(rows):
    total = np.zeros_like(rows)
    for octave in range(OCTAVES):
        total += np.sin(rows * 2**octave) / (octave + 1)
    return total


CONTENDERS = on_ray.contenders(features)
