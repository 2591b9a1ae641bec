"""`python -m benchmarks.gpu` at a tiny scale, on the double. The figures mean nothing here."""

import json
import subprocess
import sys

import pytest

from benchmarks.gpu import __main__ as command
from benchmarks.gpu import timing, worker, workloads
from benchmarks.harness import disagreements
from gpupipe.devices.cuda import nvml
from tests.cuda.support import fake_nvml


@pytest.fixture
def run(double, monkeypatch, tmp_path):
    def measure_here(scale, seconds, name, contender=None):
        needs_no_peer = contender in (None, "gpupipe", "gpupipe, source on the GPU")
        return worker.measure(scale, name, contender) if needs_no_peer else {"missing": "peer"}

    monkeypatch.setattr(timing, "REPEATS", 1)
    monkeypatch.setattr(nvml, "_library", fake_nvml)
    monkeypatch.setattr(command, "measure", measure_here)
    return lambda *parts: command.main(["--scale=0.0003", f"--out={tmp_path}", *(f"--only={part}" for part in parts)])


def test_the_report_names_the_card_and_has_every_measure(run, tmp_path):
    assert run("limits", "peers") == 0
    text, results = (tmp_path / "gpu.md").read_text(), json.loads((tmp_path / "gpu.json").read_text())
    assert text.startswith("# gpupipe on Card 1") and "DALI | not installed" in text
    assert all(row[0] in text for measure in command.MEASURES for row in results["limits"][measure]["rows"])
    assert all(workload["results"]["gpupipe"]["rate"] > 0 for workload in results["peers"].values())


def test_failed_and_missing_checks_are_reported(run, monkeypatch, tmp_path):
    monkeypatch.setattr(command, "PYTEST", [sys.executable, "-c", "print('1 failed'); raise SystemExit(1)"])
    monkeypatch.setattr(command, "SANITIZER", ["no-such-sanitizer"])
    assert run("tests", "sanitizer") == 1
    text = (tmp_path / "gpu.md").read_text()
    assert "FAILED: 1 failed" in text and "not run: no-such-sanitizer is not installed" in text


def test_a_step_that_hangs_is_stopped(monkeypatch, tmp_path):
    hangs = [sys.executable, "-c", "import time; time.sleep(200)"]
    monkeypatch.setattr(command, "WORKER", hangs)
    assert "stopped after 0.1 s" in command.measure(1.0, 0.1, "overlap")["failed"]
    found = command.check(hangs, tmp_path / "log", 0.1)
    assert found["passed"] is False and found["summary"].startswith("STOPPED")


def test_the_tests_part_picks_what_runs_on_a_real_gpu():
    files = ["tests/cuda/test_kernels.py", "tests/cuda/test_costs.py", "tests/properties"]
    picked = subprocess.check_output([*command.PYTEST, "--collect-only", *files], cwd=command.ROOT, text=True)
    assert "test_gather[" in picked and "-cuda]" in picked
    assert "-cpu]" not in picked and "test_costs" not in picked


def test_a_measurement_that_crashes_is_a_result():
    assert "KeyError" in command.measure(1.0, 200, "no such measure")["failed"]


@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_pytorch_delivers_what_gpupipe_does(cuda, monkeypatch, name):
    pytest.importorskip("torch")
    monkeypatch.setattr(timing, "REPEATS", 1)
    peer = next(each for each in workloads.WORKLOADS[name].contenders if not each.startswith("gpupipe"))
    results = {
        contender: workloads.measure(name, contender, 0.0003, device, cuda.cuda.runtime.deviceSynchronize)
        for contender, device in (("gpupipe", "cuda"), ("gpupipe as_torch", "cuda"), (peer, "cpu"))
    }
    assert all(result["summary"]["items"] >= workloads.BATCH for result in results.values())
    assert disagreements(results, command.TOLERANCE) == []
