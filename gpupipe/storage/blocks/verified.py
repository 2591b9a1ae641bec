"""Bytes stored as blocks, each with its own checksum and perhaps compressed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupipe.core.errors import DataLossError
from gpupipe.core.ragged import offsets_of
from gpupipe.devices.cpu.pool import parallel_for
from gpupipe.storage.blocks.compression import Codec
from gpupipe.storage.blocks.mapped import MappedFile, StoredFile
from gpupipe.storage.manifest import checksum

BLOCK_BYTES = 1 << 18
# Compressing a byte, or undoing that, takes as long as copying several.
CODEC_WORK = 8
_FETCH_BYTES = 16 << 20


@dataclass(frozen=True)
class Blocks:
    file: StoredFile
    # Block i is bytes bounds[i]:bounds[i + 1] of the file.
    bounds: np.ndarray
    checksums: np.ndarray
    # Both before compression. Only the last block may be shorter.
    size: int
    block_bytes: int
    codec: Codec | None = None

    def __len__(self) -> int:
        return len(self.checksums)

    @property
    def mapped(self) -> np.ndarray | None:
        """The bytes, unverified, if they lie in a local file just as they are."""
        if self.codec is None and isinstance(self.file, MappedFile):
            return self.file.array[self.bounds[0] : self.bounds[-1]]
        return None

    def visit(self, wanted: np.ndarray, use: Callable[[int, Any], object] | None = None) -> None:
        """Verify these blocks on all cores, and pass each one's index and bytes to `use`."""
        step = max(_FETCH_BYTES // self.block_bytes, 1) * (1 if self.mapped is None else 16)
        for start in range(0, len(wanted), step):
            self._visit(wanted[start : start + step], use)

    def _visit(self, wanted: np.ndarray, use: Callable[[int, Any], object] | None) -> None:
        spans = list(zip(self.bounds[wanted].tolist(), self.bounds[wanted + 1].tolist(), strict=True))
        blocks = list(zip(wanted.tolist(), spans, self.file.read(spans), self.checksums[wanted].tolist(), strict=True))
        populate = self.file.populate if self.codec is None and isinstance(self.file, MappedFile) else None

        def check(first: int, last: int) -> None:
            for index, span, stored, expected in blocks[first:last]:
                if populate:
                    populate(*span)
                if checksum(stored) != expected:
                    raise self._damaged(index, "fail their checksum")
                data = stored if self.codec is None else self._decompress(self.codec, index, stored)
                if use:
                    use(index, data)

        parallel_for(len(blocks), len(blocks) * self.block_bytes * (CODEC_WORK if self.codec else 1), check)

    def _decompress(self, codec: Codec, index: int, stored: Any) -> bytes:
        size = min(self.block_bytes, self.size - index * self.block_bytes)
        try:
            data = codec.decompress(stored, size)
        except codec.error as error:
            raise self._damaged(index, "cannot be decompressed") from error
        if len(data) != size:
            raise self._damaged(index, f"do not decompress to {size} bytes")
        return data

    def _damaged(self, index: int, problem: str) -> DataLossError:
        start, stop = self.bounds[index : index + 2]
        return DataLossError(f"{self.file.name} is damaged: bytes {start} to {stop} {problem}")

    def verify(self) -> None:
        self.file.changed()
        self.visit(np.arange(len(self)))

    def within(self, start: int, stop: int) -> np.ndarray:
        """The blocks that hold bytes `start:stop`."""
        return np.arange(start // self.block_bytes, -(-stop // self.block_bytes) if stop > start else 0)

    def covering(self, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        """The blocks that hold these spans, some more than once."""
        if not lengths.all():
            starts, lengths = starts[lengths > 0], lengths[lengths > 0]
        first, last = starts // self.block_bytes, (starts + lengths - 1) // self.block_bytes
        if lengths.max(initial=0) <= self.block_bytes:
            return np.concatenate([first, last])
        offsets = offsets_of(last - first + 1)
        return np.repeat(first - offsets[:-1], last - first + 1) + np.arange(offsets[-1])
