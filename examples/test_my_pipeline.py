"""Tests for a pipeline of your own, with no GPU, launcher or framework: pytest examples/test_my_pipeline.py"""

import itertools

import numpy as np
import pytest

import gpupipe as gp

COUNT = 50


def my_pipeline(images, labels, rank=0, world_size=1):
    """The code under test. Taking the rank as an argument lets one process stand in for a whole job."""
    return (
        gp.Dataset.from_tensor_slices({"image": images, "label": labels})
        .shuffle(len(images), seed=0)
        .shard_for_rank(rank, world_size)
        .batch(5)
        .map(gp.image.random_crop(8, padding=2, seed=1), on="image")
        .map(gp.image.normalize([128.0] * 3, [128.0] * 3), on="image")
        .prefetch()
    )


@pytest.fixture
def data():
    """Each label is its image's index, so a test can tell which samples it was given."""
    return np.random.default_rng(0).integers(0, 256, (COUNT, 8, 8, 3), np.uint8), np.arange(COUNT)


def labels_of(batches):
    return [label for batch in batches for label in batch["label"].tolist()]


def test_batches_are_what_the_model_expects(data):
    dataset = my_pipeline(*data)
    assert dataset.element_spec["image"] == gp.TensorSpec((None, 8, 8, 3), np.float32)
    assert all(np.abs(batch["image"]).max() <= 1 for batch in dataset)


def test_every_epoch_has_every_sample_in_a_new_order(data):
    dataset = my_pipeline(*data)
    first, second = labels_of(dataset), labels_of(dataset)
    assert sorted(first) == sorted(second) == list(range(COUNT))
    assert first != second


def test_ranks_share_nothing_and_take_equal_steps(data):
    shares = [labels_of(my_pipeline(*data, rank, 4)) for rank in range(4)]
    assert [len(share) for share in shares] == [COUNT // 4] * 4
    assert len(set(itertools.chain(*shares))) == 4 * (COUNT // 4)


@pytest.mark.parametrize("steps", [0, 3, 9])
def test_a_restored_run_gets_the_same_batches(data, steps):
    iterator = iter(my_pipeline(*data))
    for _ in range(steps):
        next(iterator)
    restored = iter(my_pipeline(*data))
    restored.load_state_dict(iterator.state_dict())
    for found, expected in zip(restored, iterator, strict=True):
        np.testing.assert_equal(found, expected)
