import collections
import itertools
import json
import math
import threading
import time

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.arrays import device_of
from gpupipe.ops.parallel import tuning
from tests.support import assert_resumes, listed, outcomes

MODES = {
    "serial": {},
    "threads": {"num_parallel_calls": 3},
    "tuned": {"num_parallel_calls": gp.AUTOTUNE},
    "processes": {"num_parallel_calls": 2, "processes": True},
}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def numbers(count=None):
    return gp.Dataset.from_generator(lambda: itertools.islice(itertools.count(), count), np.int64, ())


@every_mode
@pytest.mark.parametrize("source", [gp.Dataset.range, numbers])
def test_order_is_kept(mode, source, device):
    def uneven(x):
        time.sleep(0.002 * (int(x) % 50 == 0))
        return {"x": x * 2, "text": str(int(x)), "row": np.arange(int(x) % 3)}

    ds = source(300).to_device(device).map(uneven, **mode)
    expected = [{"x": 2 * i, "text": b"%d" % i, "row": list(range(i % 3))} for i in range(300)]
    assert listed(ds) == expected
    assert [x for batch in listed(ds.padded_batch(64)) for x in batch["x"]] == list(range(0, 600, 2))


@every_mode
def test_a_pure_function_that_cannot_be_lifted(mode):
    ds = gp.Dataset.from_tensor_slices({"x": np.arange(500), "y": np.arange(500)})
    ds = ds.map(lambda x: math.sqrt(x - 1), on="x", **mode)
    assert "on demand" not in ds.explain() and "lifted to" not in ds.explain()
    assert outcomes(ds) == ["ValueError", *({"x": math.sqrt(i - 1), "y": i} for i in range(1, 500))]


def test_a_pure_functions_state_restores_with_any_workers():
    def build(calls):
        return gp.Dataset.range(20).map(lambda x: math.sqrt(x), calls).shuffle(20, seed=0).batch(3)

    assert assert_resumes(lambda: build(3), lambda: build(None)) == assert_resumes(
        lambda: build(None), lambda: build(3)
    )


def test_numbers_made_from_text_are_on_the_pipelines_device(device):
    ds = gp.Dataset.from_tensor_slices(["a", "bc"]).to_device(device)
    for function in (lambda text: len(text), gp.hash_bucket(4)):
        assert device_of(next(iter(ds.map(function).batch(2)))).startswith(device)


@every_mode
def test_errors_stay_in_place(mode):
    def picky(x):
        time.sleep(0)
        if x == 7:
            next(iter(()))
        return (x, x) if x == 5 else 12 // int(x - 3)

    ds = gp.Dataset.from_generator(lambda: [0, 1, "a", 3, 4, 5, 6, 7], np.int64).map(picky, **mode)
    assert outcomes(ds) == [-4, -6, "SpecError", "ZeroDivisionError", 12, "SpecError", 4, "RuntimeError"]
    assert outcomes(ds.batch(4)) == ["SpecError", "ZeroDivisionError", "SpecError", [-4, -6, 12, 4], "RuntimeError"]


@pytest.mark.parametrize(
    ("saved", "restored"),
    [("threads", "serial"), ("serial", "tuned"), ("processes", "threads"), ("tuned", "processes")],
)
@pytest.mark.parametrize("source", [gp.Dataset.range, numbers])
def test_a_state_restores_with_any_workers(saved, restored, source):
    def build(mode):
        draw = source(8).shuffle(3, seed=1).random_map(lambda x, rng: (x, 8 // int(x), rng.random()), 2, **MODES[mode])
        return draw.batch(2)

    assert "ZeroDivisionError" in assert_resumes(lambda: build(saved), lambda: build(restored))


def test_no_call_is_repeated_or_lost_across_a_restore():
    seen = []
    ds = gp.Dataset.range(40).map(lambda x: seen.append(int(x)) or x, num_parallel_calls=4)
    with iter(ds) as first:
        head = [next(first) for _ in range(10)]
        while len(seen) < 14:
            time.sleep(0.001)
        state = json.dumps(first.state_dict())
    second = iter(ds)
    second.load_state_dict(json.loads(state))
    assert listed([*head, *second]) == sorted(seen) == list(range(40))


@pytest.mark.parametrize("source", [gp.Dataset.range, numbers])
def test_calls_run_at_the_same_time(source):
    barrier = threading.Barrier(4, timeout=20)
    ds = source(4).map(lambda x: (barrier.wait(), x)[1], num_parallel_calls=4)
    assert listed(ds) == [0, 1, 2, 3]


@pytest.mark.parametrize(("mode", "most"), [("threads", 3), ("tuned", 5), ("processes", 5)])
def test_pulls_stay_within_demand_and_the_buffer(mode, most):
    pulled = []
    ds = gp.Dataset.from_generator(lambda: (pulled.append(i) or i for i in itertools.count()), np.int64, ())
    with iter(ds.map(lambda x: time.sleep(0) or x, **MODES[mode]).batch(5)) as iterator:
        next(iterator)
        time.sleep(0.05)
        assert 5 <= len(pulled) <= 5 + most


@every_mode
def test_a_blocked_input_holds_back_no_finished_element(mode):
    asked = threading.Semaphore(0)

    def answers():
        for i in range(12):
            assert i % 3 or asked.acquire(timeout=20)
            yield i

    iterator = iter(gp.Dataset.from_generator(answers, np.int64, ()).map(lambda x: time.sleep(0) or x, **mode).batch(3))
    for start in range(0, 12, 3):
        asked.release()
        assert next(iterator).tolist() == [start, start + 1, start + 2]


def test_a_lifted_function_starts_no_worker():
    before = set(threading.enumerate())
    with iter(gp.Dataset.range(10).map(lambda x: x + 1, 4, processes=True)) as iterator:
        assert next(iterator) == 1
        assert set(threading.enumerate()) <= before


def test_system_exit_in_a_thread_reaches_the_consumer():
    def leave(x):
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        list(gp.Dataset.range(4).map(leave, 2))


def test_explain_and_arguments():
    ds = gp.Dataset.range(3)
    assert "on 2 threads" in ds.map(print, 2).explain()
    assert "tuned number of worker processes" in ds.map(print, processes=True).explain()
    with pytest.raises(TypeError, match="num_parallel_calls says how many"):
        ds.map(print, processes=4)
    with pytest.raises(ValueError, match="at least 1"):
        ds.random_map(print, 0, 0)


@pytest.mark.parametrize(("useful", "waiting", "expected"), [(8, 0.9, 8), (1, 0.9, 2), (100, 0.9, 32), (8, 0.0, 2)])
def test_the_worker_count_settles_where_more_do_not_help(useful, waiting, expected):
    workers, now, counts = tuning.WorkerCount(2, 32), 0.0, collections.Counter()
    for _ in range(5000):
        step = 0.01 / min(workers.count, useful)
        now += step
        workers.record(1, waiting * step, now)
        counts[workers.count] += 1
    assert counts[expected] > 4000


def test_autotune_adds_threads_for_a_function_that_waits():
    threads = set()
    ds = gp.Dataset.counter().map(lambda x: threads.add(threading.get_ident()) or time.sleep(0.01) or x, gp.AUTOTUNE)
    assert any(len(threads) >= 8 for _ in ds.take(3000))


def test_buffers_share_one_budget():
    first, second = tuning.Allowance(), tuning.Allowance()
    assert first.grow_to(tuning.BUDGET_BYTES // 4) and first.grow_to(tuning.BUDGET_BYTES * 0.6)
    assert not second.grow_to(tuning.BUDGET_BYTES * 0.6)
    del first
    assert second.grow_to(tuning.BUDGET_BYTES * 0.6)


def draws(seed=0, **options):
    return gp.Dataset.range(12).random_map(lambda x, rng: rng.integers(1 << 62), seed, **options)


@every_mode
def test_draws_depend_on_seed_pass_and_position_alone(mode):
    ds, reference = draws(**mode), draws()
    first, second = listed(ds), np.concatenate(list(ds.batch(5))).tolist()
    assert [first, second] == [listed(reference), listed(reference)]
    assert len({*first, *second, *listed(draws(1)), *listed(draws(None))}) == 48


def test_draws_differ_between_repeats_operations_and_shards():
    assert len(set(listed(draws().repeat(2)))) == 24
    assert all(a != b for a, b in draws().random_map(lambda x, rng: (x, rng.integers(1 << 62)), 0))
    for index in range(3):
        shard = gp.Dataset.range(12).shard(3, index).random_map(lambda x, rng: rng.integers(1 << 62), 0)
        assert listed(shard) == listed(draws())[index::3]


def test_the_generator_is_the_elements_own_and_comes_last(device):
    kept = []
    pairs = gp.Dataset.from_tensor_slices(([1, 2], [3, 4])).to_device(device)
    assert listed(pairs.random_map(lambda a, b, rng: kept.append(rng) or a + b, 0)) == [4, 6]
    assert type(kept[0]) is np.random.Generator and kept[0] is not kept[1]
    assert len({child.random() for rng in kept for child in [*rng.spawn(1), *rng.spawn(1)]}) == 4
    assert listed(pairs.random_map(lambda b, rng: b + rng.integers(5, 6), 0, on=1)) == [(1, 8), (2, 9)]


def test_draws_are_uniform_and_unrelated_to_their_neighbours():
    (values,) = gp.Dataset.range(10_000).random_map(lambda x, rng: rng.random(), 3).batch(10_000)
    assert np.histogram(values, 10, (0, 1))[0].min() > 900
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.04
