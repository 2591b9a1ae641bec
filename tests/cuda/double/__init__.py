"""A test double of CuPy, as unforgiving as a GPU is allowed to be. It is never a back end of the product."""

import shutil
import sys
from contextlib import contextmanager

from tests.cuda import nvrtc
from tests.cuda.double import cupy, memory
from tests.cuda.double.machine import Fault, machine

__all__ = ["AVAILABLE", "Fault", "installed", "machine"]

AVAILABLE = shutil.which("g++") is not None


@contextmanager
def installed():
    """Put the double in CuPy's place, with a fresh device. Raises `Fault` at the end if the GPU was misused."""
    from gpupipe.devices.cuda import probe
    from gpupipe.devices.registry import get_device

    nvrtc.library()
    real, started, capacity = sys.modules.get("cupy"), probe._started, machine.memory_bytes
    sys.modules["cupy"] = cupy
    get_device.cache_clear()
    machine.reset_counts()
    try:
        yield machine
    finally:
        machine.catch_up()
        del sys.modules["cupy"]
        if real is not None:
            sys.modules["cupy"] = real
        probe._started, machine.memory_bytes = started, capacity
        get_device.cache_clear()
        memory.free_all_blocks()
        machine.check()
