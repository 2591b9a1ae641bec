"""Workloads on a few rows, in this process."""

import pytest

from benchmarks import __main__ as command
from benchmarks import harness, workloads

SMALL = {
    "augment": {"COUNT": 600},
    "elementwise": {"ROWS": 600},
    "generator": {"ROWS": 600},
    "parquet": {"ROWS": 600},
    "tabular": {"ROWS": 600},
    "text_lines": {"LINES_PER_FILE": 300},
    "tfrecord": {"RECORDS_PER_FILE": 300},
    "tokens": {"ROWS": 600},
}


@pytest.mark.parametrize("name", SMALL)
def test_gpupipe_agrees_with_its_peers(name, tmp_path, monkeypatch):
    for module in ("tensorflow", "torch", "pyarrow"):
        pytest.importorskip(module)
    workload = workloads.named(name)
    for constant, value in SMALL[name].items():
        monkeypatch.setattr(workload, constant, value)
    workload.prepare(tmp_path)
    contenders = [each for each in workload.CONTENDERS if each.startswith(("gpupipe", "tf.data", "torch", "PyArrow"))]
    results = {each: next(command.work(name, each, tmp_path, 0)) for each in contenders}
    assert harness.problems(results, workloads.tolerance(name)) == []
    assert len(results) > 1 and all(result["summary"]["items"] > 300 for result in results.values())
