"""When a GPU reached a point in its queue, on the host's clock."""

import time
from typing import Any

from gpupipe.devices.registry import get_device


class StreamClock:
    def __init__(self, device: str) -> None:
        self._device = get_device(device)
        self._origin = self.mark()
        self._origin.synchronize()
        self._origin_time = time.perf_counter()

    def mark(self) -> Any:
        """An event behind everything on this thread's current stream. It does not wait."""
        with self._device.active():
            event = self._device.xp.cuda.Event()
            event.record()
        return event

    def time_of(self, mark: Any) -> float:
        """Waits until the GPU has reached `mark`."""
        mark.synchronize()
        return self._origin_time + self._device.xp.cuda.get_elapsed_time(self._origin, mark) / 1e3
