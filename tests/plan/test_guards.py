import pytest

import gpupipe as gp
from tests.support import listed

Dataset = gp.Dataset


@pytest.mark.parametrize("order", [("take", "skip"), ("skip", "take")])
def test_take_and_skip_of_a_reshuffling_dataset_are_refused(order):
    shuffled = Dataset.range(10).shuffle(10, seed=0)
    getattr(shuffled.map(lambda x: x), order[0])(8)
    with pytest.raises(ValueError, match="split"):
        getattr(shuffled, order[1])(8)


def test_take_and_skip_of_one_fixed_order_split_it():
    fixed = Dataset.range(10).shuffle(10, reshuffle_each_iteration=False)
    assert sorted(listed(fixed.take(8)) + listed(fixed.skip(8))) == list(range(10))


def test_skip_then_take_is_one_pipeline():
    assert len(listed(Dataset.range(10).shuffle(10).skip(3).take(3))) == 3


def test_sharding_needs_a_seeded_order():
    with pytest.raises(ValueError, match="seed"):
        Dataset.range(10).shuffle(10).batch(2).shard(2, 0)
    shards = [listed(Dataset.range(10).shuffle(4, seed=0).shard(2, index)) for index in (0, 1)]
    assert sorted(shards[0] + shards[1]) == list(range(10))


def test_take_and_skip_of_a_cached_shuffle_split_it():
    cached = Dataset.range(10).shuffle(10).cache()
    assert sorted(listed(cached.take(8)) + listed(cached.skip(8))) == list(range(10))


@pytest.mark.parametrize("shard", [lambda ds, index: ds.shard(2, index), lambda ds, index: ds.shard_for_rank(index, 2)])
def test_shards_of_one_object_are_disjoint_in_every_pass(shard):
    shuffled = Dataset.range(20).shuffle(20, seed=0)
    first, second = ([listed(shard(shuffled, index)) for _ in range(2)] for index in (0, 1))
    assert first[0] != first[1]
    assert [sorted(a + b) for a, b in zip(first, second, strict=True)] == [list(range(20))] * 2


def test_shards_agree_on_an_unseeded_shuffle_that_a_function_builds():
    shards = [Dataset.range(1).flat_map(lambda _: Dataset.range(20).shuffle(20)).shard(2, index) for index in (0, 1)]
    assert sorted(listed(shards[0]) + listed(shards[1])) == list(range(20))


def test_draws_that_a_filter_sees_decide_positions_too():
    thinned = Dataset.range(200).random_map(lambda x, rng: (x, rng.random())).filter(lambda x, draw: draw < 0.5)
    with pytest.raises(ValueError, match="random_map a seed"):
        thinned.shard(2, 0)
    first, second = (part.map(lambda x, draw: x).repeat(3) for part in thinned.split([0.5, 0.5]))
    assert not set(first) & set(second)
