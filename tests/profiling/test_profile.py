import json
import threading

import numba
import numpy as np
import pytest

import gpupipe as gp
from gpupipe.core.columns import Dense
from gpupipe.devices.registry import CPU
from gpupipe.extend import Chunk, Table
from gpupipe.profiling.recorder import Recorder, Stage
from tests.support import listed

D = gp.Dataset


def taking(spend, seconds):
    return lambda value: (spend(seconds), value)[1]


def test_each_stage_gets_its_own_time(clock):
    dataset = D.range(12).map(taking(clock.work, 1), name="a").batch(4).map(taking(clock.sleep, 5), name="b")
    profile = dataset.profile(seconds=1000)
    assert (profile.elements, profile.seconds, profile.first_element_seconds) == (3, 27, 9)
    assert {stage.name: (stage.seconds, stage.cpu_seconds) for stage in profile.stages if stage.seconds} == {
        "map 'a'": (12, 12),
        "map 'b'": (15, 0),
    }
    assert [profile[name].elements for name in ("range", "map 'a'", "batch", "map 'b'")] == [12, 12, 3, 3]
    assert (profile.rate, profile["map 'a'"].rate, profile.bottleneck) == (3 / 27, 1, "map 'b'")
    assert str(profile).endswith("bottleneck: map 'b'")
    with pytest.raises(KeyError, match="batch"):
        profile["nothing"]


def test_the_step_can_be_the_bottleneck(clock):
    seen = []
    dataset = D.range(100).map(taking(clock.work, 1))
    profile = dataset.profile(seconds=9.5, step=lambda x: (seen.append(x), clock.work(2)))
    assert seen == [0, 1, 2, 3] and profile.elements == 4
    assert profile.bottleneck == "your step"


@pytest.mark.parametrize(
    "then",
    [
        lambda ds: ds,
        lambda ds: ds.prefetch(),
        lambda ds: ds.map(lambda batch: (print(end=""), batch)[1]),
    ],
)
def test_a_late_gather_is_blamed_on_its_source(clock, then):
    class SlowColumn(Dense):
        def resolve(self, ids):
            clock.sleep(len(ids))
            return Dense(self.array), ids

    class Disk(Table):
        def build_table(self):
            return Chunk.of(SlowColumn(np.arange(20)))

    profile = then(D(Disk()).shuffle(20).batch(5)).profile(seconds=1000)
    assert profile.bottleneck == "gather from disk"
    assert (profile["gather from disk"].seconds, profile["gather from disk"].elements) == (20, 20)
    assert [stage.name for stage in profile.stages[:3]] == ["disk", "gather from disk", "shuffle"]
    assert not any(stage.note for stage in profile.stages)


def test_a_stage_that_gathers_for_itself_says_so():
    rows = gp.Ragged.from_rows([[1], [2, 3], [4], []])
    profile = D.from_tensor_slices(rows).shuffle(4).padded_batch(2).profile()
    assert {stage.name: stage.note for stage in profile.stages if stage.note} == {
        "padded_batch": "includes gathering its input"
    }


def test_time_spent_on_another_thread_is_waiting(clock):
    recorder, consumer, producer = Recorder(), Stage("prefetch", "operation"), Stage("map", "operation")

    def produce():
        with recorder.span(producer) as span:
            recorder.feeders[consumer] = (span.lane,)
            clock.work(7)

    with recorder.span(consumer):
        thread = threading.Thread(target=produce)
        thread.start()
        thread.join()
        clock.work(1)
    assert (consumer.seconds, consumer.waiting_seconds, producer.seconds) == (1, 7, 7)


def test_prefetch_is_not_blamed_for_its_input(clock):
    profile = D.range(10).map(taking(clock.sleep, 1)).prefetch(1).profile(seconds=1000)
    assert (profile.bottleneck, profile["map"].seconds, profile["prefetch"].seconds) == ("map", 10, 0)


def test_compiling_is_a_stage_of_its_own():
    kernel = numba.njit(lambda x: x + 1)
    profile = D.range(2).map(lambda x: kernel(x)).profile()
    assert profile["compile kernels"].calls >= 1 and profile.bottleneck != "compile kernels"


def test_an_endless_dataset_stops_at_either_limit(device):
    endless = D.from_tensor_slices(np.arange(6)).to_device(device).repeat().batch(2)
    assert endless.profile(1000).elements == 1000
    assert endless.profile(seconds=1e-9).elements >= 1
    assert D.range(0).profile().elements == 0


def test_it_claims_no_pass_and_leaves_nothing_behind():
    def build():
        return D.range(20).shuffle(20, seed=1).prefetch()

    dataset, seen = build(), []
    dataset.profile(3, step=seen.append)
    assert "gather" not in vars(CPU)
    assert not [thread for thread in threading.enumerate() if thread.name == "gpupipe-prefetch"]
    first = listed(dataset)
    assert first == listed(build()) and first[:3] == seen


def test_an_error_is_raised_as_it_is():
    with pytest.raises(KeyError):
        D.range(5).map(lambda x: {0: 1, 1: 2}[int(x)]).profile()
    assert "gather" not in vars(CPU)


@pytest.mark.parametrize(("argument", "value"), [("elements", 0), ("seconds", 0), ("seconds", np.nan), ("step", 3)])
def test_bad_arguments(argument, value):
    with pytest.raises((ValueError, TypeError), match=argument):
        D.range(3).profile(**{argument: value})


def test_the_timeline_has_a_track_for_each_thread(tmp_path):
    name = '"</script>\n'
    profile = D.from_tensor_slices(np.arange(8)).batch(4, name=name).prefetch().profile(step=np.sum)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    threads = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    where = {event["name"]: threads[event["tid"]] for event in events if event["ph"] == "X"}
    assert where[f"batch {name!r}"] == where["gather from from_tensor_slices"] == "gpupipe-prefetch"
    assert where["prefetch"] == where["your step"] == threading.current_thread().name
    assert sum(event["name"] == "your step" for event in events) == 2
