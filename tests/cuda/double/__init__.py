"""A test double of CuPy, as unforgiving as a GPU is allowed to be. It is never a back end of the product."""

import gc
import shutil
import sys
import threading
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
    started, capacity = probe._started, machine.memory_bytes
    # Real CuPy leaves `cupyx` to be loaded at the first touch, which must not happen against the double.
    real = {name: sys.modules.pop(name) for name in ("cupy", "cupyx") if name in sys.modules}
    sys.modules["cupy"] = cupy
    get_device.cache_clear()
    machine.reset_counts()
    try:
        yield machine
    finally:
        if any(thread.name == "gpupipe-prefetch" for thread in threading.enumerate()):
            # An iterator in a reference cycle would run on into the next test, and import the real CuPy on the way.
            gc.collect()
        machine.catch_up()
        del sys.modules["cupy"]
        sys.modules.update(real)
        probe._started, machine.memory_bytes = started, capacity
        get_device.cache_clear()
        memory.free_all_blocks()
        machine.check()
