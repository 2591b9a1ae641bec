import gc
import itertools
import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.signals import Signal
from gpupipe.ops.parallel import feeder, tuning
from tests.parallel.scripts import run_script, wait_for
from tests.support import assert_resumes, listed, outcomes

TAILS = {
    "prefetch": "ds.prefetch(2)",
    "threads": "ds.map(lambda x: time.sleep(0) or x, 2)",
    "processes": "ds.map(lambda x: time.sleep(0) or x, 2, processes=True)",
}
every_tail = pytest.mark.parametrize("tail", TAILS.values(), ids=TAILS)


def counting(pulled, count=None, size=()):
    def generate():
        for i in itertools.islice(itertools.count(), count):
            pulled.append(i)
            yield np.full(size, i)

    return gp.Dataset.from_generator(generate, np.int64, size)


@pytest.mark.parametrize(("batch", "depth"), [(1, 1), (1, 5), (8, 3)])
def test_it_fills_its_buffer_and_no_more(batch, depth):
    pulled = []
    with iter(counting(pulled).prefetch(depth).batch(batch)) as iterator:
        next(iterator)
        wait_for(lambda: len(pulled) >= batch + depth)
        time.sleep(0.02)
        assert len(pulled) == batch + depth


@pytest.mark.parametrize("source", [lambda: gp.Dataset.range(11), lambda: counting([], 11)])
def test_resumes_anywhere(source, device):
    def build():
        return source().to_device(device).prefetch(3).batch(2).prefetch()

    assert assert_resumes(build) == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9], [10]]


@pytest.mark.parametrize(("size", "least", "most"), [(1, 8, 256), (1 << 13, 2, 4)])
def test_autotune_deepens_the_buffer_for_bursts_within_the_budget(size, least, most, monkeypatch):
    monkeypatch.setattr(tuning, "BUDGET_BYTES", 1 << 18)
    monkeypatch.setattr(tuning, "_claims", {})
    pulled = []
    with iter(counting(pulled, size=(size,)).prefetch()) as iterator:
        for _ in range(8):
            for _ in range(40):
                next(iterator)
            time.sleep(0.005)
        wait_for(lambda: len(pulled) >= 320 + least)
        assert len(pulled) <= 320 + most


def test_an_error_that_ends_the_pass_comes_after_the_buffered_elements():
    def broken():
        raise OSError("gone")

    ds = gp.Dataset.range(2).concatenate(gp.Dataset.from_generator(broken, np.int64, ())).prefetch(5)
    assert outcomes(ds, 4) == [0, 1, "OSError", "OSError"]


@pytest.mark.parametrize(
    "build",
    [
        lambda: gp.Dataset.from_generator(lambda: 1 / 0, np.int64).prefetch(),
        lambda: gp.Dataset.from_generator(lambda: 1 / 0, np.int64).map(print, 2),
        lambda: gp.Dataset.range(9).map(lambda x: sys.exit(), 2).prefetch(),
        lambda: gp.Dataset.range(9).map(lambda x: time.sleep(0) or 1 / 0, 2).prefetch(),
        lambda: gp.Dataset.range(9).map(abs, on="missing").prefetch(),
    ],
)
def test_an_iterator_that_has_raised_can_still_be_dropped(build):
    before = set(threading.enumerate())
    with pytest.raises((ZeroDivisionError, SystemExit, gp.SpecError)):
        next(iter(build()))
    gc.collect()
    wait_for(lambda: set(threading.enumerate()) <= before)


def test_there_is_no_state_after_a_failure_ahead():
    broken = gp.Dataset.from_generator(lambda: 1 / 0, np.int64, ())
    iterator = iter(gp.Dataset.range(2).concatenate(broken).prefetch(5))
    assert next(iterator) == 0
    with pytest.raises(gp.CheckpointError, match="ZeroDivisionError"):
        wait_for(lambda: not iterator.state_dict())
    assert outcomes(iterator, 2) == [1, "ZeroDivisionError"]


def test_a_generator_runs_and_is_closed_on_one_thread_even_when_blocked(monkeypatch):
    monkeypatch.setattr(feeder, "BLOCKED_SECONDS", 0.0)
    blocked, release, threads = threading.Event(), threading.Event(), []

    def generate():
        threads.append(threading.current_thread())
        try:
            yield 0
            blocked.set()
            release.wait(60)
            yield 1
        finally:
            threads.append(threading.current_thread())

    iterator = iter(gp.Dataset.from_generator(generate, np.int64).prefetch(2).prefetch(2))
    assert next(iterator) == 0 and blocked.wait(20)
    iterator.close()
    assert len(threads) == 1
    release.set()
    threads[0].join(20)
    assert threads[0] is threads[1] is not threading.current_thread() and not threads[0].is_alive()


def test_closing_stops_a_thread_that_would_never_deliver():
    closed = threading.Event()
    endless = gp.Dataset.from_generator(itertools.count, np.int64, finalize=closed.set)
    with iter(endless.filter(lambda x: x == 0).prefetch(2)) as iterator:
        assert next(iterator) == 0
    assert closed.wait(20)


def test_an_error_while_closing_is_raised():
    iterator = iter(gp.Dataset.from_generator(itertools.count, np.int64, finalize=lambda: 1 / 0).prefetch(1))
    next(iterator)
    with pytest.raises(ZeroDivisionError):
        iterator.close()


def test_several_threads_each_with_its_own_iterator_and_states():
    ds = counting([], 150).prefetch(2).map(lambda x: time.sleep(0) or x, 2).batch(3).prefetch()

    def consume(_):
        seen, iterator = [], iter(ds)
        while step := outcomes(iterator, 7):
            seen += step
            state, iterator = json.dumps(iterator.state_dict()), iter(ds)
            iterator.load_state_dict(json.loads(state))
        return seen

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(consume, range(8))) == [np.arange(150).reshape(50, 3).tolist()] * 8
    finally:
        sys.setswitchinterval(interval)


def test_ctrl_c_outside_a_wait_never_loses_an_element_silently(monkeypatch):
    pop = feeder.Feeder.pop

    def interrupted(self):
        pop(self)
        raise KeyboardInterrupt

    iterator = iter(counting([], 5).prefetch(2))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(feeder.Feeder, "pop", interrupted)
        next(iterator)
    with pytest.raises(RuntimeError, match="interrupted"):
        next(iterator)


def test_a_signal_loses_no_wake_up():
    ping, pong, count = Signal(), Signal(), [0]

    def play(mine, theirs, parity):
        for _ in range(2000):
            mine.wait_until(lambda: count[0] % 2 == parity)
            count[0] += 1
            theirs.notify()

    other = threading.Thread(target=play, args=(pong, ping, 1), daemon=True)
    other.start()
    play(ping, pong, 0)
    other.join(20)
    assert count == [4000]


BLOCKING = """
import os, signal, sys, threading, time
import numpy as np
import gpupipe as gp

release = threading.Event()

def generate():
    yield 0
    release.wait()
    yield from (1, 2)

ds = gp.Dataset.from_generator(generate, np.int64)
ds = {tail}
iterator = iter(ds)
print(next(iterator), flush=True)
"""


@every_tail
def test_ctrl_c_while_blocked_loses_nothing(tail):
    script = """
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    next(iterator)
except KeyboardInterrupt:
    release.set()
    print(*iterator)
"""
    assert run_script(BLOCKING.format(tail=tail) + script).split() == ["0", "1", "2"]


@every_tail
def test_exit_with_a_live_blocked_iterator(tail):
    assert run_script(BLOCKING.format(tail=tail)) == "0\n"


@every_tail
def test_a_fork_can_start_a_pass_but_not_continue_one(tail):
    script = """
if os.fork() == 0:
    release.set()
    for use in (iterator.state_dict, iterator.__next__):
        try:
            use()
        except RuntimeError as error:
            print("refused" if "fork" in str(error) else error)
    print(*ds)
    sys.exit()
assert os.wait()[1] == 0
release.set()
print(*iterator)
"""
    assert run_script(BLOCKING.format(tail=tail) + script).splitlines() == ["0", "refused", "refused", "0 1 2", "1 2"]


def test_threads_memory_and_handles_stay_flat():
    if not sys.platform.startswith("linux"):
        pytest.skip("reads /proc")
    script = "import json; from benchmarks.soak import soak; print(json.dumps(list(soak(1000, 1000, 3))))"
    stages = json.loads(run_script(script))
    assert len(stages) == 4
    for name, (first, *_, last) in stages:
        assert last["threads"] <= first["threads"] and last["handles"] <= first["handles"], name
        assert last["megabytes"] < first["megabytes"] + 20, name


def test_a_pure_input_in_chunks(device):
    assert listed(gp.Dataset.range(5000).to_device(device).prefetch().batch(1000))[4][-1] == 4999
