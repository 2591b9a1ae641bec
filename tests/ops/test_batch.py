import numpy as np
import pytest

import gpupipe as gp
from tests.properties.steps import opaque
from tests.support import assert_resumes, assert_same, listed, outcomes

Dataset = gp.Dataset
ROWS = [[1], [2, 3], [], [4, 5, 6], [7]]


def fail_on_three(x):
    if x == 3:
        raise KeyError("three")
    return x


def ragged_sources(device):
    yield Dataset.from_list(ROWS).to_device(device)
    yield Dataset.from_tensor_slices(gp.Ragged.from_rows(ROWS)).to_device(device)
    yield Dataset.range(5).map(lambda i: np.array(ROWS[i], np.int64)).to_device(device)


def test_batches_keep_structure_and_dtype(device):
    data = {"x": np.arange(10, dtype=np.float16).reshape(5, 2), "y": (np.arange(5, dtype=np.uint8), None)}
    batches = list(Dataset.from_tensor_slices(data).to_device(device).batch(3))
    assert_same(batches[1], {"x": data["x"][3:], "y": (data["y"][0][3:], None)})
    assert len(batches) == 2


def test_cardinality_and_spec():
    dataset = Dataset.from_tensor_slices(np.zeros((7, 2), np.int8))
    assert (len(dataset.batch(3)), len(dataset.batch(3, drop_remainder=True))) == (3, 2)
    assert dataset.batch(3).element_spec == gp.TensorSpec((None, 2), np.int8)
    assert dataset.batch(3, drop_remainder=True).element_spec == gp.TensorSpec((3, 2), np.int8)


@pytest.mark.parametrize("method", ["batch", "padded_batch", "ragged_batch", "rebatch"])
def test_a_size_of_zero_is_refused(method):
    with pytest.raises(ValueError, match="batch_size must be at least 1"):
        getattr(Dataset.from_list([[1]]), method)(0)


def test_ragged_rows_name_the_component_and_the_fix(device):
    dataset = Dataset.from_list([{"tokens": row} for row in [[1], [2, 3], [4], [5]]]).to_device(device).batch(2)
    iterator = iter(dataset)
    with pytest.raises(gp.SpecError, match=r"\['tokens'\].*\(1,\).*\(2,\).*padded_batch"):
        next(iterator)
    assert listed(iterator) == [{"tokens": [[4], [5]]}]


def test_an_error_is_raised_once_and_loses_nothing(device):
    seen = assert_resumes(lambda: Dataset.range(9).to_device(device).map(fail_on_three).batch(4))
    assert seen == ["KeyError", [0, 1, 2, 4], [5, 6, 7, 8]]


def test_every_batch_is_the_users_own():
    source = np.arange(600_000, dtype=np.float32).reshape(-1, 100)
    dataset = Dataset.from_tensor_slices(source).batch(500).prefetch()
    batches = list(dataset)
    for batch in dataset:
        batch[:] = -1
    np.testing.assert_array_equal(np.concatenate(batches), np.arange(600_000).reshape(-1, 100))
    assert source.min() == 0


def test_text_is_batched_as_bytes():
    assert listed(Dataset.from_tensor_slices(["a", "é", "c\0"]).batch(2)) == [[b"a", "é".encode()], [b"c\0"]]


def test_padding_to_the_longest(device):
    for source in ragged_sources(device):
        assert listed(source.padded_batch(2, padding_values=-1)) == [[[1, -1], [2, 3]], [[-1] * 3, [4, 5, 6]], [[7]]]


def test_padding_to_a_shape(device):
    for source in ragged_sources(device):
        assert outcomes(source.padded_batch(2, [2])) == [[[1, 0], [2, 3]], "SpecError", [[7, 0]]]


def test_padding_every_axis_and_component(device):
    elements = [(np.ones((1, 2), np.int32), "a", ["x"]), (np.ones((2, 1), np.int32), "b", ["y", "z"])]
    dataset = Dataset.from_list(elements).to_device(device).padded_batch(2, padding_values=(9, "", "-"))
    assert listed(dataset) == [([[[1, 1], [9, 9]], [[1, 9], [1, 9]]], [b"a", b"b"], [[b"x", b"-"], [b"y", b"z"]])]


def test_a_padding_value_that_does_not_fit_is_refused():
    with pytest.raises(gp.SpecError, match=r"-1 does not fit.*uint8"):
        list(Dataset.from_list([np.ones(1, np.uint8), np.ones(2, np.uint8)]).padded_batch(2, padding_values=-1))


def test_large_ragged_source_is_padded_as_a_loop_would(device):
    rng = np.random.default_rng(0)
    offsets = np.r_[0, np.cumsum(rng.integers(0, 1500, 700))]
    rows = gp.Ragged(rng.integers(1, 100, offsets[-1], np.int32), offsets)
    dataset = Dataset.from_tensor_slices((rows, np.arange(700))).to_device(device).shuffle(700, seed=0)
    for batch, ids in dataset.padded_batch(64, padding_values=(-7, 0)).as_numpy_iterator():
        width = max(len(rows[i]) for i in ids)
        assert_same(batch, np.stack([np.pad(rows[i], (0, width - len(rows[i])), constant_values=-7) for i in ids]))


def test_ragged_batch_and_back(device):
    for source in ragged_sources(device):
        batched = source.enumerate().ragged_batch(2)
        assert listed(batched) == [([0, 1], ROWS[:2]), ([2, 3], ROWS[2:4]), ([4], ROWS[4:])]
        assert all(isinstance(rows, gp.Ragged) for _, rows in batched)
        assert batched.element_spec[1] == gp.RaggedSpec((None, None), np.int64)
        assert listed(batched.unbatch()) == list(enumerate(ROWS))
    assert_resumes(lambda: next(ragged_sources(device)).ragged_batch(2).map(opaque(lambda x: x)).prefetch(2))


def test_unbatch_refuses_scalars_and_unequal_components():
    with pytest.raises(gp.SpecError, match="no first axis"):
        Dataset.range(3).unbatch()
    uneven = Dataset.from_list([([1], [2]), ([1, 2], [3]), ([5], [6])]).unbatch()
    assert outcomes(uneven) == [(1, 2), "SpecError", (5, 6)]


def test_rebatch_with_sizes_in_turn(device):
    seen = assert_resumes(lambda: Dataset.range(9).to_device(device).batch(4).rebatch([2, 1, 3]))
    assert seen == [[0, 1], [2], [3, 4, 5], [6, 7], [8]]


def test_buckets(device):
    def buckets(**options):
        return next(ragged_sources(device)).bucket_by_sequence_length(len, [2, 5], [2, 2, 2], **options)

    assert assert_resumes(buckets) == [[[1], [0]], [[2, 3, 0], [4, 5, 6]], [[7]]]
    padded = listed(buckets(pad_to_bucket_boundary=True, drop_remainder=True))
    assert padded == [[[1], [0]], [[2, 3, 0, 0], [4, 5, 6, 0]]]


def test_prefetch_to_device_delivers_batches_there(device):
    dataset = Dataset.range(7).batch(3).prefetch_to_device(device, 2)
    assert assert_resumes(lambda: dataset) == [[0, 1, 2], [3, 4, 5], [6]]
    assert {gp.array_module(batch) is np for batch in dataset} == {device == "cpu"}
