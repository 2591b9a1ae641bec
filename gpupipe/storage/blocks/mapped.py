"""Read-only memory maps that keep no file descriptor, so that a dataset may have thousands of columns."""

import ctypes
import mmap
import os
import stat
import sys
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from gpupipe.core.errors import DataLossError
from gpupipe.storage.durable import opened

_POPULATE_READ = 22 if sys.platform == "linux" else mmap.MADV_WILLNEED

# Python's own `mmap` holds a descriptor for each map, and its `madvise` holds the GIL.
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
_libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


class StoredFile(Protocol):
    name: str
    size: int

    def read(self, spans: Sequence[tuple[int, int]]) -> Sequence[Any]:
        """The bytes from each start to each stop."""

    def changed(self) -> bool:
        """Whether the file has been written to since the last call."""


class MappedFile:
    """Stays readable after a writer has removed the file."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        try:
            # Without O_NONBLOCK, opening a pipe would wait for ever.
            with opened(path, os.O_RDONLY | os.O_NONBLOCK) as descriptor:
                self._status = os.fstat(descriptor)
                if not stat.S_ISREG(self._status.st_mode) or not self._status.st_size:
                    raise DataLossError(f"{path} is empty or not a file")
                self.size = self._status.st_size
                self._address = _libc.mmap(None, self.size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
                if self._address == -1:
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        except (FileNotFoundError, NotADirectoryError):
            raise DataLossError(f"{path} is missing") from None
        memory: Any = (ctypes.c_ubyte * self.size).from_address(self._address)
        # Not at exit, when a prefetch thread may still be reading.
        weakref.finalize(memory, _libc.munmap, self._address, self.size).atexit = False
        self.array = np.frombuffer(memory, np.uint8)
        self.array.flags.writeable = False
        self._view = self.array.data

    def read(self, spans: Sequence[tuple[int, int]]) -> Sequence[Any]:
        return [self._view[start:stop] for start, stop in spans]

    def populate(self, start: int, stop: int) -> None:
        """Map these bytes in one call rather than by a fault every few pages. Only a hint."""
        start -= start % mmap.PAGESIZE
        _libc.madvise(self._address + start, stop - start, _POPULATE_READ)

    def changed(self) -> bool:
        try:
            now = os.stat(self.name)
        except OSError:
            return False
        if not os.path.samestat(now, self._status):
            return False
        if now.st_size < self.size:  # touching the lost pages would kill the process
            raise DataLossError(f"{self.name} was cut from {self.size} to {now.st_size} bytes while it was open")
        before, self._status = self._status, now
        return now.st_mtime_ns != before.st_mtime_ns
