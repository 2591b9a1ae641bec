import pytest

import gpupipe as gp
from tests.support import listed, outcomes

Dataset = gp.Dataset


@pytest.mark.parametrize("order", [("take", "skip"), ("skip", "take")])
def test_take_and_skip_of_a_reshuffling_dataset_are_refused(order):
    shuffled = Dataset.range(10).shuffle(10, seed=0)
    getattr(shuffled.map(lambda x: x), order[0])(8)
    with pytest.raises(ValueError, match="split"):
        getattr(shuffled, order[1])(8)


def reshuffled():
    return Dataset.range(1000).shuffle(1000, seed=0)


def kept(x):
    return x >= 0


def doubled(dataset):
    return dataset.flat_map(lambda x: Dataset.from_tensors(x).repeat(2))


SPLITS = {
    "a gap": (lambda ds: ds.take(800), lambda ds: ds.skip(900)),
    "a small part": (lambda ds: ds.take(3), lambda ds: ds.skip(3)),
    "the middle": (lambda ds: ds.skip(800).take(100), lambda ds: ds.skip(900)),
    "the rest, cut again": (lambda ds: ds.skip(800).take(5), lambda ds: ds.skip(800).skip(5)),
    "the front, cut again": (lambda ds: ds.take(900).take(800), lambda ds: ds.take(900).skip(800)),
    "one batched": (lambda ds: ds.batch(100).take(8), lambda ds: ds.map(abs).skip(800)),
    "both batched": (lambda ds: ds.batch(100).take(7), lambda ds: ds.batch(50).prefetch().skip(18)),
    "unknown length": (lambda ds: ds.filter(kept).take(800), lambda ds: ds.filter(kept).skip(900)),
    "expanded": (lambda ds: doubled(ds.take(900)).take(1000), lambda ds: doubled(ds.take(900)).skip(1200)),
    "zipped": (lambda ds: ds.enumerate().take(800), lambda ds: Dataset.zip(ds, ds).skip(900)),
    "repeated": (lambda ds: ds.take(200), lambda ds: ds.repeat().skip(200)),
}
NO_SPLITS = {
    "peek and resume": (lambda ds: ds.take(1), lambda ds: ds.skip(500)),
    "peek at batches and resume": (lambda ds: ds.batch(50).take(5), lambda ds: ds.batch(50).skip(6)),
    "calibrate and resume": (lambda ds: ds.take(64), lambda ds: ds.skip(500)),
    "peek at an unknown length": (lambda ds: ds.filter(kept).take(20), lambda ds: ds.filter(kept).skip(500)),
    "stop and resume": (lambda ds: ds.take(800), lambda ds: ds.skip(300).take(500)),
    "samples and batches": (lambda ds: ds.take(8), lambda ds: ds.batch(32).skip(8)),
    "one at a time": (lambda ds: ds.skip(3).take(1), lambda ds: ds.skip(4).take(1)),
    "an endless run in stages": (lambda ds: ds.repeat().skip(500).take(500), lambda ds: ds.repeat().skip(1000)),
    "inputs and outputs": (lambda ds: ds.take(800), lambda ds: doubled(ds).skip(900)),
    "two shards": (lambda ds: ds.shard(2, 0).take(400), lambda ds: ds.shard(2, 1).skip(400)),
    "held by split": (lambda ds: ds.map(abs).split([1.0])[0].take(800), lambda ds: ds.skip(800)),
}


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("case", SPLITS)
def test_every_split_by_position_is_refused(case, step):
    (first, second), dataset = SPLITS[case][::step], reshuffled()
    first(dataset)
    with pytest.raises(ValueError, match="split"):
        second(dataset)


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("case", NO_SPLITS)
def test_cuts_that_make_no_split_are_allowed(case, step):
    dataset = reshuffled()
    parts = [cut(dataset) for cut in NO_SPLITS[case][::step]]
    assert all(len(outcomes(part, 1)) == 1 for part in parts)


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


@pytest.mark.parametrize("store", [lambda ds, path: ds.cache(), Dataset.cache, Dataset.snapshot])
def test_take_and_skip_of_a_cached_shuffle_split_it(store, tmp_path):
    cached = store(Dataset.range(10).shuffle(10, seed=0), tmp_path / "store")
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
