import json
import subprocess
import sys
from collections import Counter

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.permutation import Permutation
from tests.properties.steps import opaque
from tests.support import assert_resumes, listed

Dataset = gp.Dataset


def order(dataset):
    return np.concatenate(list(dataset.batch(1 << 16).as_numpy_iterator()))


@pytest.mark.parametrize("size", [1, 2, 3, 4095, 4096, 65_537, 262_145])
def test_a_full_shuffle_is_a_permutation(size, device):
    shuffled = order(Dataset.range(size).to_device(device).shuffle(size, seed=1))
    np.testing.assert_array_equal(np.sort(shuffled), np.arange(size))
    np.testing.assert_array_equal(shuffled, order(Dataset.range(size).shuffle(size, seed=1)))


@pytest.mark.parametrize("source", [Dataset.range(4), Dataset.range(4).filter(lambda x: x >= 0)])
def test_small_shuffles_are_uniform(source):
    counts = Counter(map(tuple, order(source.shuffle(5, seed=0).repeat(1200)).reshape(-1, 4)))
    assert len(counts) == 24
    assert sum((count - 50) ** 2 / 50 for count in counts.values()) < 50  # chi-squared, 23 degrees of freedom


def test_the_bijection_mixes_neighbours():
    ends = np.array([Permutation(key, 5000).at(np.array([0, 1])) for key in range(6400)]) * 8 // 5000
    counts = np.bincount(ends[:, 0] * 8 + ends[:, 1], minlength=64)
    assert ((counts - 100) ** 2 / 100).sum() < 110  # chi-squared, 63 degrees of freedom


@pytest.mark.parametrize("buffer", [1, 2, 100, 1000])
def test_a_sliding_buffer_loses_nothing_and_looks_as_far_as_its_size(buffer):
    shuffled = order(Dataset.range(30_000).shuffle(buffer, seed=0))
    np.testing.assert_array_equal(np.sort(shuffled), np.arange(30_000))
    assert (shuffled - np.arange(30_000)).max() == buffer - 1


def test_a_long_sliding_shuffle_is_the_same_on_demand():
    pure, on_demand = Dataset.range(20_000), Dataset.range(20_000).map(opaque(lambda x: x))
    assert listed(pure.shuffle(300, seed=0).batch(99)) == listed(on_demand.shuffle(300, seed=0).batch(99))


def test_a_buffer_of_large_rows_keeps_their_values():
    source = Dataset.range(300).map(opaque(lambda i: np.full(50_000, i)))
    seen = [(int(row[0]), int(row[-1])) for row in source.shuffle(100, seed=0)]
    assert sorted(seen) == [(i, i) for i in range(300)]


@pytest.mark.parametrize("buffer", [5, 20])
def test_passes_differ_and_a_new_process_repeats_them(buffer):
    dataset = Dataset.range(20).shuffle(buffer, seed=0)
    first, second = (order(dataset).tolist() for _ in range(2))
    assert first != second != listed(Dataset.range(20).shuffle(buffer, seed=1))
    program = f"import gpupipe as gp; d = gp.Dataset.range(20).shuffle({buffer}, 0); print([*map(int, [*d, *d])])"
    assert json.loads(subprocess.check_output([sys.executable, "-c", program])) == first + second


def test_looking_claims_no_pass():
    looked_at = Dataset.range(20).shuffle(20, seed=0).map(opaque(lambda x: x))
    assert looked_at.element_spec == gp.TensorSpec((), np.int64)
    assert "shuffle" in looked_at.explain()
    iter(looked_at)
    assert listed(looked_at) == listed(Dataset.range(20).shuffle(20, seed=0))


def test_no_reshuffle_gives_one_order():
    fixed = Dataset.range(20).shuffle(20, reshuffle_each_iteration=False)
    assert listed(fixed) * 2 == listed(fixed.repeat(2)) != list(range(20)) * 2


def test_zip_of_one_shuffle_stays_paired(device):
    shuffled = Dataset.range(50).to_device(device).shuffle(50)
    assert all(b == 2 * a for a, b in listed(Dataset.zip(shuffled, shuffled.map(lambda x: 2 * x).prefetch())))


def test_branches_shuffled_with_one_seed_stay_paired():
    pairs = Dataset.zip(Dataset.range(50).shuffle(50, seed=3), Dataset.range(100, 150).shuffle(50, seed=3))
    assert all(b == a + 100 for a, b in pairs)


@pytest.mark.parametrize(
    "twice",
    [lambda s: s.repeat(2), lambda s: s.concatenate(s), lambda s: Dataset.range(2).flat_map(lambda _: s)],
)
def test_each_run_of_one_shuffle_has_its_own_order(twice):
    both = assert_resumes(lambda: twice(Dataset.range(12).shuffle(12)))
    assert both[:12] != both[12:]
    assert sorted(both[:12]) == sorted(both[12:]) == list(range(12))


def test_a_shuffle_built_inside_flat_map_is_restored():
    assert len(assert_resumes(lambda: Dataset.range(2).flat_map(lambda _: Dataset.range(9).shuffle(4)))) == 18


def test_shards_with_one_seed_draw_independently():
    first, second = (order(Dataset.range(100).shard(2, rank).shuffle(50, seed=0)) // 2 for rank in (0, 1))
    assert first.tolist() != second.tolist()


def test_state_stays_small_at_any_position():
    def build():
        return Dataset.range(10**10).map(lambda x: x + 1).shuffle(10**10, seed=0).skip(10**8).batch(4).prefetch()

    iterator = iter(build())
    for _ in range(1000):
        next(iterator)
    state = iterator.state_dict()
    assert len(json.dumps(state)) < 2000
    restored = iter(build())
    restored.load_state_dict(state)
    assert next(restored).tolist() == next(iterator).tolist()


@pytest.mark.parametrize("width", [1, 700])
@pytest.mark.parametrize("buffer", [50, 3000])
def test_a_shuffle_of_several_sources(width, buffer, device):
    rows = np.arange(3000 * width, dtype=np.int32).reshape(3000, width)
    arrays = rows[:900], rows[900:1000].astype(">i4"), rows[:999:-1]
    first, second, third = (Dataset.from_tensor_slices(array).to_device(device) for array in arrays)
    ids = Dataset.from_tensor_slices(np.r_[0:1000, 2999:999:-1])
    joined = Dataset.zip(first.concatenate(second).concatenate(third), ids).shuffle(buffer, seed=0)
    for batch, at in joined.batch(7).take(40).concatenate(joined.batch(1000)).as_numpy_iterator():
        np.testing.assert_array_equal(batch, rows[at])


def test_a_full_shuffle_of_concatenated_sources_loads_only_what_is_read():
    huge = [Dataset.from_tensor_slices(np.broadcast_to(np.float32(n), (10**9, 1000))) for n in (1, 2)]
    batch = next(iter(huge[0].concatenate(huge[1]).shuffle(2 * 10**9, seed=0).batch(64)))
    assert set(batch.ravel()) == {1, 2}
