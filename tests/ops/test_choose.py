import numpy as np
import pytest

import gpupipe as gp
from tests.support import assert_resumes, listed, outcomes

Dataset = gp.Dataset


def constants(count):
    return [Dataset.from_tensors(index).repeat() for index in range(count)]


@pytest.mark.parametrize("weights", [[1, 0, 3], Dataset.from_tensors([0.25, 0, 0.75]).repeat()])
def test_weights_count_elements(weights):
    drawn = next(iter(Dataset.sample_from_datasets(constants(3), weights, seed=0).batch(20_000)))
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, [0.25, 0, 0.75], atol=0.01)
    assert 1 not in drawn


def test_each_pass_draws_anew():
    mixed = Dataset.sample_from_datasets(constants(2), seed=0).take(40)
    assert listed(mixed) != listed(mixed)


def test_every_element_comes_unless_told_to_stop(device):
    def build(**options):
        parts = [Dataset.range(3).to_device(device), Dataset.range(10, 30).to_device(device)]
        return Dataset.sample_from_datasets(parts, [1, 1e-12], **options)

    assert assert_resumes(build) == [0, 1, 2, *range(10, 30)]
    assert listed(build(stop_on_empty_dataset=True)) == [0, 1, 2]


def test_a_choice_out_of_range_is_an_error_in_its_place():
    assert outcomes(Dataset.choose_from_datasets(constants(2), Dataset.from_list([1, 2, 0]))) == [1, "SpecError", 0]


def test_bad_arguments():
    with pytest.raises(ValueError, match="must have 2 values"):
        Dataset.sample_from_datasets(constants(2), [1])
    with pytest.raises(gp.SpecError, match=r"int64.*float64"):
        Dataset.sample_from_datasets([Dataset.range(1), Dataset.from_tensors(1.0)])


@pytest.mark.parametrize("initial", [None, [0.9, 0.1]])
def test_rejection_resample_reaches_the_target(initial):
    source = Dataset.range(50_000).map(lambda x: x % 10 // 9)
    classes, values = next(iter(source.rejection_resample(lambda x: x, [0.5, 0.5], initial, seed=0).batch(50_000)))
    np.testing.assert_array_equal(classes, values)
    assert abs(classes.mean() - 0.5) < 0.03
    assert classes.sum() > 4900


def test_wide_rows_from_several_sources(device):
    rows = np.arange(2000 * 600, dtype=np.float32).reshape(2000, 600)
    halves = [Dataset.from_tensor_slices(rows[first::2]).to_device(device) for first in (0, 1)]
    merged = Dataset.choose_from_datasets(halves, Dataset.range(2).repeat()).map(lambda x: x + 1).batch(301)
    np.testing.assert_array_equal(np.concatenate(list(merged.as_numpy_iterator())), rows + 1)
