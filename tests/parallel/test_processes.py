import collections
import os
import random
import signal
import threading
import time

import numpy as np
import pytest

import gpupipe as gp
from tests.parallel.scripts import alive, run_script, wait_for
from tests.support import listed


def in_workers(function, count=8):
    return gp.Dataset.range(count).map(function, 2, processes=True)


def test_closures_run_elsewhere_with_each_passes_values():
    table, effects = np.arange(8), []
    ds = in_workers(lambda i: (effects.append(i), (table[i], os.getpid()))[1])
    values, workers = zip(*listed(ds), strict=True)
    assert values == tuple(range(8)) and not effects
    assert len(set(workers)) == 2 and os.getpid() not in workers
    assert not any(map(alive, workers))
    table += 10
    assert [value for value, _ in listed(ds)] == list(range(10, 18))


def test_large_arrays_arrive_whole_and_are_the_users_own():
    elements = list(in_workers(lambda i: time.sleep(0) or np.full((300, 1000), i, np.float32), 20))
    for i, element in enumerate(elements):
        element += 1
        assert element.shape == (300, 1000) and (element == i + 1).all()


def test_ragged_rows_and_text_go_both_ways():
    rows, texts = [np.arange(i) for i in range(9)], [f"é{i}" for i in range(9)]
    ds = gp.Dataset.from_tensor_slices((gp.Ragged.from_rows(rows), texts))
    found = listed(ds.map(lambda row, text: time.sleep(0) or (row[::-1], text == "é3", text), 2, processes=True))
    assert found == [(list(range(i))[::-1], i == 3, texts[i].encode()) for i in range(9)]


def test_local_classes_come_back_as_themselves_and_unchanged():
    class Pair(collections.namedtuple("Pair", "x y")):
        def total(self):
            return self.x + self.y

    method = Pair.total
    assert {type(element) for element in in_workers(lambda i: Pair(i, i))} == {Pair}
    assert Pair.total is method


@pytest.mark.parametrize("held", [None, threading.Lock])
def test_errors_keep_their_type_and_traceback(held):
    class OddError(Exception):
        def __init__(self, code, what):
            super().__init__(f"{what} failed with {code}")
            self.held = held and held()

    def failing_function(i):
        raise OddError(int(i), "this")

    with pytest.raises(OddError, match=r"(?s)^this failed with 0.*in failing_function.*in map at element 0"):
        list(in_workers(failing_function))


def test_a_connection_error_of_the_function_is_only_that_elements():
    def refused(i):
        raise ConnectionRefusedError(111, "no")

    with pytest.raises(ConnectionRefusedError) as caught:
        list(in_workers(refused))
    assert caught.value.errno == 111


@pytest.mark.parametrize(
    ("die", "message"), [(lambda: os._exit(3), "code 3"), (lambda: os.kill(os.getpid(), signal.SIGKILL), "signal 9")]
)
def test_a_worker_that_dies_is_an_error_and_never_the_end(die, message):
    iterator = iter(in_workers(lambda i: die() if i == 5 else i, 100))
    for _ in range(2):
        with pytest.raises(RuntimeError, match=message):
            list(iterator)


def test_what_cannot_be_pickled_or_loaded_is_named():
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"can be pickled.*lock"):
        list(in_workers(lambda i: lock.locked()))

    class Unloadable:
        def __reduce__(self):
            return int, ("x",)

    value = Unloadable()
    with pytest.raises(ValueError, match="could not load"):
        list(in_workers(lambda i: id(value)))


def test_no_random_draw_is_repeated_between_workers_or_passes():
    new, legacy, plain, rand = np.random.default_rng(0), np.random.RandomState(0), random.Random(0), np.random.rand
    np.random.seed(0)
    ds = in_workers(lambda i: (np.random.rand(), random.random(), new.random(), legacy.rand(), plain.random(), rand()))
    assert len(set(np.ravel(listed(ds) + listed(ds)))) == 2 * 8 * 6


def test_torch_draws_differ_and_tensors_arrive():
    torch = pytest.importorskip("torch")
    table, own = torch.arange(8), torch.Generator().manual_seed(0)
    ds = in_workers(lambda i: (table[i], torch.rand((), dtype=float), torch.rand((), generator=own, dtype=float)))
    found = np.array(listed(ds) + listed(ds))
    assert found[:, 0].tolist() == list(range(8)) * 2 and len(set(found[:, 1:].ravel())) == 32


def test_a_memory_map_is_opened_again_and_not_copied(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(40).reshape(10, 4))
    view = np.load(tmp_path / "x.npy", mmap_mode="r")[:1:-1, 1]
    assert listed(in_workers(lambda i: (view[i], isinstance(view.base, np.memmap)))) == [(x, True) for x in view]


def test_workers_see_the_present_folder_environment_and_output(tmp_path, monkeypatch, capfd):
    list(in_workers(lambda i: os.getpid()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLOUR", "red")
    assert list(in_workers(lambda i: print("hello") or (os.getcwd(), os.environ["COLOUR"]), 1)) == [
        (os.fsencode(tmp_path), b"red")
    ]
    assert capfd.readouterr().out == "hello\n"


def test_dropping_the_iterator_ends_busy_workers():
    iterator = iter(in_workers(lambda i: time.sleep(1000 * (i > 1)) or os.getpid()))
    workers = [next(iterator), next(iterator)]
    del iterator
    assert not any(map(alive, workers))


SCRIPT = """
import os, signal, sys, threading, time
import gpupipe as gp

print("started", flush=True)
threading.Thread(target=time.sleep, args=(1000,), daemon=True).start()

class Source:
    def __len__(self):
        return 100
    def __getitem__(self, index):
        time.sleep(1000 * (index > 1))
        return os.getpid(), os.getppid()

iterator = iter(gp.Dataset.from_source(Source(), 2, processes=True))
print(*next(iterator), *next(iterator), flush=True)
"""


@pytest.mark.parametrize(("ending", "code"), [("", 0), ("os.kill(os.getpid(), signal.SIGKILL)", -9)])
def test_a_script_needs_no_main_guard_and_leaves_no_process(ending, code):
    started, *processes = run_script(SCRIPT + ending, code).split()
    assert started == "started" and len(processes) == 4
    wait_for(lambda: not any(alive(int(process)) for process in processes))
