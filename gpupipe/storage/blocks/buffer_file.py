"""One growing run of bytes as a safetensors file: a header, the blocks, then a table of their ends and checksums."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

from gpupipe.core.errors import DataLossError
from gpupipe.core.ragged import offsets_of
from gpupipe.devices.cpu.pool import parallel_for
from gpupipe.storage.blocks.compression import Codec
from gpupipe.storage.blocks.mapped import MappedFile, StoredFile
from gpupipe.storage.blocks.verified import BLOCK_BYTES, CODEC_WORK, Blocks
from gpupipe.storage.durable import Syncer, write_at
from gpupipe.storage.forms import SAFETENSORS_DTYPES, as_bytes
from gpupipe.storage.manifest import checksum, count, distrusting, hex_checksum

HEADER_BYTES = 4096
# Holds the table so far, for a save that may be resumed.
JOURNAL_SUFFIX = ".journal"
# A shuffled read decompresses a whole block for one row, so these are small.
_COMPRESSED_BLOCK_BYTES = 1 << 14
_ENTRY_BYTES = 16


def _write_blocks(path: Path, offset: int, data: Any, block_bytes: int, codec: Codec | None) -> np.ndarray:
    """Write `data` from `offset` on. Returns each block's stored size and checksum."""
    view = memoryview(data)
    blocks: list[Any] = [view[start : start + block_bytes] for start in range(0, len(view), block_bytes)]
    sums = [0] * len(blocks)

    def prepare(first: int, last: int) -> None:
        for index in range(first, last):
            if codec is not None:
                blocks[index] = codec.compress(blocks[index])
            sums[index] = checksum(blocks[index])

    def write_or_hash(first: int, last: int) -> None:
        if first == 0:
            write_at(path, offset, view)
        if last == 2:
            prepare(0, len(blocks))

    if codec is None:
        parallel_for(2, len(view), write_or_hash)
    else:
        parallel_for(len(blocks), len(view) * CODEC_WORK, prepare, per_thread=4)
        write_at(path, offset, b"".join(blocks))
    return np.array([list(map(len, blocks)), sums], np.uint64).T


class BufferWriter:
    def __init__(
        self, path: Path, codec: Codec | None, syncer: Syncer, row_bytes: int = 1, start: int = HEADER_BYTES
    ) -> None:
        self._path, self._codec, self._syncer, self._start = path, codec, syncer, start
        # Whole rows to a compressed block, so that no row needs two.
        rows = _COMPRESSED_BLOCK_BYTES // (row_bytes or 1) or 1
        self._block_bytes = BLOCK_BYTES if codec is None else min(rows * (row_bytes or 1), BLOCK_BYTES)
        self._pending = bytearray()
        self._table = bytearray()
        self._journal = path.with_suffix(JOURNAL_SUFFIX)
        self._journalled = 0
        self._stored = 0
        self.size = 0

    def append(self, data: np.ndarray) -> None:
        """`data` is written or copied before this returns."""
        rest = as_bytes(data).data
        self.size += len(rest)
        if self._pending:
            room = self._block_bytes - len(self._pending)
            self._pending += rest[:room]
            if len(rest) < room:
                return
            self._write(self._pending)
            rest = rest[room:]
        whole = len(rest) - len(rest) % self._block_bytes
        self._write(rest[:whole])
        self._pending = bytearray(rest[whole:])

    def _write(self, data: Any) -> None:
        if len(data):
            table = _write_blocks(self._path, self._start + self._stored, data, self._block_bytes, self._codec)
            ends = offsets_of(table[:, 0].astype(np.int64))[1:] + self._stored
            self._syncer.wrote(self._path, int(ends[-1]) - self._stored)
            table[:, 0], self._stored = ends, int(ends[-1])
            self._table += table.tobytes()

    def flush(self) -> np.ndarray:
        """Write the last block, and return every block's checksum."""
        self._write(self._pending)
        return np.frombuffer(bytes(self._table), np.uint64)[1::2]

    def finish(self, dtype: str = "uint8", shape: tuple[int, ...] | None = None) -> dict[str, Any]:
        """Complete the file, and return its entry for the manifest. `dtype` and `shape` are for other readers."""
        self.flush()
        if self._codec is not None or shape is None or dtype not in SAFETENSORS_DTYPES:
            dtype, shape = "uint8", (self._stored,)
        end = self._stored + len(self._table)
        table_shape = len(self._table) // _ENTRY_BYTES, _ENTRY_BYTES
        tensors = {
            "data": {"dtype": SAFETENSORS_DTYPES[dtype], "shape": shape, "data_offsets": [0, self._stored]},
            "blocks": {"dtype": "U8", "shape": table_shape, "data_offsets": [self._stored, end]},
        }
        header = (HEADER_BYTES - 8).to_bytes(8, "little") + json.dumps(tensors).encode().ljust(HEADER_BYTES - 8)
        write_at(self._path, HEADER_BYTES + self._stored, self._table)
        write_at(self._path, 0, header)
        self._syncer.wrote(self._path, 0)
        return {
            "file": self._path.name,
            "size": self.size,
            "stored": self._stored,
            "block": self._block_bytes,
            "checksum": hex_checksum(header, self._table),
        }

    def progress(self) -> dict[str, Any]:
        """What `resume` needs, once the syncer has finished."""
        if len(self._table) > self._journalled:
            write_at(self._journal, self._journalled, self._table[self._journalled :])
            self._syncer.wrote(self._journal, 0)
            self._journalled = len(self._table)
        return {"size": self.size, "block": self._block_bytes, "pending": bytes(self._pending)}

    def resume(self, progress: dict[str, Any]) -> None:
        """Go back to `progress`, after verifying what was written before it."""
        self.size, self._block_bytes = count(progress["size"]), count(progress["block"], 1, BLOCK_BYTES)
        self._pending = bytearray(progress["pending"])
        written = self.size - len(self._pending)
        self._journalled = written // self._block_bytes * _ENTRY_BYTES
        if written:
            self._table = bytearray(MappedFile(self._journal).array[: self._journalled].data)
            blocks = _blocks(MappedFile(self._path), bytes(self._table), written, self._block_bytes, self._codec)
            blocks.verify()
            self._stored = int(blocks.bounds[-1]) - HEADER_BYTES
        if self._path.exists():
            os.truncate(self._path, HEADER_BYTES + self._stored)


def open_blocks(file: StoredFile, entry: dict[str, Any], codec: Codec | None) -> Blocks:
    """Checks the file's size, header and table against its entry in the manifest."""
    size, block_bytes = count(entry["size"]), count(entry["block"], 1, BLOCK_BYTES)
    table_start = HEADER_BYTES + count(entry["stored"])
    expected = table_start + -(-size // block_bytes) * _ENTRY_BYTES
    if file.size != expected:
        raise DataLossError(f"{file.name} has {file.size} bytes, but its manifest says {expected}")
    header, table = file.read([(0, HEADER_BYTES), (table_start, expected)])
    if hex_checksum(header, table) != entry["checksum"]:
        raise DataLossError(f"{file.name} is damaged: its header or its table of blocks fails the checksum")
    return _blocks(file, bytes(table), size, block_bytes, codec)


def _blocks(file: StoredFile, table: bytes, size: int, block_bytes: int, codec: Codec | None) -> Blocks:
    with distrusting(file.name):
        entries = np.frombuffer(table, np.uint64).reshape(-(-size // block_bytes), 2)
        bounds = np.append(0, entries[:, 0].astype(np.int64))
        sizes = np.diff(bounds)
        if codec is None:
            sound = np.array_equal(bounds, np.minimum(np.arange(len(bounds)) * block_bytes, size))
        else:
            sound = bool(((sizes > 0) & (sizes <= 2 * BLOCK_BYTES)).all())
        if not sound or HEADER_BYTES + bounds[-1] > file.size:
            raise ValueError("its blocks do not fit the file")
    return Blocks(file, bounds + HEADER_BYTES, entries[:, 1], size, block_bytes, codec)
