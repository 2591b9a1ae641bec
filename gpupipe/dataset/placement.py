"""Where a pipeline runs, and how far ahead."""

from typing import Any, Self

from gpupipe.core import arguments
from gpupipe.core.arguments import AUTOTUNE
from gpupipe.dataset.base import DatasetBase
from gpupipe.devices.registry import choose_device
from gpupipe.ops.prefetch import Prefetch
from gpupipe.ops.to_device import ToDevice


class Placement(DatasetBase):
    def to_device(self, device: Any = "auto", resident: bool | None = None, name: str | None = None) -> Self:
        """Run what follows on `device`.

        Source arrays stay in GPU memory if they fit its budget; `resident` forces that on or off.
        """
        return self._of(ToDevice(self.node, choose_device(device), resident, name=name))

    def prefetch(self, buffer_size: int | None = AUTOTUNE, name: str | None = None) -> Self:
        """Prepare `buffer_size` elements ahead, on a thread."""
        size = arguments.tunable("prefetch", "buffer_size", AUTOTUNE if buffer_size is None else buffer_size, 0)
        return self._of(Prefetch(self.node, size, name=name)) if size else self

    def prefetch_to_device(self, device: Any = "auto", buffer_size: int | None = AUTOTUNE) -> Self:
        """`to_device`, then `prefetch`."""
        return self.to_device(device).prefetch(buffer_size)
