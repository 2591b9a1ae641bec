"""Devices by name."""

import functools
import os
import re

from gpupipe.core.arrays import HOST
from gpupipe.core.errors import DeviceError
from gpupipe.devices.cpu.device import CpuDevice
from gpupipe.devices.device import Device

CPU = CpuDevice()


@functools.cache
def get_device(name: str) -> Device:
    """The device called "cpu" or "cuda:N"."""
    if name == HOST:
        return CPU
    if not name.startswith("cuda:"):
        return get_device(choose_device(name))
    from gpupipe.devices.cuda import open_device

    return open_device(int(name.removeprefix("cuda:")))


def choose_device(request: object) -> str:
    """The name of the device that a user asks for. Raises `DeviceError` if it cannot be used."""
    wanted = str(request).strip().lower()
    if wanted == "auto":
        wanted = os.environ.get("GPUPIPE_DEVICE", "").strip().lower() or "auto"
    if wanted in (HOST, "cpu:0"):
        return HOST
    match = re.fullmatch(r"auto|(?:cuda|gpu)(?::(\d+))?", wanted)
    if match is None:
        raise DeviceError(f"unknown device {wanted!r}; use 'auto', 'cpu', 'cuda' or 'cuda:N'")
    from gpupipe.devices.cuda import choose_gpu

    index = choose_gpu(None if match[1] is None else int(match[1]), required=wanted != "auto")
    return HOST if index is None else f"cuda:{index}"
