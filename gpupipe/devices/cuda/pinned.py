"""The page-locked host memory that every copy to the GPU goes through."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gpupipe.core.errors import DeviceError
from gpupipe.devices.cuda.gpu import Gpu

# Slot size to the most slots of that size. They are made on demand and never freed, which would stall the GPU.
SLOTS = {1 << 17: 64, 1 << 21: 8, 1 << 23: 4, 1 << 25: 4}


class _Slot:
    def __init__(self, gpu: Gpu, size: int) -> None:
        try:
            self._pointer = gpu.cuda.PinnedMemoryPointer(gpu.cuda.PinnedMemory(size), 0)
        except gpu.cuda.runtime.CUDARuntimeError as error:
            raise DeviceError(
                f"cannot pin {size:,} bytes of host memory for {gpu.name} ({error}); free some"
            ) from error
        self.memory = np.frombuffer(self._pointer, np.uint8, size)
        self.address: int = self._pointer.ptr
        self.copied = gpu.cuda.Event(block=True, disable_timing=True)


class PinnedRing:
    """A slot is written again only after its copy is done. The host waits only when it is a whole ring ahead."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.largest = max(SLOTS)
        # Oldest first. A slot that a thread is filling is in none of them, so threads need no lock.
        self._rings = [(size, most, deque[_Slot]()) for size, most in sorted(SLOTS.items())]

    @contextmanager
    def sending(self, target: Any, size: int) -> Iterator[np.ndarray]:
        """Bytes to fill, which are then queued for the device pointer `target`. The GPU must be active."""
        capacity, most, ring = next(entry for entry in self._rings if entry[0] >= size)
        slot = self._claim(capacity, most, ring)
        try:
            yield slot.memory[:size]
            stream = self._gpu.current_stream()
            try:
                target.copy_from_host_async(slot.address, size, stream)
            finally:
                stream.record(slot.copied)
        finally:
            ring.append(slot)

    def _claim(self, capacity: int, most: int, ring: deque[_Slot]) -> _Slot:
        try:
            slot = ring.popleft()
        except IndexError:
            return _Slot(self._gpu, capacity)
        if slot.copied.done:
            return slot
        try:
            if len(ring) + 1 >= most:
                slot.copied.synchronize()
                return slot
        except BaseException:
            ring.appendleft(slot)
            raise
        ring.appendleft(slot)
        return _Slot(self._gpu, capacity)
