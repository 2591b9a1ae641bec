"""Messages between a process and one of its workers: the contents in shared memory, a notice on a socket."""

import itertools
import mmap
import os
import socket
import tempfile
from typing import IO, Any

import numpy as np

from gpupipe.devices.cpu import memory
from gpupipe.ops.parallel.pickling import Frames, dumps, loads

_NOTICE_BYTES = 8


def memory_file() -> IO[bytes]:
    """It has no name, so nothing is left behind, and a container's small /dev/shm does not limit it."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("gpupipe"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0)


def write_frames(file: IO[bytes], frames: Frames) -> int:
    """Their count and sizes, then each frame, aligned. Returns the bytes used."""
    header = np.array([len(frames), *map(len, frames)], np.int64).view(np.uint8).data
    starts = _starts([len(header), *map(len, frames)])
    for start, frame in zip(starts, [header, *frames], strict=False):
        while len(frame):
            written = os.pwrite(file.fileno(), frame, start)
            start, frame = start + written, frame[written:]
    return starts[-2] + len(frames[-1])


def _starts(sizes: list[int]) -> list[int]:
    return list(itertools.accumulate((size + -size % memory.ALIGNMENT for size in sizes), initial=0))


def _frames(contents: memoryview) -> Frames:
    count = contents[:8].cast("q")[0]
    sizes = contents[8 : 8 * (count + 1)].cast("q").tolist()
    starts = _starts([8 * (count + 1), *sizes])[1:]
    return [contents[start : start + size] for start, size in zip(starts, sizes, strict=False)]


def mapped_frames(descriptor: int) -> Frames:
    """All workers share these pages until one writes to them."""
    return _frames(memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)))


class Channel:
    """The two ends take turns, so one file serves both ways and no write can block."""

    def __init__(self, connection: socket.socket, file: IO[bytes], in_worker: bool) -> None:
        self.connection, self.file = connection, file
        self._in_worker = in_worker

    def send(self, message: Any) -> None:
        size = write_frames(self.file, dumps(message, self._in_worker))
        self.connection.sendall(size.to_bytes(_NOTICE_BYTES), getattr(socket, "MSG_NOSIGNAL", 0))

    def receive(self) -> Any:
        """Raises `ConnectionError` if the other end is gone. The arrays are the receiver's own."""
        notice = self.connection.recv(_NOTICE_BYTES, socket.MSG_WAITALL)
        if len(notice) < _NOTICE_BYTES:
            raise ConnectionResetError
        contents, done = memory.empty((int.from_bytes(notice),), np.dtype(np.uint8)).data, 0
        while done < len(contents) and (count := os.preadv(self.file.fileno(), [contents[done:]], done)):
            done += count
        return loads(_frames(contents))

    def close(self) -> None:
        self.connection.close()
        self.file.close()
