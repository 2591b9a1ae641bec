"""A copy on the GPU of a host array that its owner may still write to.

Nothing reports such a write. A read-only flag says nothing about other views of the memory, and a file's times miss
writes through a map. So each block's digest is kept, and compared again before the block is used in a new pass.
"""

import threading
from typing import Any

import numpy as np
import xxhash

from gpupipe.core.spec import as_dtype
from gpupipe.devices.cpu.pool import parallel_for
from gpupipe.devices.cuda import transfer
from gpupipe.devices.cuda.gpu import Gpu
from gpupipe.devices.cuda.transfer import Uploader

BLOCK_BYTES = 1 << 21


class Mirror:
    """A block is a run of the array's first axis. The GPU must be active to make a mirror."""

    def __init__(self, gpu: Gpu, uploader: Uploader, source: np.ndarray) -> None:
        self._gpu = gpu
        self._uploader = uploader
        self._source = source
        self.array = gpu.unpooled(source.shape, as_dtype(source.dtype))
        self._item_bytes = source.nbytes // len(source)
        self._block_items = BLOCK_BYTES // self._item_bytes or 1
        self.blocks = -(-len(source) // self._block_items)
        self._lock = threading.Lock()
        self._digests: dict[int, bytes] = {}
        self._upload(list(range(self.blocks)))
        self._unchecked = np.zeros(self.blocks, bool)
        self.current = True

    def expire(self) -> None:
        with self._lock:
            self._unchecked[:], self.current = True, False

    def update(self, starts: np.ndarray, stops: np.ndarray) -> None:
        """Make `array[start:stop]` equal the source for each pair, as of some moment since `expire`."""
        with self._lock:
            first, last = starts // self._block_items, -(-stops // self._block_items)
            edges = np.bincount(first, minlength=self.blocks + 1) - np.bincount(last, minlength=self.blocks + 1)
            due = np.flatnonzero(self._unchecked & (edges.cumsum()[:-1] > 0))
            if changed := self._changed(due.tolist()):
                with self._gpu.active():
                    # Batches that were handed out may still be in the making, on any stream.
                    self._gpu.cuda.runtime.deviceSynchronize()
                    self._upload(changed)
            self._unchecked[due] = False
            self.current = not self._unchecked.any()

    def _block(self, index: int) -> np.ndarray:
        return self._source[index * self._block_items : (index + 1) * self._block_items]

    def _changed(self, blocks: list[int]) -> list[int]:
        changed: list[int] = []

        def compare(start: int, stop: int) -> None:
            for index in blocks[start:stop]:
                values = np.ascontiguousarray(self._block(index), self.array.dtype)
                if xxhash.xxh3_128_digest(_as_bytes(values)) != self._digests.get(index):
                    changed.append(index)

        parallel_for(len(blocks), len(blocks) * BLOCK_BYTES, compare)
        return changed

    def _upload(self, blocks: list[int]) -> None:
        digests = {index: self._send(index) for index in blocks}
        # One wait, after which any stream may read them.
        self._gpu.current_stream().synchronize()
        self._digests |= digests

    def _send(self, index: int) -> bytes:
        """The digest is of the bytes that went, because the source may be changing meanwhile."""
        field, digest = transfer.whole(self._block(index)), xxhash.xxh3_128()

        def write(out: np.ndarray, start: int, stop: int) -> None:
            field.write(out, start, stop)
            digest.update(_as_bytes(out))

        self._digests.pop(index, None)
        target = self.array.data + index * self._block_items * self._item_bytes
        self._uploader.stream_into(target, field._replace(write=write))
        return digest.digest()


def _as_bytes(values: np.ndarray) -> Any:
    return values.reshape(-1).view(np.uint8)
