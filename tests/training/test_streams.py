"""The test double reports, at teardown, any two streams that touch one buffer without being ordered."""

import types

import numpy as np
import pytest

import gpupipe as gp

ROWS = np.arange(4000, dtype=np.float32).reshape(-1, 4)


def batches():
    return gp.Dataset.from_tensor_slices(ROWS).to_device("cuda").batch(10)


@pytest.mark.parametrize("prefetch", [0, 2])
def test_the_user_may_change_stream_between_batches(cuda, prefetch):
    streams = [cuda.xp.cuda.Stream(non_blocking=True) for _ in range(3)]
    iterator, doubled = iter(batches().prefetch(prefetch)), []
    for step in range(100):
        with streams[step % 3]:
            doubled.append(next(iterator) * 2)
    for stream in streams:
        stream.synchronize()
    np.testing.assert_array_equal(np.concatenate([each.get() for each in doubled]), ROWS * 2)


def test_torch_may_read_a_batch_on_its_own_stream_and_drop_it(double, monkeypatch):
    torch = pytest.importorskip("torch")
    import cupy

    stream = cupy.cuda.Stream(non_blocking=True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda index: types.SimpleNamespace(cuda_stream=stream.ptr))
    # The real import waits for the host; this keeps the array on the double, where its uses are checked.
    monkeypatch.setattr(torch, "from_dlpack", lambda array: array)
    doubled = []
    for batch in batches().prefetch().as_torch():
        with stream:
            doubled.append(batch * 2)
    assert double.counts["downloads"] == 0
    stream.synchronize()
    np.testing.assert_array_equal(np.concatenate([each.get() for each in doubled]), ROWS * 2)


def test_jax_batches_outlive_the_memory_that_they_came_from(cuda):
    pytest.importorskip("jax")
    kept = list(batches().prefetch().as_jax())
    list(batches().map(lambda x: -x))
    np.testing.assert_array_equal(np.concatenate(kept), ROWS)
