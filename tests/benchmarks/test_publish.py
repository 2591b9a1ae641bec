"""`python -m benchmarks.publish` on a copy of the docs, with made-up results."""

import json
import re
import shutil
from pathlib import Path

import pytest

from benchmarks import costs, publish, report, workloads
from benchmarks.sweep.cells import plan

pytest.importorskip("matplotlib")


def results(peer):
    return {"gpupipe": {"rate": 7000, "summary": {"items": 1}}, "torch": {"rate": peer, "summary": {"items": 1}}}


@pytest.fixture
def stored():
    return {
        "benchmarks": {name: {"title": name, "goal": 2, "results": results(2000)} for name in workloads.names()},
        "sweep": {cell.key: results(14000 if cell.case == "zip" else 1000) for cell in plan()},
        "costs": dict.fromkeys(costs.COSTS, 0.125),
    }


def published(stored, root):
    (root / "docs").mkdir(exist_ok=True)
    for page in publish.PAGES:
        if not (root / page).exists():
            shutil.copy(Path(__file__).parents[2] / page, root / page)
    for name, content in stored.items():
        (root / f"{name}.json").write_text(json.dumps(content))
    status = publish.main(["--reports", str(root), "--root", str(root)])
    return status, "".join((root / page).read_text() for page in publish.PAGES)


def test_it_rewrites_every_table_and_no_prose(stored, tmp_path):
    (_, before), (status, after) = published({}, tmp_path), published(stored, tmp_path)
    marked = re.compile(r"<!-- measured: .*?<!-- end -->", re.DOTALL)
    assert status == 0 and marked.split(before) == marked.split(after)
    assert not set(marked.findall(before)) & set(marked.findall(after))
    for expected in (
        "| Save | 7k | 3.5x |",
        "| tokens | 7k | torch 2k | **3.5x** | 2x |",
        "| First batch, tabular | 0.125 s | 1 s |",
        "the median ratio is 7.0, and a peer wins 12.",
        "| `zip` | torch | **0.50** | 0.50 |",
        "| 1 MB int16 | 24 | 7.0 | 7.0 | 7.0 | 7.0 | 7.0 | 7.0 |",
        "| `zip` | 8 B int64 | 1 | torch | **0.50** | **0.50** | **0.50** |",
    ):
        assert expected in after
    assert (tmp_path / publish.CHART).read_bytes().startswith(b"\x89PNG")
    assert published(stored, tmp_path) == (0, after)


def test_partial_or_disagreeing_results_are_not_published(stored, tmp_path, capsys):
    _, before = published({}, tmp_path)
    del stored["costs"], stored["sweep"][plan()[5].key]["torch"]
    stored["benchmarks"]["jpeg"]["results"]["torch"]["summary"]["items"] = 2
    assert published(stored, tmp_path) == (1, before)
    said = capsys.readouterr().err
    assert "jpeg: torch has items = 2, not 1" in said and f"{plan()[5].key} has not been measured" in said


def test_a_run_of_one_contender_keeps_the_other_results(stored, tmp_path):
    report.write({name: stored["benchmarks"][name] for name in ("save", "load")}, tmp_path)
    table = report.write({"save": {"title": "save", "goal": 2, "results": {"gpupipe": {"rate": 9000}}}}, tmp_path)
    assert "| save | 9k | torch 2k | **4.5x** |" in table and "| load" not in table
    assert "| load | 7k |" in (tmp_path / "benchmarks.md").read_text()
