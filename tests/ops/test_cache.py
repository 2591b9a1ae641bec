import numpy as np
import pytest

import gpupipe as gp
from tests.support import assert_resumes, listed, outcomes

Dataset = gp.Dataset


def counted(dataset, calls):
    return dataset.map(lambda x: calls.append(1) or x)


def test_later_passes_do_not_run_the_input(device):
    calls = []
    cached = counted(Dataset.range(6).to_device(device), calls).cache()
    assert listed(cached.repeat(2)) + listed(cached) == list(range(6)) * 3
    assert len(calls) == 6


def test_a_partial_pass_leaves_the_next_one_complete():
    cached = counted(Dataset.range(6), []).cache()
    assert listed(cached.take(3)) == [0, 1, 2]
    assert listed(cached) == listed(cached) == list(range(6))


def test_writes_downstream_change_neither_source_nor_cache():
    def spoil(x):
        x += np.random.randint(5, 6)
        return x

    source = np.zeros((4, 2))
    dataset = Dataset.from_tensor_slices(source).map(spoil).cache().map(spoil)
    for _ in range(3):
        for row in dataset:
            assert row.tolist() == [10, 10]
            row[:] = -1
    assert not source.any()


def test_an_element_that_failed_once_is_not_hidden():
    failures = [KeyError()]

    def flaky(x):
        if x == 1 and failures:
            raise failures.pop()
        return x

    assert outcomes(Dataset.range(3).map(flaky).cache().repeat(3)) == [0, "KeyError", 2, 0, 1, 2, 0, 1, 2]


def test_a_new_process_fills_it_with_the_same_order():
    seen = assert_resumes(lambda: counted(Dataset.range(6).shuffle(6), []).cache().repeat(3))
    assert seen == seen[:6] * 3


def test_a_generator_that_changed_is_noticed_on_restore():
    def build(values):
        return iter(Dataset.from_generator(lambda: values, np.int64, ()).cache().repeat(2))

    saved = build([1, 2, 3])
    outcomes(saved, 4)
    restored = build([3, 2, 1])
    restored.load_state_dict(saved.state_dict())
    with pytest.raises(gp.CheckpointError, match="other elements"):
        next(restored)
