"""The CUDA back end. Only this package imports CuPy, and only when a GPU is asked for."""

import os
import warnings
from typing import Any

from gpupipe.core.errors import DeviceError, SpecError
from gpupipe.devices.cuda import probe
from gpupipe.devices.device import Device

_DLPACK_CUDA_TYPES = (2, 13)  # device and managed memory


def choose_gpu(index: int | None, required: bool) -> int | None:
    """The index of a GPU that works. If none does: `DeviceError` when `required`, else None."""
    from gpupipe.devices.registry import get_device

    try:
        count = probe.gpu_count()
        index = _local_rank(count) if index is None else index
        get_device(f"cuda:{index}")
    except DeviceError as error:
        if required:
            raise
        if probe.forked or probe.visible_cards():
            message = f"gpupipe is using the CPU although there is a GPU: {error}. `gpupipe doctor` says more."
            warnings.warn(message, RuntimeWarning, stacklevel=4)
        return None
    return index


def _local_rank(count: int) -> int:
    # A launcher may show each rank its own GPU alone, or put several ranks on one.
    setting = os.environ.get("LOCAL_RANK", "").strip()
    return int(setting) % count if setting.isdecimal() else 0


def open_device(index: int) -> Device:
    from gpupipe.devices.cuda.device import CudaDevice

    count = probe.gpu_count()
    if index >= count:
        raise DeviceError(f"there is no cuda:{index}; this process sees {count} GPU(s), numbered from cuda:0")
    return CudaDevice(probe.import_cupy(), index)


def from_dlpack(value: Any) -> Any:
    """Another library's GPU array as a CuPy array, without a copy."""
    from gpupipe.devices.registry import get_device

    kind, index = value.__dlpack_device__()
    if kind not in _DLPACK_CUDA_TYPES:
        raise SpecError(f"this {type(value).__name__} is neither on the host nor on a CUDA device; move it to one")
    device: Any = get_device(f"cuda:{index}")
    return device.from_dlpack(value)
