import collections
import gc
import itertools
import json
import threading

import numpy as np
import pytest

import gpupipe as gp
from tests.support import assert_resumes, assert_same, listed, outcomes

INT = gp.TensorSpec((), np.int64)
Pair = collections.namedtuple("Pair", "x y")


def of(values, *types, **options):
    return gp.Dataset.from_generator(lambda: iter(values), *types, **options)


@pytest.mark.parametrize("make", [lambda: (i for i in range(3)), lambda: [0, 1, 2], lambda: np.arange(3)])
def test_any_iterable_is_made_anew_for_each_pass_and_repeat(make):
    calls = []
    ds = gp.Dataset.from_generator(lambda: calls.append(1) or make(), output_signature=INT)
    assert ds.element_spec == INT and ds.explain() and not calls
    assert listed(ds) == [0, 1, 2]
    assert listed(ds.repeat(2)) == [0, 1, 2] * 2
    assert len(calls) == 3


def test_with_types_alone_shapes_and_ranks_may_differ():
    values = [1, [2, 3], [[4]], [], 5]
    assert listed(of(values, np.int64)) == values
    assert sorted(map(str, listed(of(values, np.int64).shuffle(3, seed=0)))) == sorted(map(str, values))
    assert of(values, np.int64).element_spec == gp.TensorSpec(None, np.int64)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.float16, "bfloat16"])
def test_values_are_converted(dtype):
    for element in of([[1], (1,), np.ones(1), [True]], dtype, [1]):
        assert element.dtype == gp.TensorSpec((), dtype).dtype and element.tolist() == [1]


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (300, np.int8),
        (1.7, np.int64),
        (-1, np.uint64),
        (2**63, np.int64),
        (2.0**63, np.int64),
        (2**70, np.int64),
        (float("nan"), np.int32),
        (2, bool),
        (1e300, np.float32),
        (1j, np.float32),
        ("1", np.int64),
        (None, np.int64),
    ],
)
def test_a_lossy_conversion_is_an_error_in_its_place(value, dtype):
    ds = of([1, value, 0], dtype, ())
    assert outcomes(ds) == [1, "SpecError", 0]
    assert outcomes(ds.batch(3)) == ["SpecError", [1, 0]]


def test_integers_beyond_int64_are_judged_one_by_one():
    values = [(np.full(300, row), number) for row, number in enumerate([1, 2**63, 2**70, 2, -1, 2**64 - 1])]
    ds = of(values, (np.int64, np.uint64), ([300], []))
    first, second, batch = outcomes(ds.batch(6))
    assert first == second == "SpecError"
    assert ([row[0] for row in batch[0]], batch[1]) == ([0, 1, 3, 5], [1, 2**63, 2, 2**64 - 1])
    with pytest.raises(gp.SpecError, match="at element 2"):
        next(iter(ds.batch(6)))
    assert_resumes(lambda: ds.batch(3))


def test_times_change_unit_and_may_be_missing():
    days = np.array(["2024-01-02", "NaT"], "datetime64[D]")
    assert_same(next(iter(of([days], "datetime64[s]"))), days.astype("datetime64[s]"))


def test_an_iterator_is_never_rewound_and_goes_on_after_its_error():
    class Rewinding:
        def __iter__(self):
            self.count = 0
            return self

        def __next__(self):
            self.count += 1
            if self.count > 5:
                raise StopIteration
            return 6 // (3 - self.count)

    assert outcomes(gp.Dataset.from_generator(Rewinding, int).batch(2), 9) == [[3, 6], "ZeroDivisionError", [-6, -3]]


def test_floats_round_and_keep_nan_and_infinity():
    values = [0.1, float("nan"), float("inf"), 2**53 + 1]
    assert_same(next(iter(of(values, np.float32, ()).batch(4))), np.array(values, np.float32))


@pytest.mark.parametrize("dtype", [bytes, str])
def test_text(dtype):
    assert list(of(["foo", b"bar", "é\0"], dtype, ())) == [b"foo", b"bar", "é\0".encode()]
    assert outcomes(of([["a", "b"], [], 3, "c"], dtype)) == [[b"a", b"b"], [], "SpecError", b"c"]


@pytest.mark.parametrize("tail", [lambda ds: ds, lambda ds: ds.prefetch(2), lambda ds: ds.prefetch()])
@pytest.mark.parametrize(
    ("bad", "found"),
    [
        (([1, 2], "x"), "dtype=bytes"),
        (([1, 2, 3], 4), r"shape=\(3,\)"),
        (([1, 2],), r"found \(\*,\)"),
        ([[1, 2], 3], r"found \*"),
        (([1, 2], {"a": 1}), "'a'"),
    ],
)
def test_a_wrong_element_is_named_and_the_pass_goes_on(tail, bad, found):
    iterator = iter(tail(of([([1, 2], 3), bad, ([4, 5], 6)], (np.int64, np.int64), ([2], []))))
    assert listed([next(iterator)]) == [([1, 2], 3)]
    with pytest.raises(gp.SpecError, match=f"(?s)expected.*{found}.*at element 1"):
        next(iterator)
    assert listed(iterator) == [([4, 5], 6)]


def test_nests(device):
    signature = {"b": Pair(INT, gp.TensorSpec([None], np.int32)), "a": gp.RaggedSpec((None, None), np.int8)}
    values = [{"a": gp.Ragged.from_rows([[i], [1, 2]]), "b": (i, [7] * i)} for i in range(4)]
    found = assert_resumes(lambda: of(values, output_signature=signature).to_device(device))
    assert found == [{"a": [[i], [1, 2]], "b": Pair(i, [7] * i)} for i in range(4)]


def test_an_error_of_the_generator_keeps_its_type_and_the_elements_before_it():
    def generate():
        yield from range(3)
        raise KeyError("mine")

    assert outcomes(gp.Dataset.from_generator(generate, np.int64).batch(2)) == [[0, 1], "KeyError", [2]]


@pytest.mark.parametrize("select", [lambda ds: ds.skip(5), lambda ds: ds.shard(2, 0)])
def test_an_error_that_kills_the_generator_is_never_dropped(select):
    assert "ZeroDivisionError" in outcomes(select(gp.Dataset.from_generator(lambda: (1 // i for i in [1, 0, 1]), int)))


def test_args_are_numpy_values_and_bytes():
    def generate(count, text, array):
        assert type(count) is np.int64 and isinstance(text, bytes) and text == "hi"
        array += 1
        yield from [array] * count

    ds = gp.Dataset.from_generator(generate, np.int64, args=(2, "hi", [1]))
    assert listed(ds.repeat(2)) == [[2]] * 4


@pytest.mark.parametrize("size", [3, 1000])
def test_a_refilled_array_keeps_each_elements_values(size):
    def generate():
        array = np.zeros(size, np.float32)
        for i in range(10):
            array[:] = i
            yield array

    ds = gp.Dataset.from_generator(generate, output_signature=gp.TensorSpec([size], np.float32))
    assert [element[-1] for element in list(ds)] == list(range(10))
    assert np.concatenate(list(ds.batch(4)))[:, 0].tolist() == list(range(10))


def test_nothing_is_pulled_past_demand():
    pulled = []
    ds = gp.Dataset.from_generator(lambda: (pulled.append(i) or i for i in itertools.count()), np.int64, ())
    for pipeline, expected in [(ds, 1), (ds.batch(5), 5), (ds.shuffle(10).batch(5), 14), (ds.take(3).batch(9), 3)]:
        pulled.clear()
        next(iter(pipeline))
        assert len(pulled) == expected


@pytest.mark.parametrize("prefetch", [0, 2])
@pytest.mark.parametrize("how", ["exhausted", "closed", "dropped"])
@pytest.mark.parametrize("kind", ["finally", "del"])
def test_an_endless_generator_is_released(how, prefetch, kind):
    events = []

    def generate():
        try:
            yield from itertools.count()
        finally:
            events.append("finally")

    class Endless:
        def __iter__(self):
            return self

        def __next__(self):
            return 1

        def __del__(self):
            events.append("del")

    make = generate if kind == "finally" else Endless
    ds = gp.Dataset.from_generator(make, np.int64, finalize=lambda: events.append("finalize"))
    gc.disable()
    try:
        iterator = iter(ds.prefetch(prefetch).take(2))
        next(iterator)
        if how == "exhausted":
            list(iterator)
        elif how == "closed":
            iterator.close()
        else:
            del iterator
        assert events == [kind, "finalize"]
    finally:
        gc.enable()


def test_finalize_runs_once_for_each_generator_that_was_opened():
    events = []
    ds = of([1, 2], np.int64, finalize=lambda: events.append(1))
    iter(ds).close()
    list(ds.take(0))
    assert not events
    list(ds.repeat(3))
    assert len(events) == 3


def mixed():
    for i in range(12):
        yield (
            "bad" if i == 5 else (np.arange(i % 3, dtype=np.int32), i if i % 2 else float(i), f"t{i}", [[1], 2][i % 2])
        )


@pytest.mark.parametrize(
    "tail",
    [
        lambda ds: ds,
        lambda ds: ds.prefetch(3),
        lambda ds: ds.shuffle(4, seed=1).repeat(2),
        lambda ds: ds.map(lambda a, b, c, d: (a, b, c)).padded_batch(3),
    ],
)
def test_replay_resumes_anywhere(tail):
    types, shapes = (np.int64, np.int64, str, np.int8), ([None], [], [], None)
    assert "SpecError" in assert_resumes(lambda: tail(gp.Dataset.from_generator(mixed, types, shapes)))


def state_after(ds, count):
    iterator = iter(ds)
    for _ in range(count):
        next(iterator)
    return iterator.state_dict()


@pytest.mark.parametrize("other", [[[1], [2, 4], [5]], [[1, 2], [3], [5]], [[1]], [[1], [[2, 3]], [5]]])
def test_a_replay_that_differs_is_refused(other):
    iterator = iter(of(other, np.int64))
    iterator.load_state_dict(state_after(of([[1], [2, 3], [5]], np.int64), 2))
    for _ in range(2):
        with pytest.raises(gp.CheckpointError, match="deterministic"):
            next(iterator)


def test_the_state_does_not_grow():
    ds = gp.Dataset.from_generator(itertools.count, np.int64, ()).batch(1000)
    assert len(json.dumps(state_after(ds, 50))) < len(json.dumps(state_after(ds, 1))) + 10


def test_an_iterator_with_its_own_state_is_not_replayed():
    pulled = []

    class Resumable:
        def __init__(self):
            self.state = {"next": 0}

        def __iter__(self):
            return self

        def __next__(self):
            if self.state["next"] == 8:
                raise StopIteration
            pulled.append(self.state["next"])
            self.state["next"] += 1
            return pulled[-1]

        def state_dict(self):
            return self.state

        def load_state_dict(self, state):
            self.state = state

    ds = gp.Dataset.from_generator(Resumable, np.int64)
    assert assert_resumes(lambda: ds.prefetch(2)) == list(range(8))
    iterator = iter(ds)
    iterator.load_state_dict(state_after(ds, 6))
    pulled.clear()
    assert listed(iterator) == pulled == [6, 7]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs output_signature"),
        ({"output_signature": np.int64}, "TensorSpec"),
        ({"output_signature": INT, "output_types": np.int64}, "not both"),
        ({"output_types": (int, int), "output_shapes": ([],)}, "not arranged"),
        ({"output_types": int, "args": "text"}, "tuple"),
        ({"output_types": int, "args": (object(),)}, "capture"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(TypeError, match=message):
        gp.Dataset.from_generator(list, **options)


def test_args_from_inside_flat_map():
    def inner(count, text):
        return gp.Dataset.from_generator(lambda n, t: [t] * n, bytes, (), args=(count, text))

    ds = gp.Dataset.from_tensor_slices(([2, 1], ["a", "b"]))
    assert assert_resumes(lambda: ds.flat_map(inner)) == [b"a", b"a", b"b"]


@pytest.mark.parametrize("calls", [None, 10])
def test_ten_at_once_inside_interleave(calls):
    def inner(i):
        return gp.Dataset.from_generator(lambda: (10 * i + j for j in range(3)), np.int64).repeat(2).prefetch(5)

    found = listed(gp.Dataset.range(10).interleave(inner, cycle_length=10, num_parallel_calls=calls))
    assert found == [10 * i + j for j in [0, 1, 2] * 2 for i in range(10)]


def test_prefetched_generators_can_meet_at_a_barrier():
    barrier = threading.Barrier(3, timeout=20)

    def generate(i):
        yield i
        barrier.wait()
        yield i + 3

    def inner(i):
        return gp.Dataset.from_generator(generate, np.int64, args=(i,)).prefetch(2)

    assert listed(gp.Dataset.range(3).interleave(inner, cycle_length=3)) == list(range(6))


def test_a_list_of_types_is_one_type_for_each_component():
    pairs = gp.Dataset.from_generator(lambda: [(1, [2.5])], [np.int8, np.float32], [[], [None]])
    assert pairs.element_spec == (gp.TensorSpec((), np.int8), gp.TensorSpec((None,), np.float32))
    assert listed(pairs) == [(1, [2.5])]
