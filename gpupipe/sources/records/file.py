"""Reading one file of records, from any record on."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.cursor import State
from gpupipe.core.errors import CheckpointError, DataLossError
from gpupipe.devices.registry import CPU
from gpupipe.sources.records.streams import Damage, open_stream
from gpupipe.storage import filesystem

if TYPE_CHECKING:
    from gpupipe.sources.records.source import RecordSource

HEAD_BYTES = 1 << 16
# Other errors, such as a lost connection, may pass: they are raised, so that no file is skipped for them.
_UNREADABLE = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)
_NO_BYTES = np.empty(0, np.uint8)
_BYTE = _NO_BYTES.dtype
_ENDED = -1


class RecordFile:
    def __init__(self, source: "RecordSource", path: str, state: State) -> None:
        self._source, self._path = source, path
        # Where the next record starts in the decompressed bytes, and how many came before it.
        self._offset: int = state.get("offset", 0)
        self._index: int = state.get("index", 0)
        self._size: int | None = state.get("size")
        self._style: int | None = state.get("style")
        self._stream: Any = None
        # The bytes after the staged records, and why no more follow if none do.
        self._rest = _NO_BYTES
        self._final = False
        self._broken: Damage | None = None
        self._staged: Chunk | None = None
        self._ends = np.empty(0, np.int64)
        if self._size is not None and (size := filesystem.size(path)) != self._size:
            raise CheckpointError(f"{path} had {self._size} bytes when the state was taken, and now has {size}")

    def peek(self) -> Chunk | None:
        """The next records or a failure, left in place until `advance`. None at the end."""
        if self._staged is None and self._offset != _ENDED:
            try:
                self._stage_records()
            except Damage as damage:
                self._stage_damage(damage)
            except _UNREADABLE as error:
                error.add_note(f"gpupipe: raised in {self._source.label} for {self._path}")
                self._staged, self._ends = Chunk.failure(error), np.array([_ENDED])
        return self._staged

    def has_ended(self) -> bool:
        """Reads on only if nothing shows that more is to come."""
        return (
            self._final or self._offset == _ENDED or len(self._rest) <= self._source.overhead
        ) and self.peek() is None

    def advance(self, rows: int) -> None:
        assert self._staged is not None
        self._offset = int(self._ends[rows - 1])
        self._index += rows
        self._ends = self._ends[rows:]
        self._staged = self._staged.slice(rows, self._staged.rows) if len(self._ends) else None

    def _stage_records(self) -> None:
        if self._stream is None:
            self._open()
        while True:
            found = self._source.split(self._rest, self._final, self._style or 0) if len(self._rest) else None
            if found is not None:
                records, ends = found
                self._rest = self._rest[ends[-1] :]
                ends += self._offset
                self._staged, self._ends = Chunk(nest.LEAF, [records], len(ends)), ends
                return
            if self._final:
                return
            if self._broken is not None:
                raise self._broken
            # Doubling: memory follows the bytes that are really there, not a length that the file claims.
            self._extend(max(self._source.block_bytes, len(self._rest)))

    def _open(self) -> None:
        self._size = filesystem.size(self._path)
        self._stream = open_stream(self._path, self._source.compression, self._offset)
        if self._style is None:
            self._extend(HEAD_BYTES + self._source.overhead)
            known_size = len(self._rest) if self._final else None if self._source.compression else self._size
            self._offset, self._style = self._source.begin(self._rest.tobytes(), known_size)
            self._rest = self._rest[self._offset :]

    def _extend(self, count: int) -> None:
        filled = len(self._rest)
        buffer = CPU.empty((filled + count,), _BYTE)
        buffer[:filled] = self._rest
        view = buffer.data
        try:
            while filled < len(buffer) and not self._final and self._broken is None:
                read = self._stream.readinto(view[filled:])
                filled += read
                self._final = not read
        except Damage as damage:
            self._broken = damage
        self._rest = buffer[:filled]

    def _stage_damage(self, damage: Damage) -> None:
        source = self._source
        place = f"{source.name_record(self._index)} at {'decompressed ' * bool(source.compression)}byte {self._offset}"
        message = f"{self._path}, {place}: {damage}"
        if damage.skip is None:
            message, end = message + ". The rest of the file is not read", _ENDED
        else:
            self._rest, end = self._rest[damage.skip :], self._offset + damage.skip
        self._staged, self._ends = Chunk.failure(DataLossError(message)), np.array([end])

    def state(self) -> State:
        return {"offset": self._offset, "index": self._index, "size": self._size, "style": self._style}

    def close(self) -> None:
        if self._stream is not None:
            self._stream.close()
