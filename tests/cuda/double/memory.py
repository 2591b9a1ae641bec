"""`cupy.cuda`'s memory: a pool that reuses a dropped block at once, poisoned, with guard bytes around it."""

import bisect
import weakref
from collections import defaultdict

import numpy as np

from tests.cuda.double.machine import Access, machine
from tests.cuda.double.streams import CUDARuntimeError, current_queue, get_current_stream, getDevice

POISON = 0xA5
_GUARD = _ROUNDING = 512
_LARGEST_POOLED = 1 << 26

_blocks = weakref.WeakValueDictionary()
_addresses = []
_pinned = weakref.WeakValueDictionary()
_arenas = defaultdict(list)
used_bytes = [0] * machine.device_count


class OutOfMemoryError(MemoryError):
    pass


class Block:
    def __init__(self, capacity):
        raw = np.empty(capacity + 3 * _GUARD, np.uint8)
        # The middle of a huge block is left untouched, so that it costs no memory.
        raw[:_LARGEST_POOLED] = raw[-4 * _GUARD :] = POISON
        start = -raw.ctypes.data % _ROUNDING
        self.guarded = raw[start : start + capacity + 2 * _GUARD]
        self.bytes = self.guarded[_GUARD:-_GUARD]
        self.address, self.history, self.size = self.bytes.ctypes.data, {}, 0
        machine.counts["driver_allocations"] += 1

    def register(self):
        """At each use, because a garbage collection clears weak references to a block that returns to the pool."""
        with machine.lock:
            if len(_addresses) > 2 * len(_blocks) + 64:
                _addresses[:] = sorted(_blocks.keys())
            _blocks[self.address] = self
            bisect.insort(_addresses, self.address)

    def intact(self, size):
        return (self.guarded[:_GUARD] == POISON).all() and (self.guarded[_GUARD + size :][:_GUARD] == POISON).all()


def _block_at(address):
    with machine.lock:
        for index in reversed(range(bisect.bisect(_addresses, address))):
            block = _blocks.get(_addresses[index])
            if block is not None:
                assert address <= block.address + len(block.bytes), "not a device address"
                return block
    raise AssertionError("not a device address")


class Memory:
    """Straight from the driver. Freeing it waits for the whole device."""

    _block = None

    def __init__(self, size):
        if used_bytes[getDevice()] + size > machine.memory_bytes:
            raise CUDARuntimeError(2)
        self._take(Block(size), size, size)

    def _take(self, block, size, capacity):
        self._block, self.ptr, self.size, self.device_id = block, block.address, capacity, getDevice()
        block.size = size
        block.register()
        with machine.lock:
            used_bytes[self.device_id] += capacity
        machine.counts["allocations"] += 1

    def __del__(self):
        if self._block is not None:
            used_bytes[self.device_id] -= self.size


class _PooledMemory(Memory):
    def __init__(self, size):
        capacity = -(-size // _ROUNDING) * _ROUNDING
        if used_bytes[getDevice()] + capacity > machine.memory_bytes:
            raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
        queue = current_queue()
        self._arena = _arenas[queue, capacity] if capacity <= _LARGEST_POOLED else []
        try:
            block = self._arena.pop()
        except IndexError:
            block = Block(capacity)
        else:
            reuse = [Access(block, 0, capacity, True)]
            machine.enqueue(queue, "the reuse of dropped memory", lambda: block.bytes.fill(POISON), reuse)
        self._take(block, size, capacity)

    def __del__(self):
        if self._block is not None:
            super().__del__()
            self._arena.append(self._block)


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id=-1):
        self.ptr, self.size, self._owner = ptr, size, owner
        self.device_id = getDevice() if device_id < 0 else device_id
        self._block = _block_at(ptr)


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id

    def __add__(self, offset):
        return MemoryPointer(self.mem, self.ptr - self.mem.ptr + offset)

    def copy_from_host_async(self, mem, size, stream=None):
        assert type(mem) is int and type(size) is int
        block = self.mem._block
        start = self.ptr - block.address
        assert start + size <= block.size, "the copy runs past the allocation"
        sources = [each for each in list(_pinned.values()) if each.ptr <= mem <= each.ptr + each.size - size]
        assert sources, "the source is not pinned memory"
        source = sources[0]._bytes[mem - sources[0].ptr :][:size]
        when_queued, alive = source.copy(), weakref.ref(sources[0])

        def copy():
            if alive() is None or not np.array_equal(source, when_queued):
                machine.fault("pinned memory was changed or freed before its copy ran")
            block.bytes[start : start + size] = source

        machine.counts.update(copies=1, copied_bytes=size)
        queue = (stream or get_current_stream())._queue
        machine.enqueue(queue, "a copy from the host", copy, [Access(block, start, start + size, True)])


def alloc(size):
    return MemoryPointer(_PooledMemory(size), 0)


def free_all_blocks():
    for arena in list(_arenas.values()):
        arena.clear()


def memGetInfo():
    return machine.memory_bytes - used_bytes[getDevice()], machine.memory_bytes


class PinnedMemory:
    def __init__(self, size, flags=0):
        self._bytes = np.empty(size, np.uint8)
        self.ptr, self.size = self._bytes.ctypes.data, size
        _pinned[self.ptr] = self
        machine.counts.update(pinned_allocations=1, pinned_bytes=size)


class PinnedMemoryPointer(np.ndarray):
    """An array only so that it has the buffer protocol."""

    def __new__(cls, mem, offset):
        pointer = mem._bytes[offset:].view(cls)
        pointer.mem, pointer.ptr = mem, mem.ptr + offset
        return pointer
