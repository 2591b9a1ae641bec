"""Random access to stored bytes. No byte is handed out before its block has been verified."""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from gpupipe.core.ragged import offsets_of
from gpupipe.devices.cpu import memory
from gpupipe.devices.cpu.copies import pad_into
from gpupipe.storage.blocks.verified import Blocks

# For one dataset's decompressed or downloaded blocks.
CACHE_BYTES = 128 << 20
_SCRATCH_BYTES = 8 << 20
_BYTE = np.dtype(np.uint8)


class WholeBuffer:
    """All the bytes in one array, the file's memory map if possible, whose blocks are made good on first touch."""

    def __init__(self, blocks: Blocks) -> None:
        self.blocks = blocks
        mapped = blocks.mapped
        self._copied = mapped is None
        self.array = np.empty(blocks.size, np.uint8) if mapped is None else mapped
        self._ready = np.zeros(len(blocks), bool)
        self._complete = not len(blocks)

    def complete(self) -> bool:
        """Whether every block is good. Ask before each use: a file that was written to is verified anew."""
        if self.blocks.file.changed() and not self._copied:
            self._ready, self._complete = np.zeros_like(self._ready), False
        return self._complete

    def touch(self, wanted: np.ndarray) -> None:
        # Two threads may fill one block at once, with the same bytes; that is cheaper than a lock, and survives fork.
        ready = self._ready
        missing = np.unique(wanted[~ready[wanted]])
        if len(missing):
            self.blocks.visit(missing, self._fill if self._copied else None)
            ready[missing] = True
        self._complete = bool(self._ready.all()) if len(missing) else self._complete

    def _fill(self, index: int, data: Any) -> None:
        start = index * self.blocks.block_bytes
        self.array.data[start : start + len(data)] = data

    def span(self, start: int, stop: int) -> np.ndarray:
        if not self.complete():
            self.touch(self.blocks.within(start, stop))
        return self.array[start:stop]


class PagedBuffer:
    """Compressed or remote bytes that are too many to keep: the most recently used blocks stay."""

    def __init__(self, blocks: Blocks, cache_bytes: int) -> None:
        self.blocks = blocks
        self._capacity = max(cache_bytes // blocks.block_bytes, 2)
        self._cache: OrderedDict[int, Any] = OrderedDict()
        self._lock = threading.Lock()

    def _joined(self, wanted: np.ndarray, keep_from: int = 0) -> np.ndarray:
        """These blocks end to end. Those before the `keep_from`th are not worth caching."""
        self.blocks.file.changed()
        size = self.blocks.block_bytes
        out = memory.empty((len(wanted) * size,), _BYTE)
        view, slots = out.data, {index: slot for slot, index in enumerate(wanted.tolist())}
        with self._lock:
            kept = {index: self._cache.pop(index) for index in slots if index in self._cache}

        def place(index: int, data: Any) -> None:
            slot = slots[index]
            view[slot * size : slot * size + len(data)] = data
            if slot >= keep_from:
                kept[index] = bytes(data)

        missing = np.array([index for index in slots if index not in kept], np.int64)
        for index, data in list(kept.items()):
            place(index, data)
        self.blocks.visit(missing, place)
        with self._lock:
            self._cache.update(kept)
            while len(self._cache) > self._capacity:
                self._cache.popitem(last=False)
        return out

    def span(self, start: int, stop: int) -> np.ndarray:
        wanted = self.blocks.within(start, stop)
        skipped = start % self.blocks.block_bytes
        return self._joined(wanted, len(wanted) - 1)[skipped : skipped + stop - start]

    def pack(self, starts: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The spans end to end in file order, their offsets there, and the place of each one asked for."""
        order = np.argsort(starts, kind="stable")
        starts, lengths, size = starts[order], lengths[order], self.blocks.block_bytes
        offsets = offsets_of(lengths)
        out = memory.empty((int(offsets[-1]),), _BYTE)
        # Tiny rows may each need a block of their own, so blocks are joined a few megabytes at a time.
        first, last = starts // size, (starts + lengths) // size
        needed = np.cumsum(np.minimum(np.diff(last, prepend=-1), last - first + 1).clip(0))
        cuts = np.flatnonzero(np.diff(needed * size // _SCRATCH_BYTES)) + 1
        for a, b in pairwise([0, *cuts.tolist(), len(starts)]):
            wanted = np.unique(self.blocks.covering(starts[a:b], lengths[a:b]))
            local = np.searchsorted(wanted, first[a:b]) * size + starts[a:b] % size
            part = out[offsets[a] : offsets[b]]
            pad_into(part, self._joined(wanted), local, lengths[a:b], offsets[a : b + 1] - offsets[a], None)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        return out, offsets, places


Buffer = WholeBuffer | PagedBuffer


def open_buffers(stored: Sequence[Blocks]) -> list[Buffer]:
    """Shares the cache out: the smallest are kept whole, and the others split what is left."""
    buffers: dict[int, Buffer] = {}
    left = CACHE_BYTES
    for index, blocks in sorted(enumerate(stored), key=lambda pair: pair[1].size):
        share = left // (len(stored) - len(buffers))
        buffers[index] = (
            PagedBuffer(blocks, share) if blocks.mapped is None and blocks.size > share else WholeBuffer(blocks)
        )
        left -= min(blocks.size, share)
    return [buffers[index] for index in range(len(stored))]
