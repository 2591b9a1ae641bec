"""Kernels that several threads share give what one thread would."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from gpupipe.devices.cpu import crew
from gpupipe.devices.cpu.copies import gather_into
from gpupipe.devices.cpu.pool import parallel_for

BYTES = np.random.default_rng(0).integers(0, 256, 5 << 20, np.uint8)


def check_gather(size, ids):
    source = BYTES[: len(BYTES) // size * size].reshape(-1, size)
    guarded = np.zeros((len(ids) + 2, size), np.uint8)
    gather_into(guarded[1:-1], source, ids)
    assert np.array_equal(guarded[1:-1], source[np.array(ids)])
    assert not guarded[[0, -1]].any()


@pytest.mark.parametrize("size", [1, 4, 8, 52, 3219, 4097, 70_001, 1_200_007])
def test_pieces_may_begin_and_end_anywhere_in_a_row(size):
    rows = len(BYTES) // size
    for count in 1, 3, min(rows, 50_001):
        check_gather(size, np.random.default_rng(count).integers(0, rows, count))
    for ids in range(1, min(rows, 700_000)), range(min(rows, 50_001) - 1, 0, -2):
        check_gather(size, ids)


def test_more_callers_than_the_board_holds_beside_python_tasks():
    def call(seed):
        check_gather(3219, np.random.default_rng(seed).integers(0, 1000, 400))
        covered = []
        parallel_for(8, 1 << 24, lambda start, stop: covered.extend(range(start, stop)))
        return sorted(covered)

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(call, range(200))) == [list(range(8))] * 200
    assert not crew._crew().board[:, :2].any()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_a_crew_of_its_own():
    check_gather(3219, range(1000))
    parents = crew._crew()
    if not (child := os.fork()):
        try:
            check_gather(3219, range(1000))
            os._exit(crew._crew() is parents)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
