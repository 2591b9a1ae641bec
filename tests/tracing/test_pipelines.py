"""Map functions inside pipelines: effects, captured values, specs, `explain` and `gp.vectorized`."""

import functools
import itertools
import math
import warnings

import numpy as np
import pytest

import gpupipe as gp
from gpupipe.devices.registry import get_device
from gpupipe.tracing import lifting
from tests.support import assert_resumes, assert_same, listed, outcomes

X = np.arange(40, dtype=np.float32).reshape(10, 4)
Y = np.arange(10)
M = np.arange(4, dtype=np.float32)


def table():
    return gp.Dataset.from_tensor_slices((X, Y))


def normalise(x, y):
    return (x - M) * 0.5, y


def test_random_numbers_counters_and_print_run_once_per_element(capsys):
    counter = itertools.count()
    assert len(set(listed(gp.Dataset.range(9).map(lambda i: i * 0 + np.random.rand())))) == 9
    assert listed(gp.Dataset.range(5).map(lambda i: i + next(counter))) == [0, 2, 4, 6, 8]
    assert listed(gp.Dataset.range(100).map(lambda i: print(i) or i).take(3)) == [0, 1, 2]
    assert capsys.readouterr().out == "0\n1\n2\n"


def test_a_write_to_a_captured_array_happens_once_per_element():
    total = np.zeros(())
    dataset = gp.Dataset.range(5).map(lambda i: np.add(total, i, total) + 0)
    assert listed(dataset) == [0, 1, 3, 6, 10]


@pytest.mark.parametrize("size", [4, 100_000])
def test_captured_values_may_change_between_passes(size, device):
    scale, shift, names = 1, np.zeros(size), {"zero": 0.0}
    dataset = gp.Dataset.range(3).to_device(device).map(lambda i: (i * scale + (shift + 1)[i], i * names["zero"]))
    assert [a for a, _ in listed(dataset)] == [1, 2, 3]
    scale = 10
    assert [a for a, _ in listed(dataset)] == [1, 11, 21]
    shift += 1
    assert [a for a, _ in listed(dataset)] == [2, 12, 22]
    names["zero"] = -0.0
    assert np.signbit([b for _, b in listed(dataset)]).all()


def test_a_function_that_stops_being_pure_is_noticed():
    helper, seen = abs, []
    dataset = gp.Dataset.range(3).map(lambda i: (helper(i), i)[1])
    assert listed(dataset) == [0, 1, 2]
    helper = seen.append
    assert listed(dataset) == seen == [0, 1, 2]


def test_later_passes_reuse_the_trace(monkeypatch):
    traces = []
    trace = lifting.trace
    monkeypatch.setattr(lifting, "trace", lambda *args: traces.append(1) or trace(*args))
    for _ in range(3):
        assert listed(gp.Dataset.range(2).map(lambda i: i + M[1] + 1234)) == [1235, 1236]
    assert len(traces) == 1


def test_the_order_of_a_dicts_keys_is_seen():
    def values(d):
        return tuple(d.values())

    for data in ({"a": Y, "b": -Y}, {"b": -Y, "a": Y}):
        assert listed(gp.Dataset.from_tensor_slices(data).map(values))[1] == tuple(v[1] for v in data.values())


def test_changing_the_input_or_a_batch_leaves_the_source_alone(device):
    def function(d):
        d["x"] += 1
        d["same"] = d["y"]
        return d

    source = {"x": X.copy(), "y": Y.copy()}
    dataset = gp.Dataset.from_tensor_slices(source).to_device(device).map(function).batch(10)
    assert "lifted to whole chunks" in dataset.explain()
    for _ in range(2):
        (batch,) = dataset
        batch["same"] += 5
        assert_same(batch, {"x": X + 1, "y": Y, "same": Y + 5})
        batch["x"] += 1
        batch["y"] += 1
    assert_same(source, {"x": X, "y": Y})


def test_before_and_after_batch(device):
    def shuffled():
        return table().to_device(device).shuffle(10, seed=0)

    expected = listed(normalise(x, y) for x, y in table().shuffle(10, seed=0).batch(4))
    for build in (lambda: shuffled().map(normalise).batch(4), lambda: shuffled().batch(4).map(normalise)):
        assert "map: lifted to whole chunks" in build().explain()
        assert assert_resumes(build) == expected


def test_gather_and_arithmetic_are_one_kernel_and_constants_go_up_once(double, monkeypatch):
    device, uploads = get_device("cuda:0"), []
    asarray = device.asarray
    monkeypatch.setattr(device, "asarray", lambda array: uploads.append(array) or asarray(array))
    dataset = gp.Dataset.from_tensor_slices(X).to_device("cuda").batch(4).map(lambda x: (x - M) * 0.5 + 1)
    assert listed(dataset) == listed((x - M) * 0.5 + 1 for x in (X[:4], X[4:8], X[8:]))
    assert sum(array.shape == M.shape for array in uploads) == 1
    assert set(double.launched) == {"elementwise"}
    double.launched.clear()
    assert len(listed(gp.Dataset.from_tensor_slices(X).to_device("cuda").shuffle(10).map(lambda x: x * M + 1))) == 10
    assert "elementwise" in double.launched
    assert not any(name.startswith("gather") for name in double.launched)
    assert not double.counts["array_operations"]


def test_a_branch_that_is_not_taken_does_not_warn():
    dataset = gp.Dataset.from_tensor_slices(np.array([-1.0, 1.0])).map(lambda x: np.log(x) if x > 0 else x)
    with warnings.catch_warnings(action="error"):
        assert listed(dataset) == [-1, 0]


def test_numpys_error_settings_apply_to_each_element():
    with np.errstate(divide="raise"):
        assert outcomes(gp.Dataset.range(-1, 2).map(lambda i: 1 / i)) == [-1, "FloatingPointError", 1]


def test_element_specs():
    spec = gp.TensorSpec
    assert table().map(normalise).element_spec == (spec((4,), np.float32), spec((), np.int64))
    batches = table().batch(4).map(lambda x, y: (x[:, :2], x[:3], x.sum(0), len(y), "a"))
    assert batches.element_spec == (
        spec((None, 2), np.float32),
        spec((None, 4), np.float32),
        spec((4,), np.float32),
        spec((), np.int64),
        spec((), bytes),
    )


def test_explain_says_why():
    assert "per element, on demand: it uses `print`" in table().map(print).explain()
    assert "per element: np.unique is not traced" in table().map(lambda x, y: np.unique(x)).explain()
    assert "per element: it works on text" in gp.Dataset.from_list(["a"]).map(lambda s: s.upper()).explain()
    assert "only where neighbouring elements differ" in table().batch(4).map(lambda x, y: x.sum()).explain()


def test_vectorized_gets_many_rows_at_once(device):
    function = gp.vectorized(lambda x, y: {"sum": x.sum(axis=1) + y, "rows": y * 0 + len(y)})
    assert function.pure
    found = listed(table().to_device(device).map(function))
    assert [each["sum"] for each in found] == (X.sum(1) + Y).tolist()
    assert max(each["rows"] for each in found) > 1
    assert function(X[1], Y[1])["sum"] == 23


def test_vectorized_blames_the_element_that_raised():
    def function(y):
        y += 1
        if (y % 4 == 0).any():
            raise KeyError("bad")
        return y

    assert not gp.vectorized(function).pure
    dataset = gp.Dataset.range(9).map(gp.vectorized(function))
    assert outcomes(dataset.batch(7)) == ["KeyError", "KeyError", [1, 2, 3, 5, 6, 7, 9]]


@pytest.mark.parametrize("function", [lambda y: y.sum(), lambda y: y[1:], lambda y: (y, 1), lambda y: None])
def test_vectorized_needs_a_row_for_each_row(function):
    with pytest.raises(gp.SpecError, match="one row for each row"):
        next(iter(gp.Dataset.range(5).map(gp.vectorized(function))))


def test_vectorized_with_ragged_rows_text_and_a_reused_buffer():
    rows = gp.Dataset.from_tensor_slices(gp.Ragged.from_rows([[1, 2], [3, 4], [5], []]))
    assert listed(rows.map(gp.vectorized(lambda x: x.sum(axis=1)))) == [3, 7, 5, 0]
    assert listed(gp.Dataset.from_list(["US", "UK"]).filter(gp.vectorized(lambda text: text == "US"))) == [b"US"]
    to_ragged = gp.vectorized(lambda n: gp.Ragged.from_rows([np.arange(each) for each in n]))
    assert listed(gp.Dataset.range(3).map(to_ragged)) == [[], [0], [0, 1]]
    buffer = np.zeros((8, 1), np.int64)
    reuses = gp.vectorized(lambda n: np.negative(n[:, None], out=buffer[: len(n)]))
    assert listed(list(gp.Dataset.range(4).map(reuses))) == [[0], [-1], [-2], [-3]]


def test_identity_tests_give_what_a_loop_gives():
    numbers = gp.Dataset.range(4)
    assert listed(numbers.filter(lambda x: bool(x % 2) is True)) == [1, 3]
    assert listed(numbers.map(lambda x: [bool(y) is False for y in (x, x - 1)][1])) == [False, True, False, False]
    assert listed(gp.Dataset.from_list(["a", "b"]).filter(lambda text: (text == "a") is not True)) == [b"b"]
    assert "lifted" in numbers.map(lambda x, by=None: (x, by is None)).explain()


def test_functions_are_passed_by_their_documented_names():
    numbers = gp.Dataset.range(2).map(gp.vectorized(fn=lambda x: x + 1)).random_map(fn=lambda x, rng: x, seed=0)
    assert listed(numbers) == [1, 2]


@pytest.mark.parametrize("table_on_device", [False, True])
def test_one_index_out_of_range_costs_only_its_element(device, table_on_device):
    rows = get_device(device).asarray(X) if table_on_device else X
    indices = gp.Dataset.from_tensor_slices(np.array([1, 10, 2])).to_device(device)
    found = indices.map(lambda i: (rows[i], np.float32(i)))
    assert outcomes(found) == [(X[1].tolist(), 1), "IndexError", (X[2].tolist(), 2)]
    assert type(next(iter(found))[0]) is type(get_device(device).asarray(X))
    assert listed(indices.map(lambda i: rows[i] if i < 10 else rows[0]).batch(3)) == [X[[1, 0, 2]].tolist()]
    assert outcomes(indices.filter(lambda i: rows[i].sum() > 0)) == [1, "IndexError", 2]
    assert listed(found.ignore_errors().batch(2)) == [(X[1:3].tolist(), [1, 2])]


HALVE = functools.partial(np.multiply, 0.5)
STEPS = {np.uint8: 1, len: 1, normalise: 1}
KNOWN = {np, normalise, HALVE}


@pytest.mark.parametrize(
    "function",
    [
        lambda i, how=np.mean: i + (how == np.mean),
        lambda i, how=math.sqrt: i + (how in (math.exp, math.sqrt)),
        lambda i, how=np.sum: i + {np.sum: 1}.get(how, 0),
        lambda i, kind=np.uint8: i + STEPS.get(kind, 0),
        lambda i: i + (len in STEPS) * (np in KNOWN),
        lambda i, how=normalise: i + STEPS.get(how, 0) * (how in KNOWN) * (HALVE in KNOWN),
        lambda i, library=math: i + (library == math),
        lambda i: i + ("float32" in str(np.float32)),
    ],
)
def test_a_function_that_chooses_by_a_type_or_a_function(function):
    dataset = gp.Dataset.range(3).map(function)
    assert listed(dataset) == [1, 2, 3]
    assert "lifted" in dataset.explain()


def test_a_vectorized_result_is_copied_only_if_something_else_refers_to_it():
    kept, addresses = [], []

    def function(x):
        new, twice = x + 1, x + 2
        kept.append(x + 3)
        addresses.append(new.ctypes.data)
        return new, twice, twice, kept[-1], kept[-1][:]

    (batch,) = gp.Dataset.range(4).map(gp.vectorized(function)).batch(4)
    assert [batch[0].ctypes.data] == addresses
    for component in batch:
        component += 10
    assert [int(component[0]) for component in (*batch, kept[0])] == [11, 12, 12, 13, 13, 3]
