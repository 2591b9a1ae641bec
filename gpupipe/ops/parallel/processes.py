"""Worker processes, as their parent sees them."""

import atexit
import functools
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from gpupipe.core.chunk import Chunk
from gpupipe.core.forking import after_fork
from gpupipe.ops.parallel.channel import Channel, memory_file, write_frames
from gpupipe.ops.parallel.pickling import dumps, sendable
from gpupipe.ops.parallel.worker import PRELOADABLE
from gpupipe.ops.per_element import Job
from gpupipe.ops.rowwise import Transform
from gpupipe.storage.fingerprint import watch

# The workers fill the cores between them.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "GPUPIPE_THREADS"), "1")
_LAUNCH = "import sys; sys.path[:] = sys.argv[2:]; import gpupipe.ops.parallel.launcher as l; l.serve(int(sys.argv[1]))"
_EXIT_SECONDS = 5.0
_sockets: "weakref.WeakSet[socket.socket]" = weakref.WeakSet()


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.settimeout(None)  # whatever `socket.setdefaulttimeout` says
        _sockets.add(end)
    return pair


class _Launcher:
    """One for the life of the process, started when the first worker is needed."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self.preload: set[str] = set()

    def launch(self, descriptors: list[int]) -> None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._start()
            socket.send_fds(self._requests, [bytes(name in self.preload for name in PRELOADABLE)], descriptors)

    def _start(self) -> None:
        self._requests, theirs = _socket_pair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _LAUNCH, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=_ONE_THREAD | os.environ,
                # Ctrl-C at a terminal is for the parent alone.
                start_new_session=True,
            )

    def stop(self) -> None:
        if self._process is not None and self._process.poll() is None:
            self._requests.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)


def _after_fork() -> None:
    """A fork of the parent must not keep the parent's workers alive, nor use its launcher."""
    for each in list(_sockets):
        each.close()
    _launcher.forget()


_launcher = _Launcher()
atexit.register(_launcher.stop)
after_fork(_after_fork)


class _Worker:
    def __init__(self, job: IO[bytes], lanes: int) -> None:
        self._lifeline, theirs = _socket_pair()
        pairs = [_socket_pair() for _ in range(lanes)]
        self.channels = [Channel(ours, memory_file(), in_worker=False) for ours, _ in pairs]
        ends = [end.fileno() for (_, far), near in zip(pairs, self.channels, strict=True) for end in (far, near.file)]
        self._exit_code: bytes | None = None
        self._reaping = threading.RLock()
        try:
            _launcher.launch([theirs.fileno(), 1, 2, job.fileno(), *ends])
        finally:
            for far in (theirs, *(far for _, far in pairs)):
                far.close()

    def stop(self) -> None:
        for each in (self._lifeline, *(channel.connection for channel in self.channels)):
            with suppress(OSError):
                each.shutdown(socket.SHUT_WR if each is self._lifeline else socket.SHUT_RDWR)

    def fate(self) -> str:
        """Wait until it is gone, and say how it ended."""
        with self._reaping:
            if self._exit_code is None:
                self._exit_code = b""
                with suppress(OSError):
                    self._lifeline.shutdown(socket.SHUT_WR)
                with suppress(OSError):
                    self._lifeline.settimeout(_EXIT_SECONDS)
                    self._exit_code = self._lifeline.recv(16)
        if not self._exit_code:
            return "could not be started or was lost; see standard error"
        code = int(self._exit_code)
        if code >= 0:
            return f"exited with code {code}"
        return f"was ended by signal {-code} ({signal.strsignal(-code)})" + (
            ", perhaps for lack of memory" if -code == signal.SIGKILL else ""
        )

    def close(self) -> None:
        self.fate()
        self._lifeline.close()
        for channel in self.channels:
            channel.close()


class WorkerProcesses:
    """The processes of one pass. The job is pickled once, now, with the values that it captures."""

    def __init__(self, job: Job, operation: str) -> None:
        if not hasattr(os, "fork"):
            raise NotImplementedError(f"{operation}: processes=True needs Linux or macOS; leave it out to use threads")
        self._operation = operation
        self._workers: list[_Worker] = []
        try:
            frames = dumps(job, in_worker=False)
        except Exception as error:
            raise TypeError(
                f"{operation}: processes=True needs a function or source that can be pickled ({error}); "
                "open files and connections on first use inside it, or leave processes out to use threads"
            ) from error
        surroundings = pickle.dumps((os.getcwd(), sys.path, sys.argv, _ONE_THREAD | os.environ))
        self._job = memory_file()
        write_frames(self._job, [*frames, memoryview(surroundings)])

    def start(self, lanes: int) -> list[Transform]:
        """Start one more. It answers the transforms in turn; each may wait on it in a thread of its own."""
        self._workers.append(worker := _Worker(self._job, lanes))
        return [functools.partial(self._call, worker, channel) for channel in worker.channels]

    def _call(self, worker: _Worker, channel: Channel, chunk: Chunk, position: int) -> Sequence[Chunk]:
        message = sendable(chunk), position, watch.is_watched()
        try:
            channel.send(message)
            outcome, libraries, reads = channel.receive()
        except ConnectionError:
            raise RuntimeError(
                f"{self._operation}: a worker process {worker.fate()} before it finished element {position}"
            ) from None
        _launcher.preload.update(libraries)
        watch.inherit(lambda: reads)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def stop(self) -> None:
        """End the processes, and wake the threads that wait on them."""
        for worker in self._workers:
            worker.stop()

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._job.close()
