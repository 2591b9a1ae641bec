"""The input of a workload over arrays: made once, and read by each contender's process."""

import numpy as np


def preparing(make):
    """Turns a function from a seeded generator to a list of arrays into a workload's `prepare`."""

    def prepare(folder):
        for index, array in enumerate(make(np.random.default_rng(0))):
            np.save(folder / f"{index}.npy", array)

    return prepare


def load(folder):
    return tuple(map(np.load, sorted(folder.glob("*.npy"))))


def total(array):
    return np.asarray(array).sum(dtype=np.float64)
