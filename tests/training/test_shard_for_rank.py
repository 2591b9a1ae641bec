import itertools
import json
import sys
import types

import numpy as np
import pytest

import gpupipe as gp
from tests.support import assert_resumes, listed, outcomes

REMAINDERS = ["drop", "pad", "uneven"]


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    monkeypatch.delenv("RANK", raising=False)
    monkeypatch.delenv("WORLD_SIZE", raising=False)


def impure(function):
    calls = []

    def wrapper(*arguments):
        calls.append(None)
        return function(*arguments)

    return wrapper


SOURCES = {
    "ids": lambda count: gp.Dataset.range(count),
    "unknown length": lambda count: gp.Dataset.range(2 * count).filter(lambda x: x < count),
    "one at a time": lambda count: gp.Dataset.range(count).map(impure(lambda x: x)).prefetch(2),
    "two parts": lambda count: gp.Dataset.range(count // 2).concatenate(gp.Dataset.range(count // 2, count)),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("count", "size"), [(10, 4), (2, 4), (1, 3), (0, 2), (12, 4), (5, 1), (700, 3)])
def test_each_remainder_deals_out_the_input(device, source, count, size):
    def share(rank, remainder):
        dataset = SOURCES[source](count).to_device(device).shard_for_rank(rank, size, remainder)
        elements = listed(dataset)
        assert dataset.cardinality() in (len(elements), gp.UNKNOWN_CARDINALITY)
        return elements

    for rank in range(size):
        assert share(rank, "uneven") == list(range(rank, count, size))
        assert share(rank, "drop") == list(range(rank, count - count % size, size))
        padded = share(rank, "pad")
        assert len(padded) == -(-count // size)
        assert [x for x, valid in padded if valid] == list(range(rank, count, size))


@pytest.mark.parametrize("count", [10, 3])
def test_padded_evaluation_counts_each_sample_once(device, count):
    data = {"x": np.arange(count) + 1, "name": [f"n{i}" for i in range(count)]}
    shards = [
        gp.Dataset.from_tensor_slices(data).to_device(device).shard_for_rank(rank, 4, "pad").batch(2)
        for rank in range(4)
    ]
    assert len({len(listed(shard)) for shard in shards}) == 1
    assert shards[0].element_spec[1] == gp.TensorSpec((None,), bool)
    total = sum(np.dot(batch["x"], valid) for shard in shards for batch, valid in listed(shard))
    assert total == count * (count + 1) // 2


def test_rank_comes_from_the_framework_then_the_environment(monkeypatch):
    def first_two():
        return listed(gp.Dataset.range(20).shard_for_rank().take(2))

    monkeypatch.delitem(sys.modules, "torch", raising=False)
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    assert first_two() == [0, 1]
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert first_two() == [2, 5]
    started = types.SimpleNamespace(is_initialized=lambda: True)
    jax = types.SimpleNamespace(distributed=started, process_index=lambda: 1, process_count=lambda: 5)
    monkeypatch.setitem(sys.modules, "jax", jax)
    assert first_two() == [1, 6]


def test_a_rank_that_cannot_be_right_is_refused(monkeypatch):
    data = gp.Dataset.range(8)
    with pytest.raises(ValueError, match="below world_size"):
        data.shard_for_rank(2, 2)
    with pytest.raises(ValueError, match="pass rank"):
        data.shard_for_rank(world_size=2)
    with pytest.raises(ValueError, match="remainder"):
        data.shard_for_rank(remainder="keep")
    with pytest.raises(ValueError, match="seed"):
        data.shuffle(8).shard_for_rank(0, 2)
    built_too_early = data.shard_for_rank()
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="RANK=''"):
        data.shard_for_rank()
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(ValueError, match="after the process group"):
        iter(built_too_early)


def test_unequal_steps_are_refused():
    def filtered(remainder="drop"):
        return gp.Dataset.range(12).shard_for_rank(0, 2, remainder).filter(lambda x: x > 2)

    for dataset in (filtered(), filtered("pad").batch(2), filtered().take(2), filtered().repeat(2)):
        with pytest.raises(ValueError, match=r"filter comes after shard_for_rank.*move it before"):
            iter(dataset)
    assert listed(filtered("uneven")) == [4, 6, 8, 10]
    assert listed(filtered().repeat().take(5)) == [4, 6, 8, 10, 4]
    endless = gp.Dataset.range(4).repeat().shard_for_rank(0, 2).filter(lambda x: x > 0)
    assert listed(endless.take(2)) == [2, 2]
    unknown = gp.Dataset.range(9).filter(lambda x: x > 0).shard_for_rank(1, 2)
    assert len(listed(unknown.shuffle(3).batch(3).repeat(2).prefetch())) == 4


def test_a_peek_on_one_rank_is_not_a_pass():
    ranks = [gp.Dataset.range(40).shuffle(40, seed=0).shard_for_rank(rank, 2).batch(4) for rank in range(2)]
    passes = []
    for _ in range(3):
        peeked = next(iter(ranks[0])).tolist()
        first, second = map(listed, ranks)
        assert first[0] == peeked
        assert sorted(np.ravel(first + second)) == list(range(40))
        passes.append(first)
    assert passes[0] != passes[1] != passes[2]


def test_a_pure_map_runs_only_on_this_ranks_share():
    lines = gp.Dataset.range(8).map(lambda x: x + 1).shard_for_rank(0, 2).explain().splitlines()
    assert lines[1].startswith("shard_for_rank: rank 0 of 2") and lines[2].startswith("map")


TAILS = {
    "nothing": lambda shard: shard,
    "batch": lambda shard: shard.batch(3).prefetch(),
    "impure": lambda shard: shard.map(impure(lambda *x: x[0] if len(x) == 1 else x)).batch(2).prefetch(3),
    "batches of batches": lambda shard: shard.batch(2, drop_remainder=True).prefetch().batch(2),
}


@pytest.mark.parametrize("remainder", REMAINDERS)
@pytest.mark.parametrize("tail", TAILS)
@pytest.mark.parametrize("source", SOURCES)
def test_resumes_on_the_same_rank(source, tail, remainder):
    assert_resumes(lambda: TAILS[tail](SOURCES[source](26).shuffle(7, seed=1).shard_for_rank(2, 3, remainder)))


def valid_samples(batches):
    return [x for values, flags in batches for x, valid in zip(values, flags, strict=True) if valid]


@pytest.mark.parametrize("tail", ["batch", "impure"])
@pytest.mark.parametrize("source", SOURCES)
def test_any_ranks_state_resumes_any_world_size(device, source, tail):
    def start(size, state):
        iterators = []
        for rank in range(size):
            data = SOURCES[source](47).shuffle(50, seed=3).to_device(device)
            iterators.append(iter(TAILS[tail](data.shard_for_rank(rank, size, "pad"))))
            if state is not None:
                iterators[-1].load_state_dict(json.loads(state))
        return iterators

    for plan in ([(2, 2), (3, 1), (1, 2), (4, 99)], [(4, 3), (5, 99)], [(3, 0), (2, 99), (3, 99)]):
        seen, state = [], None
        for size, steps in plan:
            iterators = start(size, state)
            taken = [listed(itertools.islice(iterator, steps)) for iterator in iterators]
            assert len(set(map(len, taken))) == 1
            seen += valid_samples(itertools.chain(*taken))
            state = json.dumps(iterators[-1].state_dict())
        assert sorted(seen) == list(range(47))


def test_the_state_stays_small_and_far_positions_are_not_replayed():
    def build(rank, size):
        data = gp.Dataset.range(10**12).shuffle(10**12, seed=0).shard_for_rank(rank, size)
        return iter(data.batch(1000).prefetch())

    iterator = build(0, 10**8)
    for _ in range(3):
        next(iterator)
    state = iterator.state_dict()
    assert len(json.dumps(state)) < 1500
    resumed = build(0, 1)
    resumed.load_state_dict(state)
    assert next(resumed)[0] == next(iterator)[0]


def test_a_state_that_is_one_ranks_own_is_refused_by_others():
    def build(rank, size=2):
        return gp.Dataset.range(30).shard_for_rank(rank, size).shuffle(4, seed=0).batch(2)

    assert_resumes(lambda: build(1))
    iterator = iter(build(0))
    next(iterator)
    for other in (build(1), build(0, 3)):
        with pytest.raises(gp.CheckpointError, match="rank 0 of 2"):
            iter(other).load_state_dict(iterator.state_dict())


@pytest.mark.parametrize("remainder", REMAINDERS)
def test_an_error_loses_nothing_and_makes_the_state_the_ranks_own(remainder):
    def fail(x):
        if x == 6:
            raise KeyError(x)
        return x

    def build(rank=0):
        return gp.Dataset.range(21).map(fail).shard_for_rank(rank, 2, remainder).batch(2).prefetch(2)

    assert assert_resumes(build)[1] == "KeyError"
    iterator = iter(build())
    outcomes(iterator, 2)
    with pytest.raises(gp.CheckpointError, match="failed"):
        iter(build(1)).load_state_dict(iterator.state_dict())


def noise(x, random):
    return x + random.random(np.shape(x))


def image_batches():
    return gp.Dataset.from_tensor_slices(np.arange(26 * 9, dtype=np.uint8).reshape(26, 3, 3, 1))


DRAWING = {
    "each element": lambda: gp.Dataset.range(26).shard_for_rank(1, 2).random_map(noise).batch(3).prefetch(2),
    "each batch": lambda: gp.Dataset.range(26).shard_for_rank(1, 2).batch(3).random_map(noise, 0).prefetch(2),
    "both sides": lambda: gp.Dataset.range(26).random_map(noise, 0).shard_for_rank(1, 2).random_map(noise, 0),
    "images": lambda: image_batches().shard_for_rank(1, 2).batch(3).map(gp.image.random_crop(2)).prefetch(),
    "batched first": lambda: image_batches().batch(3).shard_for_rank(0, 2, "uneven").map(gp.image.random_crop(2)),
    "sharded twice": lambda: gp.Dataset.range(52).shard(2, 1).shard_for_rank(1, 2).random_map(noise).batch(2),
}


@pytest.mark.parametrize("case", DRAWING)
def test_random_draws_go_on_from_where_they_were(case):
    assert_resumes(DRAWING[case])


def test_a_samples_draws_do_not_depend_on_the_ranks(device):
    def start(rank, size):
        shard = gp.Dataset.range(24).shard_for_rank(rank, size)
        return iter(shard.random_map(noise, seed=0).batch(2).to_device(device).prefetch())

    alone = np.ravel(listed(start(0, 1))).tolist()
    iterator = start(1, 2)
    assert np.ravel(listed(itertools.islice(iterator, 3))).tolist() == alone[1:12:2]
    for rank in range(3):
        resumed = start(rank, 3)
        resumed.load_state_dict(iterator.state_dict())
        assert np.ravel(listed(resumed)).tolist() == alone[12 + rank :: 3]


def test_windows_that_are_buffered_are_part_of_the_state():
    def build():
        windows = gp.Dataset.range(20).map(impure(lambda x: x)).shard_for_rank(0, 2).window(3, shift=2)
        return windows.shuffle(2, seed=0).prefetch(2).flat_map(lambda window: window.batch(3)).repeat().take(7)

    assert_resumes(build)
