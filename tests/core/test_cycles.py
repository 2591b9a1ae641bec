"""A dropped iterator frees its chunks at once. In a reference cycle they would wait for the garbage collector."""

import gc
import itertools
import time

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.chunk import Chunk
from gpupipe.core.cursor import Cursor

ROWS = np.random.default_rng(0).random((2000, 8), np.float32)


def slowly(row):
    time.sleep(0.001)
    return row


def rows():
    return gp.Dataset.from_tensor_slices(ROWS)


def generated():
    return gp.Dataset.from_generator(lambda: itertools.cycle(ROWS), np.float32, [8])


PIPELINES = {
    "lifted": lambda: rows().shuffle(2000, 0).repeat().batch(4).map(lambda x: x * 2).prefetch(),
    "impure on threads": lambda: generated().shuffle(16).map(slowly, 2).batch(2).prefetch(),
    "pure on threads": lambda: rows().map(lambda x: np.fft.fft(x), 2),
    "interleave": lambda: rows().window(4).interleave(lambda window: window.map(slowly), 2, num_parallel_calls=2),
    "buckets": lambda: generated().bucket_by_sequence_length(len, [4], [2, 2]),
    "ranks": lambda: rows().shard_for_rank(0, 2).random_map(lambda x, rng: x).batch(3),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_a_dropped_iterator_leaves_no_garbage(name):
    def alive():
        return sum(issubclass(type(each), (Chunk, Cursor)) for each in gc.get_objects())

    dataset = PIPELINES[name]()
    list(itertools.islice(dataset, 20))
    gc.collect()
    before = alive()
    gc.disable()
    try:
        list(itertools.islice(dataset, 20))
        assert alive() <= before
    finally:
        gc.enable()
