"""The deliberate differences that docs/migrating.md lists, with what each library does."""

import itertools

import numpy as np
import pytest

import gpupipe as gp
from tests.differential.compare import FAILED, GPUPIPE, Leaf, built, described_spec, elements

ZERO = np.int64(0)
REFUSED = "refused"


def counting(t):
    counter = itertools.count()
    return t.range(3).map(lambda x: np.int64(next(counter)))


def leaking(t):
    shuffled = t.range(4).shuffle(4, 0)
    return t.Dataset.zip(shuffled.take(2), shuffled.skip(2)).map(lambda a, b: a * 0)


# Each has what gpupipe gives, then what tf.data gives.
DIFFERENCES = {
    "a function runs for each element": (counting, [0, 1, 2], [0, 0, 0]),
    "a list of arrays": (lambda t: t.range(1).map(lambda x: [x[None], x[None]]), REFUSED, [[[0], [0]]]),
    "take and skip of a reshuffled dataset": (leaking, REFUSED, [0, 0]),
    "shard after an unseeded shuffle": (lambda t: t.range(1).shuffle(1).shard(2, 0), REFUSED, [0]),
    "an error in a batch": (lambda t: t.failing(6, 3).batch(4), [FAILED, [0, 1, 2, 4], [5]], [FAILED, [4, 5]]),
    "an error in a window": (
        lambda t: t.failing(6, 1).window(3).flat_map(lambda window: window.batch(3)),
        [FAILED, [0, 2, 3], [4, 5]],
        [FAILED, [3, 4, 5]],
    ),
    "an error that is taken": (lambda t: t.failing(4, 0).take(2), [FAILED, 1], [FAILED, 1, 2]),
    "an error that is skipped": (lambda t: t.failing(4, 0).skip(2), [2, 3], [FAILED, 3]),
    "an error in another shard": (lambda t: t.failing(4, 0).shard(2, 1), [1, 3], [FAILED, 2]),
    "a state that changes dtype": (lambda t: t.range(2).scan(ZERO, lambda s, x: (x / 2, x)), [0, 1], REFUSED),
    "a state that changes structure": (lambda t: t.range(2).scan(ZERO, lambda s, x: ((x, x), x)), [0, 1], REFUSED),
    "ragged_batch over a second axis": (
        lambda t: t.range(1, 3).map(lambda n: t.fill([1, n], n)).ragged_batch(2),
        REFUSED,
        [[[[1]], [[2, 2]]]],
    ),
}


def outcome(case, library):
    def values(element):
        return element.values if isinstance(element, Leaf) else [part.values for part in element[1:]]

    try:
        found = elements(built(case, library))
    except (TypeError, ValueError):
        return REFUSED
    return REFUSED if found == [FAILED] else [each if each == FAILED else values(each) for each in found]


@pytest.mark.parametrize("name", DIFFERENCES)
def test_difference(name, oracle):
    case, ours, theirs = DIFFERENCES[name]
    assert (outcome(case, GPUPIPE), outcome(case, oracle)) == (ours, theirs)


def test_python_numbers_are_64_bits_wide(oracle):
    def dtypes(t):
        return [leaf.dtype for leaf in described_spec(t.slices(([1], [1.5])).element_spec)[1:]]

    assert (dtypes(GPUPIPE), dtypes(oracle)) == (["int64", "float64"], ["int32", "float32"])


def test_a_spec_that_is_found_by_running_has_no_sizes(oracle):
    def scanned(t, rows):
        return t.slices(np.zeros((rows, 3))).scan(ZERO, lambda state, row: (state, row))

    assert scanned(GPUPIPE, 2).element_spec.shape == (None,)
    assert built(lambda t: scanned(t, 0), oracle).element_spec.shape == (3,)
    with pytest.raises(gp.SpecError, match="no elements"):
        scanned(GPUPIPE, 0).element_spec  # noqa: B018


def test_sampling_with_a_seed_draws_anew_on_each_pass(oracle):
    def repeats(t):
        mixed = t.Dataset.sample_from_datasets([t.range(20), t.range(20, 40)], seed=1)
        return elements(mixed) == elements(mixed)

    assert (repeats(GPUPIPE), repeats(oracle)) == (False, True)


def test_source_arrays_are_not_copied(oracle):
    def first(t):
        array = np.zeros(1, np.int64)
        dataset = t.slices(array)
        array += 1
        return int(next(iter(dataset)))

    assert (first(GPUPIPE), first(oracle)) == (1, 0)
