"""A resident copy follows writes to its source, as the CPU does, at a cost in proportion to what a pass reads."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import gpupipe as gp
from gpupipe.devices.cuda import mirror
from tests.support import listed

slices = gp.Dataset.from_tensor_slices
ROWS, BLOCK_BYTES = 5000, 4096


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(mirror, "BLOCK_BYTES", BLOCK_BYTES)


@pytest.fixture
def checked(double, monkeypatch):
    """The blocks that are compared with their digests."""
    blocks, changed = [], mirror.Mirror._changed
    monkeypatch.setattr(mirror.Mirror, "_changed", lambda self, due: blocks.extend(due) or changed(self, due))
    return blocks


def numbers(dtype="i4"):
    return (np.arange(ROWS * 4).reshape(ROWS, 4) % 100).astype(dtype)


def assert_follows(build, source, write):
    on_cpu, on_gpu = (build(slices(source), device) for device in ("cpu", "cuda"))
    for _ in range(2):
        assert listed(on_gpu) == listed(on_cpu)
        write()
    assert listed(on_gpu) == listed(on_cpu)


def batched(rows, device):
    return rows.to_device(device, True).batch(700)


PIPELINES = {
    "in order": batched,
    "shuffled": lambda rows, device: rows.to_device(device, True).shuffle(ROWS, seed=0).batch(700).prefetch(),
    "moved last": lambda rows, device: rows.shuffle(ROWS, seed=0).batch(700).to_device(device, True),
    "sliding": lambda rows, device: rows.to_device(device, True).shuffle(50, seed=0).batch(700),
    "lifted": lambda rows, device: batched(rows, device).map(lambda x: x * 2 + 1),
    "unbatched": lambda rows, device: rows.to_device(device, True).unbatch().batch(7000),
    "back on the host": lambda rows, device: batched(rows, device).to_device("cpu"),
    "a few": lambda rows, device: rows.to_device(device, True).shuffle(ROWS, seed=0).take(5),
    "the end": lambda rows, device: batched(rows.skip(ROWS - 600), device),
    "a shard": lambda rows, device: batched(rows.shard(7, 3).shuffle(ROWS, seed=0), device),
}


@pytest.mark.parametrize("name", PIPELINES)
def test_each_pass_sees_earlier_writes(cuda, name):
    source = numbers()
    assert_follows(PIPELINES[name], source, lambda: np.add(source, 1, source))


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[::-1, ::3], lambda x: x.reshape(2, -1), lambda x: x[:, 3]])
@pytest.mark.parametrize("dtype", ["u1", ">f8", ml_dtypes.bfloat16])
def test_one_changed_value_is_seen_in_any_layout(cuda, dtype, view):
    source = numbers(dtype)
    assert_follows(batched, view(source), lambda: np.add(source[-1:, 3], 1, source[-1:, 3], casting="unsafe"))


def test_read_only_arrays_and_maps_can_change_too(cuda, tmp_path):
    writer = np.memmap(tmp_path / "rows", "i4", "w+", shape=(ROWS, 4))
    read_only = writer.view()
    read_only.flags.writeable = False
    for source in (read_only, np.memmap(tmp_path / "rows", "i4", "r", shape=(ROWS, 4))):
        assert_follows(batched, source, lambda: np.add(writer[77], 1, writer[77]))


def test_ragged_values_and_offsets(cuda):
    values, offsets = numbers().ravel(), np.arange(100, ROWS * 4 - 100, 5)

    def write():
        values[::1000] += 1
        offsets[1::2] += 1

    assert_follows(lambda rows, on: rows.to_device(on, True).padded_batch(700), gp.Ragged(values, offsets), write)


def test_images(cuda):
    pixels = numbers("u1").reshape(-1, 10, 10, 1)
    flip = gp.image.random_flip(seed=0)
    assert_follows(lambda rows, on: batched(rows, on).map(flip), pixels, lambda: np.add(pixels, 1, pixels))


@pytest.mark.parametrize("order", [lambda ds: ds.to_device("cuda").repeat(), lambda ds: ds.repeat().to_device("cuda")])
def test_an_endless_pass_sees_writes(cuda, monkeypatch, order):
    monkeypatch.setattr(cuda, "chunk_bytes", 1 << 14)
    source = numbers()
    batches = iter(order(slices(source).shuffle(ROWS, seed=0)).batch(ROWS // 5))
    next(batches)
    source[:] = -1
    assert all((batch == -1).all() for batch in itertools.islice(batches, 6, 12))


@pytest.mark.parametrize(
    "part", [lambda x: slices(x).shard(50, 1), lambda x: slices(x).take(100), lambda x: slices(x[:100])]
)
def test_each_repetition_of_part_of_a_source_sees_writes(cuda, monkeypatch, part):
    monkeypatch.setattr(cuda, "chunk_bytes", 1 << 11)
    source = numbers()
    batches = iter(part(source).repeat().to_device("cuda").batch(100))
    next(batches)
    source[:] = -1
    assert all((batch == -1).all() for batch in itertools.islice(batches, 3, 6))


def test_only_changed_blocks_are_copied_again(double, checked):
    source = numbers()
    dataset = slices(source).to_device("cuda").shuffle(ROWS, seed=0).batch(100)
    list(dataset)
    assert checked == []
    source[1000, 0] += 1
    double.reset_counts()
    list(dataset)
    assert sorted(checked) == list(range(-(-source.nbytes // BLOCK_BYTES)))
    assert double.counts["copied_bytes"] == BLOCK_BYTES


def test_a_pass_checks_only_the_blocks_that_it_reads(checked):
    dataset = slices(numbers()).to_device("cuda")
    list(dataset.batch(ROWS))
    list(dataset.skip(1000).take(100))
    assert checked == [3, 4]
    list(dataset.shuffle(ROWS, seed=0).take(3))
    assert 2 < len(checked) <= 5


def test_what_cannot_change_is_not_checked(double, checked, tmp_path):
    slices(numbers()).save(tmp_path / "saved")
    for source in (gp.Dataset.load(tmp_path / "saved"), slices(numbers()).map(np.copy).cache()):
        dataset = batched(source, "cuda")
        assert listed(dataset) == listed(dataset)
        double.reset_counts()
        list(dataset)
        assert checked == [] and double.counts["copies"] == 0
