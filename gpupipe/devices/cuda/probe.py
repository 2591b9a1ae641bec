"""Whether CUDA can be used, and if not, why and what to do."""

import os
from typing import Any

from gpupipe.core.errors import DeviceError
from gpupipe.core.forking import after_fork
from gpupipe.devices.cuda import nvml

OLDEST_CUPY = 14
_INITIALIZATION_ERROR = 3
_NO_GPU = "no NVIDIA GPU with a working driver was found; use the device 'auto' or 'cpu'"
FORKED = (
    "CUDA cannot be used in a process that was forked after CUDA started; "
    "start it with multiprocessing.get_context('spawn'), or keep it on the CPU"
)

_started = False
forked = False


def _note_fork() -> None:
    global forked
    forked = _started


after_fork(_note_fork)


def install_advice() -> str:
    """The command that installs the CuPy wheel that suits the driver, with the headers that it compiles with."""
    newest = nvml.newest_cuda() or 13000
    if newest < 12000:
        return "update the NVIDIA driver to one that runs CUDA 12 or later"
    return f'run pip install ".[cuda{min(newest // 1000, 13)}]" in the gpupipe checkout'


def import_cupy() -> Any:
    try:
        import cupy
    except ImportError as error:
        if not nvml.cards():
            raise DeviceError(f"{_NO_GPU}. Nor can CuPy be imported") from error
        cause = "is not installed" if error.name == "cupy" else f"cannot be imported ({error})"
        raise DeviceError(f"CuPy {cause}; {install_advice()}") from error
    if int(cupy.__version__.split(".")[0]) < OLDEST_CUPY:
        raise DeviceError(f"CuPy {cupy.__version__} is older than {OLDEST_CUPY}; {install_advice()}")
    return cupy


def visible_cards() -> list[nvml.Card]:
    """The GPUs that the driver has, unless they are hidden on purpose."""
    return [] if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") else nvml.cards()


def gpu_count() -> int:
    """How many GPUs CuPy can use, at least one. This starts CUDA."""
    global _started
    if forked:
        raise DeviceError(FORKED)
    runtime = import_cupy().cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        raise DeviceError(f"{_cause(error)} ({error})") from error
    _started = True
    return count


def _cause(error: Any) -> str:
    if not nvml.cards():
        return _NO_GPU
    if error.status == _INITIALIZATION_ERROR:
        return f"CUDA did not start. Note that {FORKED}"
    if (setting := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None and "NoDevice" in str(error):
        return f"CUDA_VISIBLE_DEVICES={setting!r} hides every GPU; change or unset it"
    return f"this CuPy wheel does not work with driver {nvml.driver_version()}; uninstall it, then {install_advice()}"


def survey() -> tuple[int, str | None]:
    """The number of usable GPUs, and the reason if it is 0."""
    try:
        return gpu_count(), None
    except DeviceError as error:
        return 0, str(error)


def wheels() -> list[str]:
    """The installed CuPy distributions. More than one overwrite each other's files."""
    from importlib.metadata import distributions

    found = {f"{each.name} {each.version}" for each in distributions() if (each.name or "").startswith("cupy")}
    return sorted(found)


def header_folder() -> str | None:
    """Where CuPy will look for the CUDA headers, without which it compiles nothing."""
    from cuda.pathfinder import find_nvidia_header_directory

    return find_nvidia_header_directory("cudart")


def bus_id(index: int) -> str:
    return import_cupy().cuda.runtime.deviceGetPCIBusId(index)
