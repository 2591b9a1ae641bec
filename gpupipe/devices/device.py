"""What a back end provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

import numpy as np

from gpupipe.core.arrays import Array, to_host
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Jagged, Rows


class Relay:
    """Carries loaded chunks from a prefetch thread to its consumer. On the host there is nothing to order."""

    def producing(self) -> AbstractContextManager[Any]:
        """Entered to open the input, and by the producer's thread for as long as it runs."""
        return nullcontext()

    def send(self, chunk: Chunk) -> Any:
        """Called by the producer; returns a parcel."""
        return chunk

    def receive(self, parcel: Any) -> Chunk:
        """Called by the consumer, perhaps more than once; the chunk is then safe to use in that thread."""
        return parcel


class Scope:
    """A device and one of its streams. Any thread may enter it, again and again, to queue its work there."""

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        return None

    def hand_over(self, element: Any) -> Any:
        """An element made in this scope, safe to use and to drop on the calling thread's current stream."""
        return element


class Device(ABC):
    name: str
    xp: ModuleType
    # The size of chunk to read ahead in.
    chunk_bytes: int

    @abstractmethod
    def admit(self, column: Column, label: str, resident: bool | None) -> Column:
        """`column`, to be delivered here when it is loaded. Raises `DeviceError` if it cannot be."""

    def expire(self, base: Column) -> None:
        """A pass starts to read `base`, which may have been written to since any copy of it was made here."""
        return

    @abstractmethod
    def gather(self, columns: Sequence[Rows]) -> list[Column]:
        """Load columns bound for this device into new memory, wherever their bases are."""

    @abstractmethod
    def pad(self, source: Jagged, starts: np.ndarray, lengths: np.ndarray, offsets: np.ndarray, fill: Any) -> Array:
        """New values in which `offsets[i]:offsets[i + 1]` is `lengths[i]` values from `starts[i]`, then `fill`."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array: ...

    @abstractmethod
    def asarray(self, array: Array) -> Array:
        """`array` on this device; not a copy if it is here already."""

    def download(self, array: Array) -> np.ndarray:
        """A short-lived copy on the host, by the quickest route; not a copy if it is there already."""
        return to_host(array)

    def active(self) -> AbstractContextManager[Any]:
        """Makes this the device that `xp` and users' functions allocate on."""
        return nullcontext()

    def relay(self) -> Relay:
        return Relay()

    def scope(self) -> Scope:
        """This device and the calling thread's current stream."""
        return Scope()

    def used_on(self, array: Array, stream_pointer: int) -> Array:
        """A view of `array` for another library's stream, which is made to wait for the values.

        The memory is reused only once that stream has passed the point where the view was dropped.
        """
        return array
