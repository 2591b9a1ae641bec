"""Pipelines on the GPU: the same elements as on the CPU, and what stays resident."""

import gc

import ml_dtypes
import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.columns import Dense
from gpupipe.devices.cuda import pinned
from gpupipe.devices.registry import get_device
from tests.cuda.double import memory, streams
from tests.cuda.support import ForeignArray
from tests.support import assert_resumes, assert_same, listed

slices = gp.Dataset.from_tensor_slices
RNG = np.random.default_rng(0)
FEATURES, LABELS = RNG.random((5000, 8), np.float32), np.arange(5000)
TOKENS = gp.Ragged.from_rows([np.arange(length, 2 * length, dtype=np.int32) for length in RNG.integers(0, 30, 300)])
MIXED = [np.full((rows, rows + 1), rows) for rows in (1, 2, 3, 1, 4)]

PIPELINES = {
    "shuffled": lambda on: on(slices((FEATURES, LABELS))).shuffle(5000, seed=1).batch(700),
    "small shuffle": lambda on: on(slices(FEATURES[:90])).shuffle(90, seed=1).batch(7).batch(2, drop_remainder=True),
    "sliding": lambda on: on(slices((FEATURES, LABELS))).shuffle(100, seed=1).batch(700).prefetch(),
    "moved last": lambda on: on(slices(FEATURES).shuffle(5000, seed=2).shard(3, 1).batch(600)),
    "range": lambda on: on(gp.Dataset.range(9000, -5, -2)).shuffle(9000, seed=3).batch(999),
    "narrow range": lambda on: on(gp.Dataset.range(20, output_type=np.int16)).batch(6),
    "ragged": lambda on: on(slices(TOKENS)).shuffle(300, seed=4).take(20),
    "padded": lambda on: on(slices(TOKENS)).shuffle(300, seed=4).padded_batch(32, padding_values=-1).prefetch(),
    "irregular": lambda on: on(gp.Dataset.from_list(MIXED)).prefetch(),
    "irregular padded": lambda on: on(gp.Dataset.from_list(MIXED)).padded_batch(2),
    "big-endian, strided": lambda on: on(slices(FEATURES.astype(">f4")[::-7, ::3])).batch(300),
    "bfloat16": lambda on: on(slices(FEATURES.astype(ml_dtypes.bfloat16))).shuffle(5000, seed=5).batch(2000),
    "no values": lambda on: on(slices((np.zeros((5, 0)), np.arange(5)))).batch(2).prefetch(),
    "filter": lambda on: on(slices(LABELS[:40])).filter(lambda x: x % 3 == 0).map(lambda x: x * 2).batch(4),
    "repeat": lambda on: on(slices(FEATURES[:11])).shuffle(11, seed=6).repeat(3).batch(4).prefetch(),
}


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize("name", PIPELINES)
def test_same_elements_as_on_the_cpu(cuda, name, resident):
    expected = list(PIPELINES[name](lambda dataset: dataset))
    found = list(PIPELINES[name](lambda dataset: dataset.to_device("cuda", resident)))
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        assert all(isinstance(part, cuda.xp.ndarray) for part in (ours if isinstance(ours, tuple) else [ours]))
        assert_same(ours, theirs)


@pytest.mark.parametrize("resident", [True, False])
@pytest.mark.parametrize(("first", "second"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
def test_resumes_on_either_device(cuda, first, second, resident):
    def build(device):
        source = slices((FEATURES[:20], LABELS[:20])).to_device(device, resident)
        return source.shuffle(6, seed=0).batch(3).prefetch()

    assert_resumes(lambda: build(first), lambda: build(second))


def test_text_stays_on_the_host(cuda):
    (batch,) = slices({"name": ["a", "é"], "x": [1, 2]}).to_device("cuda").batch(2).prefetch()
    assert batch["name"].tolist() == [b"a", "é".encode()] and isinstance(batch["name"], np.ndarray)
    assert isinstance(batch["x"], cuda.xp.ndarray)


@pytest.mark.parametrize(
    ("dtype", "fix"), [("datetime64[s]", "int64"), ("i4,f4", "each field"), (ml_dtypes.float8_e5m2, "float32")]
)
def test_a_dtype_that_the_gpu_cannot_hold(cuda, dtype, fix):
    with pytest.raises(gp.DeviceError, match=rf"cuda:0 cannot hold .*when.*{fix}"):
        list(slices({"x": np.zeros(3), "when": np.zeros(3, dtype)}).to_device("cuda"))


@pytest.mark.parametrize("resident", [True, False])
def test_changing_a_batch_leaves_the_source_alone(cuda, resident):
    for source in (FEATURES[:10], cuda.asarray(FEATURES[:10])):
        dataset = slices(source).to_device("cuda", resident).batch(10)
        for batch in dataset:
            batch.fill(0)
        assert_same(next(iter(dataset)), FEATURES[:10])


def test_another_librarys_gpu_array_is_a_source(cuda):
    dataset = slices(ForeignArray(cuda.asarray(FEATURES)[::2])).batch(2500)
    assert_same(next(iter(dataset)), FEATURES[::2])
    assert_same(next(dataset.as_numpy_iterator()), FEATURES[::2])


def test_an_upload_is_one_aligned_copy_and_no_wait(double):
    arrays = [np.arange(3, dtype="u1"), np.float32(2), np.zeros((0, 2)), FEATURES[:9].T.copy(), np.ones(5, bool)]
    expected = [np.array(array) for array in arrays]
    found = get_device("cuda").upload(arrays)
    arrays[0][:] = 0
    assert (double.counts["copies"], double.counts["host_waits"]) == (1, 0)
    assert all(array.data.ptr % 256 == 0 for array in found)
    assert_same(tuple(found), tuple(expected))


@pytest.mark.parametrize("resident", [True, False])
def test_what_outgrows_a_pinned_slot_goes_in_pieces(double, monkeypatch, resident):
    monkeypatch.setattr(pinned, "SLOTS", {100: 3})
    wide = RNG.random((7, 45))
    for build in (
        lambda on: on(slices((FEATURES[:7], wide, LABELS[:7]))).shuffle(7, seed=0).batch(5),
        lambda on: on(slices(TOKENS)).take(40).padded_batch(16, padding_values=9),
        lambda on: on(slices(TOKENS)).take(40),
    ):
        assert listed(build(lambda dataset: dataset.to_device("cuda", resident))) == listed(build(lambda same: same))
    assert double.counts["pinned_bytes"] == 300


@pytest.mark.parametrize("resident", [True, False])
def test_a_saved_dataset(cuda, tmp_path, resident):
    source = slices({"x": FEATURES[:300], "tokens": TOKENS, "name": [f"row {row}" for row in range(300)]})
    source.save(tmp_path / "saved", compression="GZIP")
    loaded, before = gp.Dataset.load(tmp_path / "saved").to_device("cuda", resident), cuda.residents.nbytes
    found, expected = (dataset.shuffle(300, seed=0).padded_batch(64) for dataset in (loaded, source))
    assert listed(found) == listed(expected)
    assert (cuda.residents.nbytes >= before + FEATURES[:300].nbytes + TOKENS.values.nbytes) == resident


def test_download(cuda):
    for values in (FEATURES.astype(ml_dtypes.bfloat16), np.zeros((0, 3)), np.array(5)):
        assert_same(cuda.download(cuda.asarray(values)), values)
    assert_same(cuda.download(cuda.asarray(FEATURES)[::2].T), FEATURES[::2].T)


def test_locate(cuda):
    ids = np.array([4, 0, 4])
    base = Dense(FEATURES)
    base.lasting = True
    array, found = cuda.locate(cuda.admit(base.take(ids), "x", True))
    assert_same((array, found), (FEATURES, ids))
    array, found = cuda.locate(cuda.admit(base.take(ids), "x", False))
    assert found is None
    assert_same(array, FEATURES[ids])


@pytest.fixture
def used_bytes(double):
    """GPU memory in use since the test began. With the collector off, so that a reference cycle shows as a leak."""
    gc.collect()
    gc.disable()
    before = memory.used_bytes[0]
    double.memory_bytes += before
    yield lambda: memory.used_bytes[0] - before
    gc.enable()


def test_a_replica_is_shared_and_released_with_its_dataset(double, used_bytes):
    source = slices(FEATURES)
    for _ in range(2):
        assert len(list(source.to_device("cuda").batch(1000).prefetch())) == 5
    assert used_bytes() == double.counts["copied_bytes"] == FEATURES.nbytes
    del source
    assert used_bytes() == 0


def test_keeping_the_labels_does_not_keep_the_images(double, used_bytes):
    images = np.zeros((8, 1 << 20), np.uint8)
    labels = [label for _, label in slices((images, LABELS[:8])).to_device("cuda", False).batch(2).prefetch()]
    assert used_bytes() < 4096
    assert listed(labels) == [[0, 1], [2, 3], [4, 5], [6, 7]]


@pytest.mark.parametrize(("capacity", "budget"), [(3 * FEATURES.nbytes, ""), (1 << 30, "1000"), (100_000, "999999999")])
def test_what_does_not_fit_is_streamed(double, used_bytes, monkeypatch, capacity, budget):
    monkeypatch.setenv("GPUPIPE_RESIDENT_BYTES", budget)
    double.memory_bytes = capacity + memory.used_bytes[0]
    device = get_device("cuda")
    device.chunk_bytes = 4096
    dataset = slices(FEATURES).to_device("cuda").batch(100)
    assert np.array_equal(np.concatenate([batch.get() for batch in dataset]), FEATURES)
    assert device.residents.nbytes == 0


def test_running_out_of_memory_names_the_fix(double, used_bytes):
    double.memory_bytes = 100_000 + memory.used_bytes[0]
    with pytest.raises(gp.DeviceError, match=r"no room to keep .*x.*160,000 bytes.*resident=True"):
        list(slices({"x": FEATURES}).to_device("cuda", resident=True))
    with pytest.raises(gp.DeviceError, match=r"no room for 160,000 more bytes; use smaller batches"):
        list(slices(FEATURES).to_device("cuda").batch(5000).prefetch())


def test_a_prefetch_thread_never_touches_another_gpu(used_bytes, monkeypatch):
    device, switches = get_device("cuda:1"), []
    switch = streams.setDevice
    monkeypatch.setattr(streams, "setDevice", lambda index: switches.append(index) or switch(index))
    with device.cuda.Device(1):
        assert len(list(slices(FEATURES).to_device("cuda:1").batch(1000).prefetch())) == 5
        assert 0 not in switches


@pytest.mark.parametrize("prefetch", [0, 2])
def test_the_second_gpu(double, prefetch):
    on_first = get_device("cuda:0").asarray(FEATURES[:50])
    dataset = slices((on_first, LABELS[:50], gp.Ragged(on_first, np.arange(51)))).to_device("cuda:1")
    (batch,) = dataset.map(lambda x, y, z: (x * 2, y, z)).batch(50).prefetch(prefetch)
    assert [array.device.id for array in batch] == [1, 1, 1]
    assert_same(batch, (FEATURES[:50] * 2, LABELS[:50], FEATURES[:50, None]))
    assert get_device("cuda:0").cuda.runtime.getDevice() == 0


@pytest.mark.parametrize("prefetch", [0, 2])
def test_rows_of_another_gpu_are_downloaded_on_its_own_stream(double, prefetch):
    on_second = get_device("cuda:1").asarray(FEATURES[:50])
    with get_device("cuda:0").cuda.Stream(non_blocking=True):
        (batch,) = slices(on_second).to_device("cuda:0").batch(50).prefetch(prefetch)
        assert_same(batch, FEATURES[:50])
