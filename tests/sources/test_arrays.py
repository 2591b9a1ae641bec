import ml_dtypes
import numpy as np
import pytest

import gpupipe as gp
from tests.support import assert_resumes, assert_same, listed

Dataset = gp.Dataset
LARGE = np.arange(3000 * 400, dtype=np.int32).reshape(3000, 400)
LAYOUTS = {
    "contiguous": lambda array: array,
    "columns": lambda array: array[:, 1:-2],
    "reversed": lambda array: array[::-1],
    "strided": lambda array: array[::2, ::3],
    "fortran": np.asfortranarray,
    "big-endian": lambda array: array.astype(">i4"),
    "broadcast": lambda array: np.broadcast_to(array[0], array.shape),
    "empty rows": lambda array: array[:, :0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("rows", [20, 3000])
def test_any_layout_gives_the_same_values(layout, rows, device):
    array = LAYOUTS[layout](LARGE[:rows])
    source = Dataset.from_tensor_slices((array, np.arange(len(array)))).to_device(device)
    for dataset in (source, source.shuffle(len(array), seed=0)):
        for batch, ids in dataset.batch(700).as_numpy_iterator():
            assert_same(batch, array[ids].astype(np.int32))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float16, ml_dtypes.bfloat16, np.uint64, np.complex64])
def test_dtypes_are_kept(dtype, device):
    array = np.arange(6).reshape(3, 2).astype(dtype)
    dataset = Dataset.from_tensor_slices(array).to_device(device)
    assert dataset.element_spec == gp.TensorSpec((2,), dtype)
    assert_same(next(dataset.batch(3).as_numpy_iterator()), array)


def test_memory_maps_are_not_copied(tmp_path):
    np.save(tmp_path / "rows.npy", LARGE)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    dataset = Dataset.from_tensor_slices(mapped)
    assert np.shares_memory(dataset.node.tables[0].array, mapped)
    batch = next(iter(dataset.batch(2)))
    assert type(batch) is np.ndarray
    assert batch.flags.writeable


def test_dlpack_inputs():
    torch = pytest.importorskip("torch")
    tensors = torch.arange(3.0, requires_grad=True), torch.ones(3, dtype=torch.bfloat16)
    batch = next(iter(Dataset.from_tensor_slices(tensors).batch(3)))
    assert_same(batch, (np.arange(3, dtype=np.float32), np.ones(3, ml_dtypes.bfloat16)))


def test_python_values_follow_numpy():
    spec = Dataset.from_tensors((1, 1.0, True, "é", [[1, 2]])).element_spec
    assert [each.dtype for each in spec] == [np.int64, np.float64, bool, bytes, np.int64]
    assert listed(Dataset.from_tensor_slices([1, 2**63 + 1])) == [1, 2**63 + 1]
    assert listed(Dataset.from_list([1, 2.5])) == [1.0, 2.5]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Dataset.from_tensor_slices({"x": [1, 2], "y": [1]}), r"\['x'\] has 2, component \['y'\] has 1"),
        (lambda: Dataset.from_tensor_slices({"x": 1}), r"\['x'\].*from_tensors"),
        (lambda: Dataset.from_tensor_slices([[1], [2, 3]]), "Ragged"),
        (lambda: Dataset.from_tensor_slices([1, "a"]), "numbers or text"),
        (lambda: Dataset.from_list([1, (1, 2)]), "element 1"),
        (lambda: gp.Ragged([1, 2], [0, 3]), "2 values"),
        (lambda: gp.Ragged([1, 2], [0, 2, 1]), "decrease at row 1"),
        (lambda: Dataset.range(1).concatenate(Dataset.from_tensors(1.0)), "cast one"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(gp.SpecError, match=message):
        build()


def test_ranges_and_counters(device):
    assert assert_resumes(lambda: Dataset.range(5, -3, -3).to_device(device)) == [5, 2, -1]
    assert listed(Dataset.counter(10, -4).to_device(device).take(4)) == [10, 6, 2, -2]
    assert_same(next(iter(Dataset.range(2, output_type=np.float32).to_device(device).batch(2))), np.float32([0, 1]))
    assert Dataset.counter().cardinality() == gp.INFINITE_CARDINALITY
    with pytest.raises(ValueError, match="does not fit int8"):
        Dataset.range(300, output_type=np.int8)


def test_random_source(device):
    seeded = Dataset.random(seed=1).to_device(device).take(5)
    assert assert_resumes(lambda: seeded) == listed(seeded) != listed(Dataset.random(seed=2).take(5))
    anew = Dataset.random(seed=1, rerandomize_each_iteration=True).take(5)
    assert listed(anew) != listed(anew)


def test_repeating_nothing_ends():
    assert listed(Dataset.range(3).filter(lambda x: x > 5).repeat()) == []
