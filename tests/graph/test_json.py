import json
import subprocess
import sys
from collections import OrderedDict, namedtuple
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gpupipe as gp
from gpupipe.extend import Node, data
from gpupipe.graph import document, externals, from_json, to_json
from tests.support import assert_same, listed

D = gp.Dataset
Point = namedtuple("Point", "x y")


def double(x):
    return 2 * x


class Holder(Node):
    value: object = data()

    def open(self, context, state):
        raise NotImplementedError


def rewritten(dataset, change):
    """A graph with other content and a checksum to match."""
    graph = json.loads(to_json(dataset))
    del graph["checksum"]
    change(graph)
    return json.dumps(graph | {"checksum": document.checksum(graph)})


@pytest.mark.parametrize(
    "value",
    [
        *(None, True, 2**70, -0.0, float("nan"), float("-inf"), 1 + 2j, "é\udc80", b"\xff\0", b"", ...),
        *([1, (2, [3])], {"$": 1, 2: (), (3, b"k"): {}}, OrderedDict(b=1, a=2), Point(1, Point((), "a"))),
        *(np.float16(1.5), np.array(3), np.zeros((0, 2), np.int8), np.array([1, 2], "datetime64[s]")),
        *(np.array([1.5], ml_dtypes.bfloat16), np.dtype(ml_dtypes.bfloat16), np.dtype(bytes), np.dtype("u2")),
        *(
            gp.TensorSpec((None, 2), bytes),
            gp.RaggedSpec((2, None), "int8"),
            gp.DatasetSpec({"a": gp.TensorSpec(None)}),
        ),
        *(Path("a/b"), range(1, 9, 2)),
    ],
    ids=lambda value: type(value).__name__,
)
def test_values_are_written_out(value):
    dataset = D(Holder(value))
    assert externals(dataset) == {"Holder": Holder}
    found = from_json(to_json(dataset), {"Holder": Holder}).node.value
    assert (type(found), repr(found)) == (type(value), repr(value))


@pytest.mark.parametrize(
    "tensors",
    [
        np.arange(12, dtype=">i4").reshape(3, 4).T,
        np.array(["é", "bc"]),
        np.array([[b"a\0"], [b""]], object),
        [np.str_("a"), np.bytes_(b"b")],
        gp.Ragged.from_rows([[1, 2], [], [3]]),
        {"b": Point([1, 2], [0.5, 1.5]), "a": ["x", "y"]},
    ],
)
def test_small_data_needs_nothing_supplied(tensors):
    dataset = D.from_tensor_slices(tensors)
    copy = from_json(to_json(dataset))
    assert to_json(copy) == to_json(dataset) and copy.element_spec == dataset.element_spec
    assert_same(tuple(copy), tuple(dataset))


def test_functions_and_large_arrays_go_by_name():
    big, long = np.arange(10_000), list(range(10_000))
    dataset = D.from_tensor_slices({"x": big, "y": long, "z": big}).map(double, on="x").map(lambda row: row["x"])
    text, needed = to_json(dataset), externals(dataset)
    assert list(needed) == [*(f"TensorSliceDataset/tensors/{key}" for key in "xy"), "double", "MapDataset_1/function"]
    assert len(text) < 3000
    assert listed(from_json(text, needed).take(3)) == [0, 2, 4]
    with pytest.raises(ValueError, match=r"tensors/x' \(an array of shape \(10000,\).*'double' \(a function"):
        from_json(text)
    with pytest.raises(ValueError, match=r"dtype float64, but the graph was written with .* dtype int64"):
        from_json(text, needed | {"TensorSliceDataset/tensors/x": big / 2})


def test_the_writer_may_choose_names():
    small, other = np.arange(3), lambda x: x + 1
    chosen = {"rows": small, "double": other}
    dataset = D.from_tensor_slices(small).map(double).map(other)
    assert list(externals(dataset, chosen)) == ["rows", "double_1", "double"]
    copy = from_json(to_json(dataset, chosen), {"rows": small + 10, "double": other, "double_1": double})
    assert listed(copy) == [21, 23, 25]


@pytest.mark.parametrize("seed", [None, 3])
def test_a_copy_gives_the_same_passes(seed):
    shuffled = D.range(30).shuffle(30, seed)
    dataset = D.zip(shuffled, shuffled.map(double))
    first = listed(dataset)
    copy = from_json(to_json(dataset), {"double": double})
    assert listed(copy) == first
    assert listed(copy) == listed(dataset) != first
    assert gp.graph.nodes(copy) == gp.graph.nodes(dataset) and to_json(copy) == to_json(dataset)


def test_a_state_moves_to_the_copy():
    dataset = D.range(20).shuffle(5).batch(3)
    iterator, resumed = iter(dataset), iter(from_json(to_json(dataset)))
    next(iterator)
    resumed.load_state_dict(iterator.state_dict())
    assert listed(resumed) == listed(iterator)


def test_another_process_reads_it():
    dataset = D.range(10).shuffle(10).batch(4)
    code = "import sys, gpupipe as gp; print([b.tolist() for b in gp.graph.from_json(sys.stdin.read())])"
    printed = subprocess.check_output([sys.executable, "-c", code], input=to_json(dataset), text=True)
    assert json.loads(printed) == listed(dataset)


def test_the_text_may_be_saved_as_editors_save_it():
    text = to_json(D.from_tensor_slices({"é": [1], "a": [2]}, name="café"))
    tidied = json.dumps(json.loads(text), indent=4, sort_keys=True, ensure_ascii=False).replace("\n", "\r\n")
    for saved in (tidied, "\ufeff" + tidied, tidied.encode("utf-8-sig"), tidied.encode("utf-16")):
        assert to_json(from_json(saved)) == text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-20], "not valid JSON"),
        (lambda text: "[]", "not a graph"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "upgrade"),
        (lambda text: text.replace('"batch_size": 2', '"batch_size": 0'), "altered"),
        (lambda text: text + " " * document.MAX_CHARACTERS, "longer than the limit"),
        (lambda text: "[" * 1_000_000, "nested deeper"),
        (lambda text: text.replace('"streams": []', '"streams": ' + "[" * 101 + "]" * 101), "nested deeper"),
    ],
)
def test_bad_text_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        from_json(change(to_json(D.range(3).batch(2))))


@pytest.mark.parametrize(
    "path",
    [
        "planted:Thing",
        "gpupipe.__main__:main",
        "gpupipe.nowhere:Thing",
        "gpupipe.core.node:walk",
        "gpupipe.graph.reading:Path",
        "gpupipe.iteration.iterator:DatasetIterator",
    ],
)
def test_only_gpupipes_descriptions_can_be_named(path, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    setting = {"$": "setting", "class": path, "fields": {}}
    for change in (
        lambda graph: graph["nodes"][0].update({"class": path}),
        lambda graph: graph["nodes"][0]["parameters"].update(stop=setting),
    ):
        with pytest.raises(ValueError, match="no operation or setting"):
            from_json(rewritten(D.range(3), change))
    assert "planted" not in sys.modules


def test_a_supplied_function_is_not_called_as_a_class():
    calls = []
    text = to_json(D(Holder(1)))
    with pytest.raises(ValueError, match="not an operation"):
        from_json(text, {"Holder": lambda **fields: calls.append(fields)})
    assert calls == []


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda graph: graph["nodes"].reverse(), "does not come before"),
        (lambda graph: graph["nodes"].append(graph["nodes"][-1]), "two nodes"),
        (lambda graph: graph["nodes"].clear(), "damaged"),
        (lambda graph: graph["nodes"][1]["parameters"].update(colour=1), "colour"),
        (lambda graph: graph["nodes"][1]["parameters"].update(source=1), "not those in its parameters"),
        (lambda graph: graph["nodes"][1]["parameters"].update(count={"$": "pickle"}), "unknown kind"),
    ],
)
def test_an_inconsistent_graph_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        from_json(rewritten(D.range(3).take(2), change))


def test_what_could_not_be_read_is_not_written():
    doubling = chain = D.range(1)
    for _ in range(20):
        doubling = D.zip(doubling, doubling)
    for _ in range(document.MAX_CHAIN):
        chain = chain.prefetch(1)
    nested = []
    for _ in range(document.MAX_NESTING):
        nested = [nested]
    for dataset, message in (
        (doubling, "would run more"),
        (chain, "chains more"),
        (D(Holder(nested)), "nested deeper"),
    ):
        with pytest.raises(ValueError, match=message):
            to_json(dataset)


@pytest.mark.parametrize("is_input_too", [False, True])
def test_a_captured_dataset_comes_with_its_function(is_input_too):
    captured = D.range(3).map(double)

    def expand(_):
        return captured

    dataset = (captured if is_input_too else D.range(3)).flat_map(expand)
    needed = externals(dataset)
    assert set(needed) == ({"double", "expand"} if is_input_too else {"expand"})
    copy = from_json(to_json(dataset), needed)
    assert to_json(copy) == to_json(dataset) and listed(copy) == [0, 2, 4] * 3


def test_a_function_that_captures_something_else_leaves_the_input_alone():
    def expanding(captured):
        return lambda _: captured

    first = D.range(3)
    copy = from_json(to_json(first.flat_map(expanding(first))), {"FlatMapDataset/function": expanding(D.range(2))})
    assert listed(copy) == [0, 1] * 3
