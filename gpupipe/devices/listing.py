"""`gp.devices()`."""

import os
import platform
from dataclasses import dataclass

from gpupipe.core.arrays import HOST
from gpupipe.devices.cuda import nvml, probe


@dataclass(frozen=True)
class DeviceInfo:
    """A device; `to_device` accepts it. What cannot be found out is None."""

    name: str
    model: str | None
    total_bytes: int | None
    free_bytes: int | None = None
    compute_capability: tuple[int, int] | None = None
    # Why the device cannot be used, and the fix.
    problem: str | None = None

    def __str__(self) -> str:
        return self.name


def list_devices() -> list[DeviceInfo]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else None
    devices = [DeviceInfo(HOST, platform.machine(), memory)]
    count, problem = probe.survey()
    cards = [nvml.card(probe.bus_id(index)) for index in range(count)] if count else probe.visible_cards()
    for index, card in enumerate(cards):
        devices.append(
            DeviceInfo(f"cuda:{index}", card.model, card.total_bytes, card.free_bytes, card.capability, problem)
        )
    return devices
