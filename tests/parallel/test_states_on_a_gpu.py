"""A state taken through `prefetch` holds arrays that the producer's stream wrote, so it must wait for that stream."""

import os

import numpy as np
import pytest

import gpupipe as gp
from tests.support import assert_resumes


def impure(x):
    os.getpid()
    return x + 1


def running_sum(dataset):
    return dataset.scan(np.int64(0), lambda total, x: (total + x, total + x))


@pytest.mark.parametrize(
    "before",
    [running_sum, lambda ds: running_sum(ds.map(impure)), lambda ds: ds.map(impure).shuffle(3, seed=0)],
    ids=["pure scan", "impure scan", "shuffle buffer"],
)
def test_state_waits_for_the_producer(device, before):
    def build():
        # Short chunks without end: a producer that has finished is waited for anyway.
        pieces = gp.Dataset.range(2).map(lambda x: x + 1).concatenate(gp.Dataset.range(1)).repeat(10**6)
        return pieces.to_device(device).apply(before).prefetch(1)

    assert len(assert_resumes(build, limit=12)) == 12
