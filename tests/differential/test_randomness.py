"""The libraries draw different numbers, so these compare everything but the draws themselves."""

import numpy as np
import pytest

from tests.differential.compare import GPUPIPE, assert_agree, built, grid, is_refused


def sampled(t, sizes=(3, 6, 0), **options):
    return t.Dataset.sample_from_datasets([t.range(10 * i, 10 * i + n) for i, n in enumerate(sizes)], seed=1, **options)


def classes(t):
    """Class 0 is 70% of these."""
    return t.range(4000).map(lambda x: t.cast(x % 10 >= 7, "int32"))


SAME_ELEMENTS = {
    **grid("shuffle", lambda t, count, size: t.range(count).shuffle(size, 1), count=[0, 1, 20], size=[2, 20, 99, -2]),
    "shuffle of an unknown count": lambda t: t.unknown(20).shuffle(-2),
    "shuffle of a nest": lambda t: t.slices((np.arange(3), {"a": ["x", "y", "z"]})).shuffle(3).repeat(2),
    "shuffle of varying lengths": lambda t: t.sequences(1, 0, 3, 2).shuffle(2),
    "sample": sampled,
    "sample of one": lambda t: sampled(t, [4]),
    **grid(
        "sample",
        lambda t, weights: sampled(t, weights=weights),
        weights=[[0.2, 0.3, 0.5], [2.0, 7.0, 1.0], [0.0, 1.0, 0.0]],
    ),
    "sample with a dataset of weights": lambda t: sampled(t, weights=t.Dataset.from_tensors([0.5, 0.3, 0.2]).repeat()),
    "sample until the weights end": lambda t: sampled(t, weights=t.slices([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0]])),
    "sample that stops at an empty dataset": lambda t: sampled(t, (0, 0), stop_on_empty_dataset=True),
}
REFUSED = {
    "sample of none": lambda t: sampled(t, []),
    "sample with too few weights": lambda t: sampled(t, weights=[0.5, 0.5]),
    "sample of other dtypes": lambda t: t.Dataset.sample_from_datasets([t.range(2), t.slices(["a"])]),
}


@pytest.fixture(params=["gpupipe", "tf.data"])
def t(request, oracle):
    """Each library in turn, for a property that both must have."""
    return GPUPIPE if request.param == "gpupipe" else oracle


def values(dataset):
    return np.concatenate(list(dataset.batch(10_000).as_numpy_iterator())).tolist()


@pytest.mark.parametrize("name", SAME_ELEMENTS)
def test_same_elements(name, oracle):
    assert_agree(SAME_ELEMENTS[name], oracle, ordered=False)


@pytest.mark.parametrize("name", REFUSED)
def test_both_refuse(name, oracle):
    assert is_refused(REFUSED[name], oracle) and is_refused(REFUSED[name], GPUPIPE)


def test_a_shuffle_buffer_bounds_how_early_an_element_comes(t):
    order = values(t.range(2000).shuffle(10, seed=1))
    assert max(value - position for position, value in enumerate(order)) == 9


@pytest.mark.parametrize("reshuffle", [True, False, None])
def test_reshuffling(t, reshuffle):
    order = values(t.range(50).shuffle(50, 1, reshuffle).repeat(2))
    assert sorted(order[:50]) == sorted(order[50:]) == list(range(50))
    assert (order[:50] == order[50:]) == (reshuffle is False)


def test_two_shuffles_with_one_seed_stay_aligned(t):
    pairs = t.Dataset.zip(t.range(30).shuffle(30, 4), t.range(30).shuffle(30, 4))
    assert all(a == b for a, b in pairs.as_numpy_iterator())


@pytest.mark.parametrize("rerandomize", [True, False, None])
def test_random(t, rerandomize):
    dataset = t.Dataset.random(3, rerandomize)
    assert (dataset.cardinality(), dataset.element_spec) == (-1, t.TensorSpec((), "int64"))
    drawn = values(dataset.take(500).repeat(2))
    assert 0 <= min(drawn) < 2**31 < max(drawn) < 2**32
    assert (drawn[:500] != drawn[500:]) == bool(rerandomize)


def test_sampling_follows_the_weights_and_keeps_each_order(t):
    mixed = np.array(
        values(
            t.Dataset.sample_from_datasets([t.Dataset.counter(), t.Dataset.counter(-1, -1)], [3.0, 1.0], 1).take(4000)
        )
    )
    assert np.mean(mixed >= 0) == pytest.approx(0.75, abs=0.03)
    assert mixed[mixed >= 0].tolist() == list(range(np.sum(mixed >= 0)))


def test_sampling_can_stop_at_the_first_dataset_to_end(t):
    mixed = values(t.Dataset.sample_from_datasets([t.range(5), t.range(100, 999)], seed=1, stop_on_empty_dataset=True))
    assert [value for value in mixed if value < 100] == [0, 1, 2, 3, 4] and len(mixed) < 50


@pytest.mark.parametrize("initial", [None, [0.7, 0.3]])
def test_rejection_resample(t, initial):
    dataset = built(lambda t: classes(t).rejection_resample(lambda x: x, [0.4, 0.6], initial, seed=1), t)
    assert dataset.element_spec == (t.TensorSpec((), "int32"),) * 2
    assert dataset.cardinality() == -2
    labels, elements = next(dataset.batch(1500).as_numpy_iterator())
    assert (labels == elements).all() and len(labels) == 1500
    assert labels.mean() == pytest.approx(0.6, abs=0.05)
