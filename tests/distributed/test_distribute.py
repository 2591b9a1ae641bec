import ipaddress
import itertools
import json
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import suppress

import numpy as np
import pytest

import gpupipe as gp
from tests.support import listed, outcomes

ONCE = gp.distribute("distributed_epoch")
COPIES = gp.distribute("parallel_epochs", num_workers=2)


def logged(path):
    """A map function that leaves its element and its process in a file."""

    def log(x):
        with open(path, "a") as file:
            file.write(f"{x} {os.getpid()}\n")
        return x

    return log


def read_log(path):
    return [tuple(map(int, line.split())) for line in path.read_text().splitlines()]


def test_building_connects_to_nothing():
    program = (
        "import sys, gpupipe as gp\n"
        "data = gp.Dataset.range(4).batch(2).apply(gp.distribute('parallel_epochs', '127.0.0.1:1', num_workers=3))\n"
        "print([node.op for node in gp.graph.nodes(data)], len(data), data.element_spec, 'ray' in sys.modules)\n"
        "data.explain(), iter(data).state_dict()\n"
        "assert 'ray' not in sys.modules"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert printed.strip() == (
        "['RangeDataset', 'BatchDataset', 'DataServiceDataset'] 6 TensorSpec(shape=(None,), dtype=int64) False"
    )


def test_bad_arguments_are_refused(cuda):
    with pytest.raises(ValueError, match="distributed_epoch"):
        gp.distribute("sharded")
    with pytest.raises(ValueError, match="num_workers"):
        gp.distribute("parallel_epochs", num_workers=0)
    with pytest.raises(ValueError, match="to_device after"):
        gp.Dataset.range(3).to_device("cuda").apply(ONCE)
    with pytest.raises(ValueError, match="already"):
        gp.Dataset.range(3).apply(ONCE).apply(ONCE)


def test_the_local_cluster_listens_on_loopback_only_and_has_no_dashboard(cluster):
    psutil = pytest.importorskip("psutil")
    listed(gp.Dataset.range(4).apply(COPIES))
    addresses, commands = set(), []
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            addresses |= {each.laddr.ip for each in process.net_connections("tcp")}
            commands += process.cmdline()
    assert addresses and all(ipaddress.ip_address(each.removeprefix("::ffff:")).is_loopback for each in addresses)
    assert any("gcs_server" in part for part in commands)
    assert not any(part.endswith("dashboard.py") for part in commands)


def test_another_program_connects_by_address_and_exits_with_a_live_iterator(cluster):
    program = (
        "import sys, gpupipe as gp\n"
        "data = gp.Dataset.range(10**9).map(lambda x: -x).apply(gp.distribute('distributed_epoch', sys.argv[1]))\n"
        "iterator = iter(data.batch(3).prefetch())\n"
        "print(next(iterator))"
    )
    command = [sys.executable, "-c", program, cluster.get_runtime_context().gcs_address]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert (finished.returncode, finished.stdout) == (0, "[ 0 -1 -2]\n"), finished.stderr
    assert "Traceback" not in finished.stderr


def test_another_address_than_the_connected_one_is_refused(cluster):
    here = cluster.get_runtime_context().gcs_address
    assert listed(gp.Dataset.range(2).apply(gp.distribute("distributed_epoch", here))) == [0, 1]
    with pytest.raises(ValueError, match="connected to Ray at"):
        listed(gp.Dataset.range(2).apply(gp.distribute("distributed_epoch", "127.0.0.1:1")))


def counting():
    yield from range(30)


def fails_at_3(x):
    return {int(x): x}[int(x) if x != 3 else None]


def images():
    return gp.Dataset.from_tensor_slices(np.arange(30 * 48, dtype=np.uint8).reshape(30, 4, 4, 3))


def noisy(x, random):
    return x + random.random()


SAME_AS_LOCAL = {
    "no function": lambda: gp.Dataset.range(30).shuffle(30, seed=0).batch(4),
    "empty": lambda: gp.Dataset.range(0).map(lambda x: x),
    "maps": lambda: gp.Dataset.range(30).shuffle(30, seed=0).map(lambda x: x * 2).prefetch().random_map(noisy, 1),
    "around a shuffle": lambda: gp.Dataset.range(30).random_map(noisy, 0).shuffle(5, seed=0).batch(4).map(np.sort),
    "filter": lambda: gp.Dataset.range(30).filter(lambda x: x % 3 > 0).random_map(noisy, 0).repeat(2).take(33),
    "generator": lambda: gp.Dataset.from_generator(counting, np.int64, ()).random_map(noisy, 0).batch(4),
    "errors": lambda: gp.Dataset.range(9).map(fails_at_3).batch(2).map(lambda x: x + 1),
    "text and ragged": lambda: gp.Dataset.range(9).map(lambda x: {"t": f"é{x}", "r": np.arange(x)}).ragged_batch(2),
    "images": lambda: images().map(np.flipud).batch(4).map(gp.image.random_crop(2, seed=0)).map(np.negative),
    "from_source": lambda: gp.Dataset.from_source(list(range(30))).shuffle(30, seed=0).batch(7),
    "cut after flat_map": lambda: gp.Dataset.range(8).flat_map(gp.Dataset.range).skip(5).map(np.negative),
    "cache": lambda: gp.Dataset.range(30).random_map(noisy, 0).cache().shuffle(30, seed=0),
}


@pytest.mark.parametrize("case", SAME_AS_LOCAL)
def test_a_distributed_epoch_equals_a_local_one(cluster, case):
    local, remote = SAME_AS_LOCAL[case](), SAME_AS_LOCAL[case]().apply(ONCE)
    assert remote.cardinality() == local.cardinality()
    for _ in range(2):
        assert outcomes(remote) == outcomes(local)


@pytest.mark.parametrize("expand", [False, True])
def test_each_element_is_mapped_once_and_not_by_the_consumer(cluster, tmp_path, expand):
    source = gp.Dataset.range(200).shuffle(200)
    if expand:
        source = gp.Dataset.range(20).shuffle(20).interleave(lambda x: gp.Dataset.range(10 * x, 10 * x + 10), 3)
    dataset = source.map(logged(tmp_path / "log")).shuffle(16).batch(8).apply(ONCE)
    assert sorted(np.concatenate(list(dataset))) == list(range(200))
    elements, processes = zip(*read_log(tmp_path / "log"), strict=True)
    assert sorted(elements) == list(range(200)) and os.getpid() not in processes
    assert not expand or sorted(Counter(processes).values()) == [100, 100]


def test_parallel_epochs_take_turns_and_draw_apart(cluster):
    assert listed(gp.Dataset.range(3).apply(COPIES)) == [0, 0, 1, 1, 2, 2]
    assert len(listed(gp.Dataset.range(3).apply(gp.distribute("parallel_epochs")))) == 6

    def build():
        return gp.Dataset.range(500).shuffle(500, seed=0).apply(COPIES)

    dataset = build()
    first = listed(dataset)
    assert sorted(first[::2]) == sorted(first[1::2]) == list(range(500)) and first[::2] != first[1::2]
    assert listed(build()) == first != listed(dataset)


def test_errors_keep_their_place_type_and_traceback(cluster):
    dataset = gp.Dataset.range(2, 5).map(fails_at_3)
    assert outcomes(dataset.apply(COPIES)) == [2, 2, "KeyError", "KeyError", 4, 4]
    for mode in (ONCE, COPIES):
        with pytest.raises(KeyError) as caught:
            list(dataset.apply(mode))
        notes = "\n".join(caught.value.__notes__)
        assert "in fails_at_3" in notes and "at element 1" in notes


def test_a_function_that_cannot_be_sent_is_an_error(cluster):
    lock = threading.Lock()
    with pytest.raises(TypeError, match="pickled for its workers"):
        list(gp.Dataset.range(3).map(lambda x: lock and x).apply(ONCE))


@pytest.mark.parametrize("mode", [ONCE, COPIES])
def test_batches_are_writable_and_maps_may_write_to_their_input(cluster, device, mode):
    def double_in_place(x):
        x *= 2
        return x

    source = np.ones((64, 4096), np.float32)
    batches = list(gp.Dataset.from_tensor_slices(source).map(double_in_place).batch(8).apply(mode).to_device(device))
    for batch in batches:
        batch += 1
    assert all(float(batch.min()) == float(batch.max()) == 3 for batch in batches) and (source == 1).all()


def test_workers_do_not_repeat_a_captured_generators_draws(cluster):
    random = np.random.default_rng(0)
    draws = listed(gp.Dataset.range(20).map(lambda x: random.random()).apply(COPIES))
    assert len(set(draws)) == 40


@pytest.mark.parametrize("mode", [ONCE, COPIES])
def test_workers_stay_only_a_little_ahead(cluster, tmp_path, mode):
    iterator = iter(gp.Dataset.range(10**9).map(logged(tmp_path / "log")).apply(mode))
    next(iterator)
    listed(gp.Dataset.range(50).map(np.negative).apply(mode))  # time for them to run on, were they to
    assert len(read_log(tmp_path / "log")) < 100


RESUMED = {
    **{case: (SAME_AS_LOCAL[case], ONCE) for case in ("maps", "around a shuffle", "filter", "generator", "errors")},
    "interleave": (lambda: gp.Dataset.range(8).interleave(gp.Dataset.range, 2).random_map(noisy), ONCE),
    "copies": (lambda: gp.Dataset.range(15).shuffle(4).map(fails_at_3).random_map(noisy), COPIES),
    "pure copies": (lambda: gp.Dataset.range(15).shuffle(15), COPIES),
}


@pytest.mark.parametrize("case", RESUMED)
def test_the_consumer_resumes(cluster, case):
    build, mode = RESUMED[case]
    iterator, states, seen = iter(build().apply(mode)), [], []
    while len(seen) == len(states):
        states.append(json.dumps(iterator.state_dict()))
        seen += outcomes(iterator, 1)
    for position in range(0, len(states), len(states) // 8 + 1):
        resumed = iter(build().apply(mode))
        resumed.load_state_dict(json.loads(states[position]))
        assert outcomes(resumed) == seen[position:], f"restored at {position}"


@pytest.mark.parametrize(("mode", "copies"), [(ONCE, 1), (COPIES, 2)])
def test_a_killed_workers_part_is_redone(cluster, tmp_path, mode, copies):
    def die_once(x):
        if x == 70 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return x

    found = listed(gp.Dataset.range(100).map(die_once).apply(mode))
    assert (tmp_path / "died").exists()
    assert found == list(itertools.chain(*zip(*[range(100)] * copies, strict=True)))


def saved(folder):
    if not (folder / "saved").exists():
        gp.Dataset.range(30).map(lambda x: (x, f"row {x}")).save(folder / "saved")
    return gp.Dataset.load(folder / "saved")


def text_files(folder):
    for index in range(3):
        (folder / f"{index}.txt").write_text("".join(f"{index} {line}\n" for line in range(4 + index)))
    return gp.Dataset.list_files(str(folder / "*.txt"), seed=0)


STORED = {
    "loaded": lambda folder: saved(folder).shuffle(30, seed=0),
    "loaded and mapped": lambda folder: saved(folder).shuffle(30, seed=0).map(np.negative, on=0),
    "one reader": lambda folder: gp.TextLineDataset(text_files(folder)).map(len),
    "a reader for each file": lambda folder: text_files(folder).interleave(gp.TextLineDataset, 2),
    "whole files": lambda folder: text_files(folder).map(gp.read_file),
}


@pytest.mark.parametrize("case", STORED)
def test_files_are_read_in_both_modes(cluster, tmp_path, case):
    expected = sorted(listed(STORED[case](tmp_path)))
    assert sorted(listed(STORED[case](tmp_path).apply(ONCE))) == expected
    assert sorted(listed(STORED[case](tmp_path).apply(COPIES))) == sorted(2 * expected)


@pytest.mark.parametrize("mode", [ONCE, COPIES])
@pytest.mark.parametrize("store", ["cache", "snapshot"])
def test_a_file_cache_is_the_same_with_and_without_distribute(cluster, tmp_path, store, mode):
    def build():
        return getattr(gp.Dataset.range(20).map(logged(tmp_path / "log")), store)(tmp_path / "store", version=1)

    for _ in range(2):
        assert sorted(set(listed(build().apply(mode)))) == list(range(20))
    calls = len(read_log(tmp_path / "log"))
    assert listed(build()) == list(range(20))
    assert len(read_log(tmp_path / "log")) == calls <= (20 if mode is ONCE else 40)
