"""`gpupipe doctor`: whether this machine can run pipelines on a GPU, and the fix if it cannot."""

import platform
from collections.abc import Callable
from typing import Any

import numpy as np

import gpupipe
from gpupipe.core.errors import DeviceError
from gpupipe.devices.cpu.pool import cpu_count
from gpupipe.devices.cuda import nvml, probe
from gpupipe.devices.listing import list_devices
from gpupipe.devices.registry import choose_device

# Enough rows for the shuffle to run as a kernel.
_TRIAL_ROWS = 5000


def add_commands(commands: Any) -> None:
    commands.add_parser("doctor", help="check the driver, CuPy and each GPU").set_defaults(run=run)


def run(arguments: object = None) -> int:
    """0 if everything that the machine has works, a machine without a GPU included; else 1."""
    _show("ok", "gpupipe", f"{gpupipe.__version__}, Python {platform.python_version()}, NumPy {np.__version__}")
    healthy = _check("cpu", lambda: f"{cpu_count()} threads; {_trial('cpu')}")
    if not nvml.cards() and not probe.survey()[0]:
        _show(
            "none", "driver", "no NVIDIA GPU was found. If there is one, install its driver, or pass --gpus to docker"
        )
    elif all(_check(*step) for step in (("driver", _driver), ("CuPy", _cupy), ("headers", _headers), ("CUDA", _cuda))):
        for info in list_devices()[1:]:
            healthy &= _check(info.name, lambda info=info: f"{info.model or 'GPU'}; {_trial(info.name)}")  # type: ignore[misc]
    else:
        return 1
    return int(not (_check("auto", lambda: f"pipelines will use {choose_device('auto')}") and healthy))


def _show(status: str, subject: str, text: str) -> None:
    print(f"{status:<5}{subject:<9}{text}")


def _check(subject: str, step: Callable[[], str]) -> bool:
    try:
        _show("ok", subject, step())
    except Exception as error:
        _show("FAIL", subject, str(error) if isinstance(error, DeviceError) else f"{type(error).__name__}: {error}")
        return False
    return True


def _driver() -> str:
    newest = nvml.newest_cuda()
    if newest is None:
        return "present, though NVML does not answer"
    return f"{nvml.driver_version()}, for CUDA up to {newest // 1000}.{newest % 1000 // 10}"


def _cupy() -> str:
    wheels = probe.wheels()
    if len(wheels) > 1:
        raise DeviceError(f"{' and '.join(wheels)} clash; uninstall them all, then {probe.install_advice()}")
    version = probe.import_cupy().__version__
    return wheels[0] if wheels else version


def _headers() -> str:
    folder = probe.header_folder()
    if folder is None:
        raise DeviceError(f"CuPy compiles with the CUDA headers, which are missing; {probe.install_advice()}")
    return folder


def _cuda() -> str:
    return f"{probe.gpu_count()} GPU(s)"


def _trial(device: str) -> str:
    """Runs the copy, shuffle and gather paths, and compares them with NumPy."""
    rows = np.arange(_TRIAL_ROWS * 4, dtype=np.float32).reshape(-1, 4)
    for resident in (True, False):
        source = gpupipe.Dataset.from_tensor_slices((np.arange(_TRIAL_ROWS), rows)).to_device(device, resident)
        batches = source.shuffle(_TRIAL_ROWS, seed=0).batch(512).prefetch().as_numpy_iterator()
        ids, found = map(np.concatenate, zip(*batches, strict=True))
        if not np.array_equal(np.sort(ids), np.arange(_TRIAL_ROWS)) or not np.array_equal(found, rows[ids]):
            raise DeviceError("a trial pipeline gave wrong values; do not train on this device, and report this output")
    return "a trial pipeline gave the right values"
