"""The bytes of a file, decompressed if need be."""

import functools
from typing import Any, BinaryIO

from gpupipe.storage import filesystem

_WINDOW_BITS = {"GZIP": 31, "ZLIB": 15}
# Fixed steps, so that damage is met at the same byte however much is asked for.
_INPUT_BYTES = 1 << 16
_OUTPUT_BYTES = 1 << 18


class Damage(Exception):
    """What is wrong with the next record. `skip` bytes lead to the one after; None if it cannot be found."""

    def __init__(self, message: str, skip: int | None = None) -> None:
        super().__init__(message)
        self.skip = skip


def as_compression(operation: str, name: Any) -> str:
    found = name.decode() if isinstance(name, bytes) else name or ""
    if not isinstance(found, str) or found.upper() not in ("", *_WINDOW_BITS):
        raise ValueError(f"{operation}: compression_type must be None, 'GZIP' or 'ZLIB', not {name!r}")
    return found.upper()


def open_stream(path: str, compression: str, offset: int) -> "BinaryIO | Inflated":
    """A stream that is at `offset` of the decompressed bytes."""
    file = filesystem.open_file(path)
    if compression:
        return Inflated(file, compression, offset)
    if offset:
        file.seek(offset)
    return file


@functools.cache
def _zlib() -> Any:
    try:
        from isal import isal_zlib
    except ImportError:
        import zlib

        return zlib
    return isal_zlib


class Inflated:
    def __init__(self, file: BinaryIO, compression: str, skip: int) -> None:
        self._file, self._compression, self._skip = file, compression, skip
        self._member: Any = None
        self._input = b""
        self._output = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        """Some bytes, or none at the end. Raises `Damage`."""
        while not self._output:
            piece = self._inflate()
            if piece is None:
                return 0
            self._output = memoryview(piece)[self._skip :]
            self._skip = max(self._skip - len(piece), 0)
        count = min(len(buffer), len(self._output))
        buffer[:count] = self._output[:count]
        self._output = self._output[count:]
        return count

    def _inflate(self) -> bytes | None:
        data = self._input or self._file.read(_INPUT_BYTES)
        if self._member is None:
            if not data:
                return None
            # Members may be joined end to end, and padded with zeros.
            self._input = data = data.lstrip(b"\0")
            if not data:
                return b""
            self._member = _zlib().decompressobj(_WINDOW_BITS[self._compression])
        try:
            piece = self._member.decompress(data, _OUTPUT_BYTES)
        except _zlib().error as error:
            raise Damage(f"the data is not valid {self._compression} ({error}); check compression_type") from None
        if self._member.eof:
            self._input, self._member = self._member.unused_data, None
        elif not data and not piece:
            raise Damage(f"the file is truncated: its {self._compression} stream has no end")
        else:
            self._input = self._member.unconsumed_tail
        return piece

    def close(self) -> None:
        self._file.close()
