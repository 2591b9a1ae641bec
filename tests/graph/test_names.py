import re

import pytest

import gpupipe as gp
from gpupipe.extend import Node

D = gp.Dataset


def names(dataset):
    return [node.name for node in gp.graph.nodes(dataset)]


def test_inputs_come_first_and_names_are_unique():
    dataset = D.zip(D.range(3), D.range(4).map(abs)).concatenate(D.zip(D.range(1), D.range(1)))
    graph = gp.graph.nodes(dataset)
    assert names(dataset) == [
        *("RangeDataset", "RangeDataset_1", "MapDataset", "ZipDataset"),
        *("RangeDataset_2", "RangeDataset_3", "ZipDataset_1", "ConcatenateDataset"),
    ]
    assert [node.op for node in graph] == [name.partition("_")[0] for name in names(dataset)]
    assert graph[-1].inputs == ("ZipDataset:0", "ZipDataset_1:0")


def test_a_shared_node_is_listed_once():
    shared = D.range(3)
    assert names(D.zip(shared, shared, shared.take(1))) == ["RangeDataset", "TakeDataset", "ZipDataset"]


def test_a_users_name_wins_over_a_generated_one():
    dataset = D.range(9).take(8, name="a/b").take(7, name="a/b").skip(1, name="RangeDataset").take(5, name="a/b_1")
    assert names(dataset) == ["RangeDataset_1", "a/b", "a/b_2", "RangeDataset", "a/b_1"]


def test_a_name_cannot_be_mistaken_for_a_reference():
    first, second = gp.graph.nodes(D.range(3, name="^a:1").take(1))
    assert gp.graph.bare_name(second.inputs[0]) == gp.graph.bare_name(first) == first.name == "_a_1"


@pytest.mark.parametrize("scope", ["", "bar/"])
@pytest.mark.parametrize("reference", ["{}", "{}:0", "^{}", "{}:output:2", "^{}:output:2"])
def test_bare_name(scope, reference):
    assert gp.graph.bare_name(reference.format(scope + "foo")) == scope + "foo"


def test_name_or_str():
    (node,) = gp.graph.nodes(D.range(1, name="foo"))
    assert gp.graph.name_or_str(node) == "foo:0"
    assert gp.graph.name_or_str("^foo:3") == "^foo:3"
    with pytest.raises(TypeError, match="reference"):
        gp.graph.name_or_str(3)
    with pytest.raises(TypeError, match="needs a gpupipe Dataset"):
        gp.graph.nodes([1])


def test_looking_at_a_graph_runs_nothing():
    calls = []
    dataset = D.range(3).map(lambda x: calls.append(x) or x)
    gp.graph.nodes(dataset), gp.graph.to_dot(dataset)
    gp.graph.from_json(gp.graph.to_json(dataset), gp.graph.externals(dataset))
    assert calls == []


def test_every_node_of_a_user_defined_operation_is_listed():
    class Pair(Node):
        left: Node
        right: Node

        def open(self, context, state):
            return context.open(self.left, state)

    dataset = D(Pair(D.range(2).node, D.range(3).batch(2).node))
    assert names(dataset) == ["RangeDataset", "RangeDataset_1", "BatchDataset", "PairDataset"]


def test_dot_has_every_node_and_edge():
    shared = D.range(4)
    dot = gp.graph.to_dot(D.zip(shared, shared.batch(2, name="pairs")))
    assert re.findall(r"(n\d) -> (n\d)", dot) == [("n0", "n1"), ("n0", "n2"), ("n1", "n2")]
    assert r'n1 [label="pairs\nBatchDataset\nbatch_size=2\ndrop_remainder=False"];' in dot


@pytest.mark.parametrize(
    ("name", "drawn"),
    [
        ('"]; a -> b [image="x', r"\"]; a -> b [image=\"x"),
        ("ends\\", "ends\\\\"),
        ("\\N &lt; <b>é</b>", "\\\\N &amp;lt; <b>é</b>"),
        ("two\nlines\0\udc80", r"two\\nlines\\x00\\udc80"),
    ],
)
def test_names_stay_text_in_dot(name, drawn):
    dot = gp.graph.to_dot(D.range(1, name=name))
    quoted = r'"(?:[^"\\]|\\.)*"'
    assert re.sub(quoted, "TEXT", dot) == "digraph dataset {\n  node [shape=box];\n  n0 [label=TEXT];\n}\n"
    assert f'label="{drawn}\\nRangeDataset' in dot


def test_captured_datasets_are_control_inputs():
    other = D.range(5).map(abs, name="other")
    dataset = D.range(2).flat_map(lambda _: other)
    assert names(dataset) == ["RangeDataset", "RangeDataset_1", "other", "FlatMapDataset"]
    assert gp.graph.nodes(dataset)[-1].inputs == ("RangeDataset:0", "^other")
    assert "n2 -> n3 [style=dashed];" in gp.graph.to_dot(dataset)
