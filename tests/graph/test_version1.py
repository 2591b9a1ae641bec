"""Graphs that the first release wrote, with their elements. Never write version1.json again."""

import ast
import json
from pathlib import Path

import pytest

from gpupipe.graph import externals, from_json, nodes
from tests.graph.test_every_operation import PIPELINES
from tests.support import listed

PINNED = json.loads(Path(__file__).with_name("version1.json").read_text())


@pytest.mark.parametrize("name", [name for name in PINNED if name != "distribute"])
def test_a_pinned_graph_gives_its_elements(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Building the pipeline writes the files that the graph names, and gives its functions.
    supplied = externals(PIPELINES[name](Path()))
    found = listed(from_json(json.dumps(PINNED[name]["graph"]), supplied))
    assert found == ast.literal_eval(PINNED[name]["elements"])


def test_a_pinned_distributed_graph_is_read():
    dataset = from_json(json.dumps(PINNED["distribute"]["graph"]))
    assert [node.op for node in nodes(dataset)] == ["RangeDataset", "BatchDataset", "DataServiceDataset"]
    assert len(dataset) == 4
