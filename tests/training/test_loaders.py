import copy
import io
import itertools
import json
import pickle
import sys
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import gpupipe as gp
from tests.support import outcomes


@pytest.fixture(params=["torch", "jax"])
def load(request):
    pytest.importorskip(request.param)
    return lambda dataset: getattr(dataset, f"as_{request.param}")()


def shuffled(count=12, seed=0):
    return gp.Dataset.range(count).shuffle(count, seed=seed).batch(4)


def of_unknown_length():
    return gp.Dataset.range(13).filter(lambda x: x > 0).shuffle(20, seed=0).batch(4)


def values(batches):
    return [batch.tolist() for batch in batches]


def test_nests_text_and_scalars(load, device):
    data = {"x": np.arange(12, dtype=np.float32).reshape(6, 2), "pair": (np.arange(6), list("abcdé!"))}
    source = gp.Dataset.from_tensor_slices(data).to_device(device)
    batch, element = next(iter(load(source.batch(5)))), next(iter(load(source.skip(4))))
    for array in (batch["x"], batch["pair"][0], element["x"], element["pair"][0]):
        assert type(array).__module__.startswith(("torch", "jax"))
    assert batch["x"].tolist() == data["x"][:5].tolist() and str(batch["x"].dtype).endswith("float32")
    assert batch["pair"][1].tolist() == [b"a", b"b", b"c", b"d", "é".encode()]
    assert (element["pair"][0].shape, element["pair"][0].item(), element["pair"][1]) == ((), 4, "é".encode())


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "uint32", "float16", "complex64", ml_dtypes.bfloat16])
def test_dtypes_are_kept(load, device, dtype):
    array = (np.arange(12) % 5).astype(dtype).reshape(6, 2)
    batches = list(load(gp.Dataset.from_tensor_slices(array).to_device(device).batch(3)))
    assert str(batches[0].dtype).endswith(np.dtype(dtype).name)
    assert values(batches) == array.reshape(2, 3, 2).tolist()


def test_ragged_rows_and_batches(load, device):
    rows = [[1, 2], [], [3, 4, 5], [6]]
    source = gp.Dataset.from_tensor_slices(gp.Ragged.from_rows(rows)).to_device(device)
    assert values(load(source)) == rows
    assert values(load(source.padded_batch(2))) == [[[1, 2], [0, 0]], [[3, 4, 5], [6, 0, 0]]]
    first, second = load(source.ragged_batch(2))
    assert (first.values.tolist(), first.offsets.tolist()) == ([1, 2], [0, 2, 2])
    assert values(second) == [[3, 4, 5, 6], [0, 3, 4]]


def test_many_small_batches_all_arrive_intact(load, device):
    array = np.arange(6006, dtype=np.int32).reshape(-1, 2)
    batches = list(load(gp.Dataset.from_tensor_slices(array).to_device(device).batch(3).prefetch()))
    assert values(batches) == array.reshape(-1, 3, 2).tolist()


def test_a_dtype_that_the_framework_lacks_is_named(load):
    dataset = gp.Dataset.from_tensor_slices({"when": np.arange(2).astype("datetime64[s]")})
    with pytest.raises(gp.SpecError, match=r"\['when'\] is datetime64.*cast it"):
        next(iter(load(dataset)))


@pytest.mark.parametrize("build", [shuffled, of_unknown_length])
def test_the_epoch_advances_with_the_last_batch(load, build):
    loader = load(build())
    seen = [[loader.epoch for _ in loader] for _ in range(2)]
    assert seen == [[0, 0, 1], [1, 1, 2]]


def test_length(load):
    assert len(load(shuffled(13))) == 4
    with pytest.raises(TypeError, match="infinite"):
        len(load(shuffled().repeat()))


def test_epochs_are_the_datasets_passes(load):
    reference, dataset = shuffled(), shuffled()
    loader = load(dataset)
    for batches in (loader, loader, load(dataset), loader):
        assert values(batches) == values(reference)


def test_set_epoch_picks_the_pass(load):
    reference = shuffled()
    passes = [values(reference) for _ in range(4)]
    loader = load(shuffled())
    loader.set_epoch(2)
    assert (loader.epoch, values(loader), values(loader), loader.epoch) == (2, passes[2], passes[3], 4)
    for _ in range(2):
        loader.sampler.set_epoch(1)
        assert values(itertools.islice(loader, 2)) == passes[1][:2]


@pytest.mark.parametrize("build", [shuffled, of_unknown_length])
def test_a_peek_is_no_epoch_but_leaving_early_is(load, build):
    reference, loader = build(), load(build())
    passes = [values(reference) for _ in range(3)]
    iter(loader)
    assert next(iter(loader)).tolist() == passes[0][0]
    assert (loader.epoch, values(loader)) == (0, passes[0])
    assert values(itertools.islice(loader, 2)) == passes[1][:2]
    assert (values(loader), loader.epoch) == (passes[2], 3)


@pytest.mark.parametrize("build", [shuffled, of_unknown_length, lambda: shuffled(4), lambda: shuffled(seed=None)])
def test_restored_after_any_batch(load, build):
    loader, batches, states = load(build()), [], []
    states.append(json.dumps(loader.state_dict()))
    while loader.epoch < 3:
        for batch in loader:
            batches.append(batch.tolist())
            states.append(json.dumps(loader.state_dict()))
    for position, state in enumerate(states):
        resumed = load(build())
        resumed.load_state_dict(json.loads(state))
        assert resumed.state_dict() == json.loads(state)
        assert resumed.epoch == position // (len(batches) // 3)
        iter(resumed)
        epochs = [values(resumed) for _ in range(resumed.epoch, 3)]
        assert all(epochs) and list(itertools.chain(*epochs)) == batches[position:]


def test_set_epoch_and_a_peek_keep_a_restored_place(load):
    loader = load(shuffled(16))
    iterator = iter(loader)
    next(iterator)
    resumed = load(shuffled(16))
    resumed.load_state_dict(loader.state_dict())
    next(iter(resumed))
    resumed.set_epoch(0)
    assert values(resumed) == values(iterator)


@pytest.mark.parametrize(("remainder", "steps"), [("drop", 1), ("uneven", 2)])
def test_one_loaders_state_resumes_another_world_size(load, remainder, steps):
    def build(rank, size):
        return load(gp.Dataset.range(10).shuffle(10, seed=0).shard_for_rank(rank, size, remainder).batch(1))

    before = [build(rank, 4) for rank in range(4)]
    seen = [batch for loader in before for batch in values(itertools.islice(loader, steps))]
    for loader in (build(0, 2), build(1, 2)):
        loader.load_state_dict(before[3].state_dict())
        epochs = [(seen.append(batch.tolist()), loader.epoch)[1] for batch in loader]
        assert epochs == [0] * (len(epochs) - 1) + [1]
    assert sorted(seen) == [[x] for x in range(10)]


def test_a_peek_at_a_ranks_only_batch_is_no_epoch(load):
    loader = load(gp.Dataset.range(8).shuffle(8, seed=0).shard_for_rank(0, 2).batch(4))
    peeked = next(iter(loader)).tolist()
    assert (loader.epoch, values(loader), loader.epoch) == (0, [peeked], 1)


def test_a_foreign_state_is_refused(load):
    loader = load(shuffled())
    for state in (load(shuffled(13)).state_dict(), {}, loader.state_dict() | {"epoch": None}):
        with pytest.raises(gp.CheckpointError):
            loader.load_state_dict(state)


def test_an_error_comes_in_place(load):
    dataset = gp.Dataset.range(6).map(lambda x: {0: 0, 1: 1, 2: 2, 4: 4, 5: 5}[int(x)]).batch(2)
    assert outcomes(load(dataset)) == [[0, 1], "KeyError", [2, 4], [5]]


def test_torch_batches_are_independent_of_each_other():
    torch = pytest.importorskip("torch")
    source = np.ones((4000, 2), np.float32)
    loader = gp.Dataset.from_tensor_slices(source).batch(2).as_torch()
    batches = list(loader)
    weight = torch.ones(2, requires_grad=True)
    loss = (batches[-2] * weight).sum()
    batches[-1] += weight
    loss.backward()
    assert weight.grad.tolist() == [2, 2] and (source == 1).all()
    assert batches[-2].untyped_storage().nbytes() == 16
    next(iter(loader))
    file = io.BytesIO()
    torch.save(loader.state_dict(), file)
    file.seek(0)
    assert torch.load(file, weights_only=True) == loader.state_dict()


def test_jax_never_narrows_a_value_that_does_not_fit(device):
    jax = pytest.importorskip("jax")
    integers = gp.Dataset.from_tensor_slices(np.array([1, -(2**31), 3, 2**31, 5] * 9)).to_device(device)
    assert outcomes(integers.as_jax()) == [1, -(2**31), 3, "SpecError", 5] * 9
    floats = gp.Dataset.from_tensor_slices({"x": np.array([0.5, np.inf, 1e300])}).to_device(device)
    assert outcomes(floats.as_jax()) == [{"x": 0.5}, {"x": np.inf}, "SpecError"]
    with pytest.raises(gp.SpecError, match=r"\['x'\] holds 1e\+300.*jax_enable_x64"):
        list(floats.as_jax())
    with jax.enable_x64():
        assert outcomes(integers.take(4).as_jax()) == [1, -(2**31), 3, 2**31]


def test_jax_takes_large_batches_without_a_copy():
    pytest.importorskip("jax")
    from gpupipe.devices.registry import CPU
    from gpupipe.interop.to_jax import JaxConverter

    array = CPU.empty((2, 1 << 18), np.dtype(np.float32))
    assert [row.unsafe_buffer_pointer() for row in JaxConverter().rows(array)] == [row.ctypes.data for row in array]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_copying_an_iterator_is_refused_and_leaves_it_whole(duplicate):
    iterator = iter(gp.Dataset.range(3).prefetch())
    next(iterator)
    with pytest.raises(TypeError, match="state_dict"):
        duplicate(iterator)
    assert values(iterator) == [1, 2]


@pytest.mark.parametrize("private_function", [None, lambda *arguments: 1 / 0], ids=["present", "changed"])
def test_jax_arrays_are_those_of_device_put(monkeypatch, request, private_function):
    jax = pytest.importorskip("jax")
    from gpupipe.interop import to_jax

    rows = np.arange(12, dtype=np.float32).reshape(4, 3)
    to_jax._quickest_on_host.cache_clear()
    request.addfinalizer(to_jax._quickest_on_host.cache_clear)
    if private_function:
        monkeypatch.setitem(sys.modules, "jaxlib.xla_client", SimpleNamespace(batched_device_put=private_function))
    for found, row in zip(gp.Dataset.from_tensor_slices(rows).as_jax(), rows, strict=True):
        expected = jax.device_put(row, jax.devices("cpu")[0])
        assert (found.aval, found.sharding, found.committed) == (expected.aval, expected.sharding, False)
        assert (found + 1).tolist() == (row + 1).tolist()
