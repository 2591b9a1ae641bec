import pytest

import gpupipe as gp
from tests.support import listed


def shards(count):
    shuffled = gp.Dataset.range(20).shuffle(20, seed=0)
    return [shuffled.shard(count, index) for index in range(count)]


def test_shards_with_different_uses_are_refused_once_they_would_trade_elements():
    train, validation = shards(2)
    train = train.shuffle(4)
    assert sorted(listed(train) + listed(validation)) == list(range(20))
    with pytest.raises(ValueError, match="split"):
        listed(train)


@pytest.mark.parametrize("train", [lambda a, b: a.repeat(2), lambda a, b: a.concatenate(b)])
def test_repeated_or_joined_shards_are_no_training_set(train):
    validation, *rest = shards(3)
    listed(train(*rest))
    with pytest.raises(ValueError, match="split"):
        listed(validation)


def test_a_look_that_puts_one_shard_a_pass_ahead_is_refused():
    first, second = shards(2)
    listed(first.take(1)), listed(first)
    with pytest.raises(ValueError, match="shard before the shuffle"):
        listed(second)


def test_workers_may_run_the_same_steps_for_many_passes():
    workers = [shard.map(abs).batch(5).unbatch() for shard in shards(4)]
    for _ in range(3):
        assert sorted(x for worker in workers for x in listed(worker)) == list(range(20))


def test_workers_may_each_have_a_seed():
    workers = [shard.shuffle(4, seed=index) for index, shard in enumerate(shards(4))]
    for _ in range(3):
        assert sorted(x for worker in workers for x in listed(worker)) == list(range(20))
