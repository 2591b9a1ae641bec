"""The real prefetcher against the double's race check. Each scenario is also run without the wait that it needs."""

import sys
import traceback

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.devices.cuda import pinned
from gpupipe.devices.registry import get_device
from tests.cuda.double import Fault, streams
from tests.cuda.support import ForeignArray
from tests.support import listed

VALUES = np.arange(6000 * 4, dtype=np.int64).reshape(6000, 4)


def batches(device, resident=False, source=VALUES):
    device.chunk_bytes = 4096
    return gp.Dataset.from_tensor_slices(source).to_device(device.name, resident).batch(50)


def assert_all_rows(results):
    np.testing.assert_array_equal(np.concatenate([result.get() for result in results]), VALUES + 1)


def consume_and_drop(device, resident=False):
    """A training loop: it queues work on each batch, drops it, and never waits."""
    assert_all_rows([batch + 1 for batch in batches(device, resident).prefetch(2)])


def consume_on_an_own_stream(device):
    with device.cuda.Stream(non_blocking=True):
        consume_and_drop(device)


def consume_resident_rows(device):
    consume_and_drop(device, resident=True)


def prefetch_twice(device):
    assert_all_rows([batch + 0 for batch in batches(device).prefetch(1).map(lambda x: x + 1).prefetch(3)])


def keep_every_batch(device):
    assert_all_rows([batch + 1 for batch in list(batches(device).prefetch(2))])


def read_a_source_that_is_still_being_written(device):
    source = device.xp.asarray(VALUES - 1) + 1
    assert_all_rows([batch + 1 for batch in batches(device, source=source).prefetch(2)])


def write_a_source_after_an_abandoned_pass(device):
    source = device.xp.asarray(VALUES)
    relay = device.relay()
    with relay.producing():
        unread = source + 1
    source.fill(0)
    device.cuda.Device().synchronize()
    assert_all_rows([unread])


def hand_to_another_library(device):
    theirs, results = device.cuda.Stream(non_blocking=True), []
    for batch in batches(device).prefetch(2):
        view = device.used_on(batch, theirs.ptr)
        with theirs:
            results.append(view + 1)
    with theirs:
        assert_all_rows(results)


def change_stream_between_batches(device):
    scope, iterator, results = device.scope(), iter(batches(device)), []
    lanes = [device.cuda.Stream(non_blocking=True) for _ in range(2)]
    for step in range(len(VALUES) // 50):
        with lanes[step % 2]:
            with scope:
                batch = next(iterator)
            results.append(scope.hand_over(batch) + 1)
    device.cuda.Device().synchronize()
    assert_all_rows(results)


def outrun_the_pinned_ring(device):
    assert_all_rows([device.asarray(rows) + 1 for rows in np.split(VALUES, 100)])


def read_a_replica_from_another_stream(device, source=None):
    source = gp.Dataset.from_tensor_slices(VALUES) if source is None else source
    dataset = source.to_device(device.name, resident=True).batch(50)
    next(iter(dataset))
    with device.cuda.Stream(non_blocking=True):
        assert_all_rows([batch + 1 for batch in dataset])


def write_a_source_while_its_last_batches_are_queued(device):
    source = VALUES.copy()
    dataset = batches(device, resident=True, source=source)
    with device.cuda.Stream(non_blocking=True) as theirs:
        results = [batch + 1 for batch in dataset]
    source[:] = 0
    assert not any(batch.any() for batch in dataset)
    theirs.synchronize()
    assert_all_rows(results)


def read_a_cache_from_another_stream(device):
    cached = gp.Dataset.from_tensor_slices(VALUES).map(np.copy).cache()
    list(cached)
    read_a_replica_from_another_stream(device, cached)


def import_an_array_that_its_owner_refills(device):
    theirs, results = device.cuda.Stream(non_blocking=True), []
    with theirs:
        reused = device.xp.empty((600, 4), np.int64)
    for rows in np.split(VALUES, 10):
        with theirs:
            reused.set(rows)
        results.append(device.from_dlpack(ForeignArray(reused, theirs)) + 1)
    assert_all_rows(results)


# (scenario, the function whose wait it needs, and which side of it waits if there are two)
NEEDS = [
    (consume_and_drop, "receive", None),
    (consume_and_drop, "__del__", None),
    (consume_on_an_own_stream, "receive", None),
    (consume_on_an_own_stream, "__del__", None),
    (consume_resident_rows, "__del__", None),
    (prefetch_twice, "receive", None),
    (read_a_source_that_is_still_being_written, "producing", "producer"),
    (write_a_source_after_an_abandoned_pass, "producing", "consumer"),
    (hand_to_another_library, "lend", None),
    (hand_to_another_library, "__del__", None),
    (change_stream_between_batches, "lend", None),
    (change_stream_between_batches, "__del__", None),
    (outrun_the_pinned_ring, "_claim", None),
    (read_a_replica_from_another_stream, "_upload", None),
    (read_a_cache_from_another_stream, "_upload", None),
    (write_a_source_while_its_last_batches_are_queued, "update", "device"),
    (import_an_array_that_its_owner_refills, "__del__", None),
]


@pytest.mark.parametrize("scenario", [*dict.fromkeys(need[0] for need in NEEDS), keep_every_batch])
def test_no_race(cuda, scenario, monkeypatch):
    monkeypatch.setattr(cuda, "chunk_bytes", cuda.chunk_bytes)
    scenario(cuda)


@pytest.mark.parametrize(("scenario", "function", "side"), NEEDS)
def test_each_wait_is_needed(double, monkeypatch, scenario, function, side):
    device = get_device("cuda:0")

    def remove(owner, name):
        wait = getattr(owner, name)

        def unless_removed(self, *args):
            stack = traceback.walk_stack(sys._getframe(2))
            callers = [frame.f_code.co_name for frame, _ in stack][:3]
            waiting = "producer" if self is device._prefetch_stream else "consumer"
            waiting = "device" if owner is streams.Device else waiting
            if function not in callers or side not in (None, waiting):
                wait(self, *args)

        monkeypatch.setattr(owner, name, lambda *args: unless_removed(*args))

    remove(streams.Stream, "wait_event")
    remove(streams.Stream, "synchronize")
    remove(streams.Event, "synchronize")
    remove(streams.Device, "synchronize")
    with pytest.raises(Fault):
        try:
            scenario(device)
        finally:
            double.check()


def test_the_next_copies_do_not_wait_for_the_consumers_step(double):
    device = get_device("cuda:0")
    with iter(batches(device).prefetch(2)) as iterator:
        batch = next(iterator)
        step = batch + 1
        stepped = device.current_stream().record()
        following = next(iterator)
        device._prefetch_stream.synchronize()
        assert not stepped.done
    assert (step.get() == VALUES[:50] + 1).all() and (following.get() == VALUES[50:100]).all()


def test_a_state_is_not_overwritten_by_the_producer_that_runs_on(cuda):
    calls = []

    def add(total, row):
        calls.append(row)
        total += row
        return total, total + 0

    def build():
        return gp.Dataset.from_tensor_slices(VALUES[:20]).to_device("cuda").scan(0 * VALUES[0], add).prefetch(2)

    iterator, restored = iter(build()), iter(build())
    kept = [next(iterator)]
    # `state_dict` in its two halves: the producer is let go before the state's arrays are downloaded.
    saved = iterator._saved()
    kept += iterator
    restored.load_state_dict(iterator._written(saved))
    assert listed(restored) == listed(kept[1:]) == VALUES[:20].cumsum(0)[1:].tolist()


def test_the_pinned_ring_is_bounded(double):
    outrun_the_pinned_ring(get_device("cuda:0"))
    assert double.counts["pinned_allocations"] == pinned.SLOTS[min(pinned.SLOTS)]


def test_threads_share_one_device(cuda, monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    monkeypatch.setattr(cuda, "chunk_bytes", cuda.chunk_bytes)
    with ThreadPoolExecutor(3) as threads:
        for result in [
            threads.submit(run, cuda) for run in (consume_and_drop, consume_on_an_own_stream, prefetch_twice)
        ]:
            result.result()
