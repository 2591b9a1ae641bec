import io

import numpy as np
import pytest
import tqdm.auto

import gpupipe as gp
from tests.support import assert_resumes, listed, outcomes

D = gp.Dataset


@pytest.fixture
def bars(monkeypatch):
    made = []

    class Bar(tqdm.std.tqdm):
        def __init__(self, **options):
            super().__init__(file=io.StringIO(), **options)
            made.append(self)

    monkeypatch.setattr(tqdm.auto, "tqdm", Bar)
    return made


def test_a_bar_for_each_pass(capsys, device):
    dataset = D.range(10).to_device(device).batch(4).progress("train", unit="batch")
    assert len(dataset) == 3
    assert listed(dataset) == listed(dataset) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    finished = [line.rpartition("\r")[2] for line in capsys.readouterr().err.split("\n")[:-1]]
    assert len(finished) == 2 and all(line.startswith("train: 100%") and "3/3" in line for line in finished)


def test_it_does_not_count_what_is_only_read_ahead(bars):
    for count, _ in enumerate(D.range(20_000).progress(), 1):
        assert count <= bars[0].n <= count + count // 64
    assert bars[0].n == bars[0].total == 20_000 and bars[0].disable


def test_it_is_exact_in_a_slow_loop(bars, clock):
    for count, _ in enumerate(D.range(500).prefetch().progress(), 1):
        assert bars[0].n == count
        clock.work(0.2)


def test_it_closes_with_the_iterator(bars):
    with iter(D.counter().progress()) as iterator:
        assert outcomes(iterator, 3) == [0, 1, 2]
    assert (bars[0].n, bars[0].total, bars[0].disable) == (3, None, True)


def test_a_failed_element_is_not_counted(bars):
    assert outcomes(D.range(3).map(lambda x: {0: 5, 2: 6}[int(x)]).progress()) == [5, "KeyError", 6]
    assert bars[0].n == 2


def test_looking_shows_no_bar(bars):
    dataset = D.range(3).progress().map(lambda x: (print(end=""), x)[1])
    assert dataset.element_spec == gp.TensorSpec((), np.int64) and dataset.profile().elements == 3
    assert bars == []


IMAGES = D.from_tensor_slices(np.arange(9 * 4 * 4 * 3).astype(np.uint8).reshape(9, 4, 4, 3))
CHAINS = {
    "reordered": (D.range(9), lambda ds: ds.map(lambda x: x * 2), lambda ds: ds.shuffle(9, 0), D.prefetch),
    "repeated": (D.range(4), lambda ds: ds.repeat(3), lambda ds: ds.skip(2), lambda ds: ds.batch(3)),
    "sharded": (D.range(19), lambda ds: ds.shard_for_rank(0, 2), lambda ds: ds.batch(2), D.prefetch),
    "fused": (
        IMAGES,
        lambda ds: ds.map(gp.image.center_crop(3)),
        lambda ds: ds.shuffle(9, 0),
        lambda ds: ds.map(gp.image.random_flip(seed=1)),
    ),
}


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("chain", CHAINS)
def test_a_state_fits_with_or_without_it(bars, chain, place):
    source, *steps = CHAINS[chain]

    def build(bar=False):
        dataset = source
        for step in [*steps[:place], D.progress, *steps[place:]] if bar else steps:
            dataset = step(dataset)
        return dataset

    assert assert_resumes(build, lambda: build(bar=True)) == assert_resumes(lambda: build(bar=True), build)
