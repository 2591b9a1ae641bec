"""The CUDA back end. Only this package imports CuPy, and only when a GPU is asked for."""

from typing import Any

from gpupipe.core.errors import DeviceError
from gpupipe.devices.device import Device


def choose_gpu(index: int | None, required: bool) -> int | None:
    if required:
        raise DeviceError("the CUDA back end is not written yet")
    return None


def open_device(index: int) -> Device:
    raise DeviceError("the CUDA back end is not written yet")


def from_dlpack(value: Any) -> Any:
    raise DeviceError("the CUDA back end is not written yet")
