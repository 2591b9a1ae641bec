import itertools
import threading

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.node import Node
from gpupipe.devices.cpu import memory
from tests.properties.steps import opaque
from tests.support import assert_resumes, assert_same, listed, outcomes

Dataset = gp.Dataset


def test_order_of_blocks():
    dataset = Dataset.range(1, 4).interleave(lambda x: Dataset.from_tensors(x).repeat(3), 2, 2)
    assert assert_resumes(lambda: dataset) == [1, 1, 2, 2, 1, 2, 3, 3, 3]


def test_the_default_cycle_does_not_depend_on_the_machine():
    dataset = Dataset.range(17).interleave(lambda x: Dataset.from_tensors(x).repeat(2), deterministic=False)
    assert listed(dataset) == [*range(16), *range(16), 16, 16]


@pytest.mark.parametrize("calls", [None, 3])
def test_long_datasets_go_round_in_bulk(calls):
    dataset = Dataset.range(3).interleave(lambda x: Dataset.range(x, 3000 + x * 3, 3).map(abs), 3, 1, calls)
    assert np.concatenate(list(dataset.batch(256))).tolist() == [*range(3000), 3001, 3002, 3005]


def test_a_state_does_not_depend_on_parallelism():
    def build(calls):
        return Dataset.range(5).interleave(lambda x: Dataset.range(x).map(opaque(abs)), 2, 2, calls)

    seen = assert_resumes(lambda: build(2), lambda: build(None))
    assert seen == assert_resumes(lambda: build(None), lambda: build(2))


def test_parallel_datasets_run_at_the_same_time():
    barrier = threading.Barrier(3, timeout=20)

    def meet(x):
        barrier.wait()
        return x

    dataset = Dataset.range(3).interleave(lambda x: Dataset.from_tensors(x).map(meet), 3, num_parallel_calls=3)
    assert listed(dataset) == [0, 1, 2]


def test_a_function_that_fails_or_returns_no_dataset():
    assert outcomes(Dataset.range(3).flat_map(lambda x: Dataset.range(2 // int(x)))) == ["ZeroDivisionError", 0, 1, 0]
    with pytest.raises(TypeError, match="must return a Dataset"):
        list(Dataset.range(1).flat_map(lambda x: [x]))


@pytest.mark.parametrize(
    "dataset",
    [
        Dataset.from_list([[1, 2], [3]]).flat_map(lambda x: Dataset.from_tensor_slices(x)),
        Dataset.from_list([[1, 2], [3]]).flat_map(Dataset.from_tensor_slices),
        Dataset.range(3).flat_map(lambda x: Dataset.from_tensors((x, x)).repeat(2).skip(1)),
        Dataset.range(5).enumerate().window(2).flat_map(lambda a, b: Dataset.zip(a.batch(2), b.batch(2))),
    ],
)
def test_simple_functions_are_lifted(dataset):
    assert "flat_map: lifted" in dataset.explain()


def test_a_function_that_looks_at_values_is_not_lifted():
    dataset = Dataset.range(4).flat_map(lambda x: Dataset.from_tensors(x).repeat(2 if x == 1 else 1))
    assert listed(dataset) == [0, 1, 1, 2, 3]
    assert listed(Dataset.range(5).window(3).flat_map(lambda w: w.batch(len(w)))) == [[0, 1, 2], [3, 4]]


def test_windows_are_datasets_for_each_component(device):
    def build():
        return Dataset.from_tensor_slices({"a": [1, 2, 3], "b": ["x", "y", "z"]}).to_device(device).window(2, 1)

    expected = [{"a": [1, 2], "b": [b"x", b"y"]}, {"a": [2, 3], "b": [b"y", b"z"]}, {"a": [3], "b": [b"z"]}]
    assert assert_resumes(build) == expected
    assert len(build()) == 3


def test_datasets_as_elements():
    def build():
        return Dataset.from_tensor_slices([Dataset.range(2), Dataset.range(5, 8)]).interleave(lambda each: each)

    assert assert_resumes(build) == [0, 5, 1, 6, 7]


def test_window_size_by_key():
    dataset = Dataset.range(9).group_by_window(lambda x: x % 2, lambda _, w: w.batch(9), None, lambda key: key + 2)
    assert assert_resumes(lambda: dataset) == [[0, 2], [1, 3, 5], [4, 6], [8], [7]]


def test_impure_datasets_run_in_turns_under_batch():
    tickets = itertools.count()
    dataset = Dataset.range(3).interleave(lambda _: Dataset.range(8).map(lambda _: next(tickets)), 3)
    assert listed(dataset.batch(24)) == [list(range(24))]


def test_a_function_may_refill_one_array():
    buffer = np.zeros(2, np.int64)

    def refill(x):
        buffer[:] = x
        return buffer

    numbers = Dataset.range(3)
    assert listed(numbers.flat_map(lambda x: Dataset.from_tensors(refill(x))).batch(3)) == [[[0, 0], [1, 1], [2, 2]]]
    assert listed(numbers.interleave(lambda x: Dataset.from_tensor_slices(refill(x)), 3)) == [0, 1, 2, 0, 1, 2]


def test_datasets_of_different_structures_are_read_in_turns():
    dataset = Dataset.range(2).interleave(lambda x: Dataset.range(3).enumerate() if x else Dataset.range(3), 2)
    assert listed(dataset) == [0, (0, 0), 1, (1, 1), 2, (2, 2)]


def test_an_error_that_ends_the_pass_comes_after_the_elements_before_it():
    class Broken(Node):
        def open(self, context, state):
            raise OSError("unreadable")

    parts = Dataset.from_tensor_slices([Dataset.range(2)] * 30 + [Dataset(Broken())])
    iterator = iter(parts.flat_map(lambda each: each))
    assert outcomes(iterator, 59) == [0, 1] * 29 + [0]
    resumed = iter(parts.flat_map(lambda each: each))
    resumed.load_state_dict(iterator.state_dict())
    assert outcomes(iterator, 2) == outcomes(resumed, 2) == [1, "OSError"]


GROUPS = np.arange(16 * 16 * 8192, dtype=np.float32).reshape(16, 16, 8192)


def add_in_place(group):
    group += 1
    return Dataset.from_tensor_slices(group)


def add_in_place_later(group):
    return Dataset.range(16).map(lambda row: np.add(group[row], 1, group[row]))


@pytest.mark.parametrize("function", [add_in_place, add_in_place_later])
def test_a_function_may_write_to_a_wide_element(function):
    source = GROUPS[:2].copy()
    assert_same(np.array(list(Dataset.from_tensor_slices(source).flat_map(function))), source.reshape(32, -1) + 1)
    assert_same(source, GROUPS[:2])


GROUPED = Dataset.from_tensor_slices(GROUPS)
ROWS = Dataset.from_tensor_slices(GROUPS.reshape(256, -1))
WIDE = {
    "shuffled": lambda: GROUPED.flat_map(lambda group: Dataset.from_tensor_slices(group).shuffle(16)),
    "an array for each": lambda: Dataset.range(16).interleave(lambda i: Dataset.from_tensor_slices(GROUPS[i]), 3),
    "lifted": lambda: GROUPED.interleave(Dataset.from_tensor_slices, 4, num_parallel_calls=2),
    "shards in parallel": lambda: Dataset.range(4).interleave(lambda i: ROWS.shard(4, i), 4, num_parallel_calls=2),
}


@pytest.mark.parametrize("case", WIDE)
def test_wide_elements_are_copied_once(case, monkeypatch):
    sizes, empty = [], memory.empty

    def counting(shape, dtype):
        array = empty(shape, dtype)
        sizes.append(array.nbytes)
        return array

    monkeypatch.setattr(memory, "empty", counting)
    rows = np.concatenate(list(WIDE[case]().batch(24)))
    assert GROUPS.nbytes <= sum(sizes) < 1.01 * GROUPS.nbytes
    assert_same(rows[rows[:, 0].argsort()], GROUPS.reshape(256, -1))
