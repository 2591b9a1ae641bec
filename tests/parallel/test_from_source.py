import numpy as np
import pytest

import gpupipe as gp
from tests.support import assert_resumes, assert_same, listed, outcomes

WORKERS = [{}, {"num_parallel_calls": 3}, {"num_parallel_calls": 2, "processes": True}]


class Squares:
    def __init__(self, length=20, bad=None):
        self.length, self.bad, self.fetched = length, bad, []

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        assert type(index) is int
        if index == self.bad:
            raise IndexError("no such file")
        self.fetched.append(index)
        return index, {"square": np.float32(index**2)}


@pytest.mark.parametrize("workers", WORKERS)
def test_elements_match_those_of_arrays(workers, device):
    ds = gp.Dataset.from_source(Squares(), **workers).to_device(device)
    arrays = gp.Dataset.from_tensor_slices((np.arange(20), {"square": np.arange(20, dtype=np.float32) ** 2}))
    assert len(ds) == 20 and ds.element_spec == arrays.element_spec
    for size in (20, 5):
        assert listed(ds.shuffle(size, seed=0).batch(8)) == listed(arrays.shuffle(size, seed=0).batch(8))


def test_only_what_is_delivered_is_fetched():
    source = Squares(10**9)
    ds = gp.Dataset.from_source(source).shuffle(10**9, seed=0).shard(4, 1).skip(1000).batch(4)
    assert ds.explain() and not source.fetched
    assert next(iter(ds))[0].tolist() == source.fetched


@pytest.mark.parametrize("workers", WORKERS[:2])
def test_resumes_anywhere(workers):
    seen = assert_resumes(lambda: gp.Dataset.from_source(Squares(11, bad=4), **workers).shuffle(11, seed=1).batch(2))
    assert seen.count("IndexError") == 1 and len(seen) == 6


def test_another_length_is_refused():
    source = Squares(5)
    ds = gp.Dataset.from_source(source)
    with pytest.raises(gp.CheckpointError):
        iter(gp.Dataset.from_source(Squares(6))).load_state_dict(iter(ds).state_dict())
    source.length = 6
    with pytest.raises(ValueError, match="call from_source again"):
        list(ds)


@pytest.mark.parametrize("workers", WORKERS)
def test_an_error_names_the_index(workers):
    with pytest.raises(IndexError, match="index 13 of the source"):
        list(gp.Dataset.from_source(Squares(bad=13), **workers).shuffle(20, seed=0).batch(4))


class Batched(Squares):
    def __getitems__(self, indices):
        self.fetched.append(indices)
        return [Squares(bad=self.bad)[index] for index in indices]


def test_getitems_is_used_and_a_bad_element_costs_no_other():
    source = Batched(6, bad=4)
    found = outcomes(gp.Dataset.from_source(source).batch(3))
    assert source.fetched[0] == [0, 1, 2]
    assert found[1] == "IndexError" and [found[0][0], found[2][0]] == [[0, 1, 2], [3, 5]]


def test_getitems_is_passed_over_where_it_would_give_other_elements():
    class Negated(Batched):
        def __getitem__(self, index):
            return -index

    class Collating(Squares):
        def __getitems__(self, indices):
            return np.array(indices), np.array(indices)

    assert listed(gp.Dataset.from_source(Negated(4)).batch(2)) == [[0, -1], [-2, -3]]
    assert listed(gp.Dataset.from_source(Collating(2)).batch(2)) == [([0, 1], {"square": [0, 1]})]


class Refilling(Batched):
    """Returns `wrap` of one of `count` arrays, which it fills with the index."""

    def __init__(self, wrap, count=1):
        super().__init__(12)
        self.wrap, self.arrays = wrap, np.zeros((count, 16), np.int64)

    def __getitem__(self, index):
        array = self.arrays[index % len(self.arrays)]
        array[:] = index
        return self.wrap(array, index)

    def __getitems__(self, indices):
        self.fetched += indices
        return [self[index] for index in indices]


def refilled(container, key):
    def wrap(array, index):
        container[key] = index
        return container

    return wrap


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda array, index: array,
        lambda array, index: (index, {"window": array[index : index + 4]}),
        lambda array, index: pytest.importorskip("torch").from_numpy(array),
        refilled({}, "index"),
        refilled([0], 0),
        lambda array, index, row=refilled([0], 0): [row(array, index)],  # noqa: B008
    ],
)
def test_getitems_of_a_source_that_refills_keeps_each_elements_values(wrap, count):
    expected = gp.Dataset.from_source(Refilling(wrap, count))
    found = listed(gp.Dataset.from_source(Refilling(wrap, count)).batch(6).unbatch())
    assert found == listed(expected) and len(set(map(str, found))) == 12


def test_getitems_is_kept_where_elements_only_adjoin_or_overlap_themselves():
    source = Refilling(lambda array, index: (array[:-1], array[1:], (), "text"), 12)
    assert [batch[1][-1, 0] for batch in gp.Dataset.from_source(source).batch(4)] == [3, 7, 11]
    assert source.fetched == list(range(12))


def test_empty_and_unsuitable_sources():
    assert list(gp.Dataset.from_source([], 2, processes=True)) == []
    with pytest.raises(TypeError, match="from_generator"):
        gp.Dataset.from_source(iter([1]))


def test_torch_datasets():
    torch = pytest.importorskip("torch")
    x = torch.arange(12.0).reshape(6, 2)
    subset = torch.utils.data.Subset(torch.utils.data.TensorDataset(x, torch.arange(6)), [4, 1])
    (batch,) = gp.Dataset.from_source(subset).batch(2)
    assert_same(batch, (x.numpy()[[4, 1]], np.array([4, 1])))
    with pytest.raises(gp.SpecError, match="return a tuple"):
        list(gp.Dataset.from_source([[x[0], 1]]))


def test_pillow_images():
    image = pytest.importorskip("PIL.Image").new("RGB", (3, 2), (1, 2, 3))
    ((pixels, label),) = gp.Dataset.from_source([(image, 7)])
    assert_same((pixels, label), (np.tile(np.uint8([1, 2, 3]), (2, 3, 1)), np.int64(7)))
    for pair in ([image, 7], [np.zeros(2), 7]):
        with pytest.raises(gp.SpecError, match="return a tuple"):
            list(gp.Dataset.from_source([pair]))


def test_hugging_face_rows():
    rows = pytest.importorskip("datasets").Dataset.from_dict({"ids": [[1], [], [2, 3]], "text": ["a", "é", "c"]})
    (batch,) = gp.Dataset.from_source(rows).padded_batch(3)
    assert_same(batch["ids"], np.array([[1, 0], [0, 0], [2, 3]]))
    assert batch["text"].tolist() == [b"a", "é".encode(), b"c"]
