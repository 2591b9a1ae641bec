"""Handing arrays from one stream to another.

Two things must be ordered, both by events on the GPU. The reader's stream waits until the values exist. And
as CuPy gives dropped memory straight back to the stream that allocated it, that stream waits until the reader is done.
"""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from gpupipe.core import nest
from gpupipe.core.arrays import Array
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects
from gpupipe.core.node import walk
from gpupipe.core.ragged import Ragged
from gpupipe.core.values import NestedDataset
from gpupipe.devices.cuda import probe
from gpupipe.devices.cuda.gpu import Gpu
from gpupipe.devices.device import Relay, Scope
from gpupipe.devices.loading import load

_LEGACY_POINTERS = (0, 1)
_PER_THREAD_POINTER = 2


def nameable(gpu: Gpu, stream: Any) -> Any:
    """A stream that means the same in every thread. The legacy stream is ordered with all per-thread ones."""
    return gpu.cuda.Stream.null if stream.ptr == _PER_THREAD_POINTER else stream


def mark(gpu: Gpu, stream: Any) -> Any:
    """An event for everything queued on `stream` so far."""
    with gpu.active():
        return stream.record(gpu.cuda.Event(disable_timing=True))


def follow(gpu: Gpu, follower: Any, leader: Any) -> None:
    """Later work on `follower` starts after the work now on `leader`."""
    if follower.ptr != leader.ptr:
        with gpu.active():
            follower.wait_event(mark(gpu, leader))


class Lease:
    """Holds memory of the stream `home` until the last view of it is gone, then has `home` wait for the readers."""

    def __init__(self, gpu: Gpu, home: Any, readers: dict[int, Any]) -> None:
        self._gpu = gpu
        self._home = home
        self._readers = readers
        self.held: list[Any] = []

    def view(self, value: Any) -> Any:
        gpu = self._gpu
        if isinstance(value, Ragged):
            return Ragged.unchecked(self.view(value.values), self.view(value.offsets))
        if not isinstance(value, gpu.xp.ndarray) or not value.size or value.data.device_id != gpu.index:
            return value
        self.held.append(value)
        memory = gpu.cuda.UnownedMemory(value.data.ptr, value.nbytes, self, gpu.index)
        return gpu.xp.ndarray(value.shape, value.dtype, gpu.cuda.MemoryPointer(memory, 0), value.strides)

    def __del__(self, exiting: Any = sys.is_finalizing) -> None:
        if self.held and not exiting() and not probe.forked:
            for reader in self._readers.values():
                self._outlast(reader)

    def _outlast(self, reader: Any) -> None:
        follow(self._gpu, self._home, reader)


class ForeignLease(Lease):
    """Holds another library's memory. The stream that reuses it is unknown, so here the host has to wait."""

    def _outlast(self, reader: Any) -> None:
        with self._gpu.active():
            reader.synchronize()


def lend(gpu: Gpu, element: Any, home: Any, reader: Any) -> Any:
    """An element that is ready on `home`, for use on `reader`."""
    follow(gpu, reader, home)
    return nest.map_leaves(lambda leaf: Lease(gpu, home, {reader.ptr: reader}).view(leaf), element)


class _ForeignStream(NamedTuple):
    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


def used_on(gpu: Gpu, array: Array, pointer: int) -> Array:
    home = gpu.current_stream()
    if pointer == home.ptr or (pointer in _LEGACY_POINTERS and home.ptr in _LEGACY_POINTERS):
        return array
    reader = gpu.cuda.Stream.from_external(_ForeignStream(int(pointer)))
    return lend(gpu, array, nameable(gpu, home), nameable(gpu, reader))


class _Thread(threading.local):
    def __init__(self) -> None:
        self.scopes: list[ExitStack] = []


_thread = _Thread()


class StreamScope(Scope):
    def __init__(self, gpu: Gpu, stream: Any) -> None:
        self._gpu = gpu
        self._stream = nameable(gpu, stream)

    def __enter__(self) -> None:
        with ExitStack() as stack:
            activation = self._gpu.active()
            if not _thread.scopes and threading.current_thread().name.startswith("gpupipe-"):
                # Our own threads stay on the device: going back would create a context on GPU 0 in every rank.
                self._gpu.cuda.runtime.setDevice(self._gpu.index)
            stack.enter_context(activation)
            stack.enter_context(self._stream)
            _thread.scopes.append(stack.pop_all())

    def __exit__(self, *exception: object) -> None:
        _thread.scopes.pop().close()

    def hand_over(self, element: Any) -> Any:
        reader = self._gpu.current_stream()
        if reader.ptr == self._stream.ptr:
            return element
        return lend(self._gpu, element, self._stream, nameable(self._gpu, reader))


class _Parcel(NamedTuple):
    chunk: Chunk
    ready: Any
    readers: dict[int, Any]


class StreamRelay(Relay):
    """The producer copies and computes on `stream`, beside whatever the consumer runs."""

    def __init__(self, gpu: Gpu, stream: Any) -> None:
        self._gpu = gpu
        self._stream = stream
        with gpu.active():
            self._consumer = nameable(gpu, gpu.current_stream())

    @contextmanager
    def producing(self) -> Iterator[None]:
        # Sources, captured arrays and caches are shared with the consumer: it may write them before and after a pass.
        with StreamScope(self._gpu, self._stream):
            follow(self._gpu, self._stream, self._consumer)
            try:
                yield
            finally:
                follow(self._gpu, self._consumer, self._stream)

    def send(self, chunk: Chunk) -> _Parcel:
        readers: dict[int, Any] = {}
        # A lease for each column, so that keeping the labels does not keep the images.
        columns = [self._leased(column, Lease(self._gpu, self._stream, readers)) for column in load(chunk).columns]
        return _Parcel(chunk.with_columns(columns), mark(self._gpu, self._stream), readers)

    def _leased(self, column: Column, lease: Lease) -> Column:
        if isinstance(column, Dense):
            return Dense(lease.view(column.array))
        if isinstance(column, Jagged):
            return Jagged(lease.view(column.values), column.offsets, column.text)
        assert isinstance(column, Objects)
        for item in column.items:
            if isinstance(item, NestedDataset):
                self._lease_tables(item, lease)
        return Objects(list(map(lease.view, column.items)), column.device)

    def _lease_tables(self, dataset: NestedDataset, lease: Lease) -> None:
        """A window's values stay inside its dataset, so they are held for as long as any of its nodes lives."""
        for node in walk(dataset.node):
            tables = [table for table in node.tables if table.device == self._gpu.name]
            if tables:
                lease.held += tables
                vars(node)["_lease"] = lease

    def receive(self, parcel: _Parcel) -> Chunk:
        with self._gpu.active():
            reader = nameable(self._gpu, self._gpu.current_stream())
            if reader.ptr != self._stream.ptr:
                reader.wait_event(parcel.ready)
                parcel.readers[reader.ptr] = reader
        return parcel.chunk
