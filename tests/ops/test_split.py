import pytest

import gpupipe as gp
from tests.support import assert_resumes, listed

Dataset = gp.Dataset


def test_parts_have_exact_sizes_and_share_nothing(device):
    parts = Dataset.range(1001).to_device(device).split([0.7, 0.2, 0.1], seed=0)
    found = [[x for batch in listed(part.batch(500)) for x in batch] for part in parts]
    assert list(map(len, found)) == list(map(len, parts)) == [701, 200, 100]
    assert sorted(x for part in found for x in part) == list(range(1001))
    assert found[2] != listed(Dataset.range(1001).split([0.7, 0.2, 0.1], seed=1)[2])


@pytest.mark.parametrize(
    "source",
    [
        lambda: Dataset.range(200).shuffle(200),
        lambda: Dataset.range(200).shuffle(30).map(lambda x: x + 0),
        lambda: Dataset.range(200).filter(lambda x: x >= 0),
    ],
)
def test_membership_is_the_same_on_every_pass_and_in_every_build(source):
    train, held_out = source().split([0.8, 0.2], seed=5)
    members = set(listed(held_out))
    assert 20 < len(members) < 60
    assert set(listed(held_out.repeat(2))) == members == set(listed(source().split([0.8, 0.2], seed=5)[1]))
    assert set(listed(train.repeat(2))) == set(range(200)) - members


def test_a_shuffle_just_before_goes_on_shuffling():
    train, _ = Dataset.range(50).shuffle(50, seed=0).split([0.8, 0.2])
    assert listed(train) != listed(train)


def test_resumes():
    assert len(assert_resumes(lambda: Dataset.range(30).shuffle(4).batch(2).split([0.6, 0.4])[0])) == 9


def test_fractions_must_add_up():
    with pytest.raises(ValueError, match="add up to 1"):
        Dataset.range(5).split([0.5, 0.4])
