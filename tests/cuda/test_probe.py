"""Choosing a GPU, listing devices and `gpupipe doctor`, on machines that are broken in each usual way."""

import os
import subprocess
import sys

import pytest

import gpupipe as gp
from gpupipe.cli import main
from gpupipe.devices.cuda import nvml, probe
from gpupipe.devices.registry import choose_device
from tests.cuda.double import cupy, raw, streams
from tests.cuda.support import fake_nvml


@pytest.fixture
def machine(double, monkeypatch):
    """Two working GPUs."""
    for name in ("GPUPIPE_DEVICE", "LOCAL_RANK", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(nvml, "_library", fake_nvml)
    monkeypatch.setattr(probe, "wheels", lambda: ["cupy-cuda13x 14.0.0"])
    monkeypatch.setattr(probe, "header_folder", lambda: "include")
    with pytest.MonkeyPatch.context() as changes:
        yield changes


def raising(error):
    def function(*args):
        raise error

    return function


def fail_to_count(machine, status):
    machine.setattr(cupy.cuda.runtime, "getDeviceCount", raising(streams.CUDARuntimeError(status)))


def no_cupy(machine):
    machine.setitem(sys.modules, "cupy", None)


def old_cupy(machine):
    machine.setattr(cupy, "__version__", "13.6.0")


def wrong_wheel(machine):
    machine.setattr(nvml, "_library", lambda: fake_nvml(12040))
    fail_to_count(machine, 35)


def old_driver(machine):
    machine.setattr(nvml, "_library", lambda: fake_nvml(11080))
    fail_to_count(machine, 35)


def no_headers(machine):
    machine.setattr(probe, "header_folder", lambda: None)
    machine.setattr(raw.RawKernel, "compile", raising(RuntimeError("Failed to find CUDA headers")))


BROKEN = [
    (no_cupy, 'CuPy is not installed; run pip install ".[cuda13]"'),
    (old_cupy, "older than 14"),
    (wrong_wheel, 'pip install ".[cuda12]"'),
    (old_driver, "update the NVIDIA driver"),
    (no_headers, "CUDA headers"),
]


@pytest.mark.parametrize(("damage", "advice"), BROKEN)
def test_an_unusable_gpu_is_reported_with_the_fix(machine, capsys, damage, advice):
    damage(machine)
    with pytest.raises(gp.DeviceError) as raised:
        gp.Dataset.range(3).to_device("cuda")
    with pytest.warns(RuntimeWarning, match="using the CPU although there is a GPU") as warned:
        assert list(gp.Dataset.range(3).to_device()) == [0, 1, 2]
    assert warned[0].filename == __file__
    assert main(["doctor"]) == 1
    for text in (str(raised.value), str(warned[0].message), capsys.readouterr().out.split("FAIL")[1]):
        assert advice in text


@pytest.mark.filterwarnings("error")
def test_no_gpu(machine, capsys):
    machine.setattr(nvml, "_library", lambda: None)
    fail_to_count(machine, 35)
    assert choose_device("auto") == "cpu"
    assert [info.name for info in gp.devices()] == ["cpu"]
    with pytest.raises(gp.DeviceError, match=r"no NVIDIA GPU.*'auto' or 'cpu'"):
        choose_device("cuda")
    assert main(["doctor"]) == 0
    assert "pipelines will use cpu" in capsys.readouterr().out


def test_no_gpu_and_no_cupy_blames_the_gpu(machine):
    machine.setattr(nvml, "_library", lambda: None)
    no_cupy(machine)
    with pytest.raises(gp.DeviceError, match="no NVIDIA GPU"):
        choose_device("cuda")


@pytest.mark.filterwarnings("error")
def test_gpus_hidden_on_purpose(machine):
    machine.setenv("CUDA_VISIBLE_DEVICES", "")
    fail_to_count(machine, 100)
    assert choose_device("auto") == "cpu"
    with pytest.raises(gp.DeviceError, match="CUDA_VISIBLE_DEVICES"):
        choose_device("cuda")


def test_which_gpu(machine):
    assert [choose_device(name) for name in ("auto", "cuda", "cuda:1")] == ["cuda:0", "cuda:0", "cuda:1"]
    for rank, expected in (("1", "cuda:1"), ("2", "cuda:0")):
        machine.setenv("LOCAL_RANK", rank)
        assert choose_device("auto") == choose_device("cuda") == expected
    with pytest.raises(gp.DeviceError, match=r"no cuda:2.*2 GPU"):
        choose_device("cuda:2")


def test_devices_are_matched_to_nvml_by_bus_id(machine):
    cpu, first, second = gp.devices()
    assert (cpu.name, first.model, second.model) == ("cpu", "Card 1", "Card 0")
    assert (first.total_bytes, first.free_bytes, first.compute_capability, first.problem) == (100, 71, (9, 0), None)
    assert choose_device(second) == "cuda:1"
    assert nvml.sample("cuda:0") == {"memory_used_bytes": 29, "memory_total_bytes": 100, "utilization_percent": 37}
    assert nvml.sample("cuda:1") == {"memory_used_bytes": 30, "memory_total_bytes": 100}
    assert nvml.sample("cpu") == {}


def test_devices_lists_a_gpu_that_cannot_be_used(machine):
    no_cupy(machine)
    assert ["CuPy is not installed" in info.problem for info in gp.devices()[1:]] == [True, True]


def test_doctor_runs_kernels_on_each_gpu(machine, double, capsys):
    assert main(["doctor"]) == 0
    report = capsys.readouterr().out
    assert report.count("gave the right values") == 3 and "580.1, for CUDA up to 13.0" in report
    assert {"permute", "gather_16"} <= set(double.launched)


def test_doctor_finds_clashing_wheels(machine, capsys):
    machine.setattr(probe, "wheels", lambda: ["cupy-cuda12x 14.0.0", "cupy-cuda13x 14.0.0"])
    assert main(["doctor"]) == 1
    assert "uninstall them all" in capsys.readouterr().out


@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork_after_cuda_is_a_clear_error(cuda):
    dataset = gp.Dataset.from_tensor_slices([1, 2, 3]).to_device("cuda").prefetch()
    assert len(list(dataset)) == 3
    child = os.fork()
    if not child:
        status = 1
        try:
            with pytest.raises(gp.DeviceError, match="spawn"):
                list(dataset)
            with pytest.raises(gp.DeviceError, match="spawn"):
                gp.Dataset.range(3).to_device("cuda")
            status = int(list(gp.Dataset.range(2).to_device("cpu")) != [0, 1])
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_nothing_is_probed_until_a_gpu_is_asked_for():
    program = (
        "import gpupipe as gp, sys; list(gp.Dataset.range(3).prefetch()); print({'cupy', 'pynvml'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
