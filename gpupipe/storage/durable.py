"""Writes that a crash cannot tear, and the lock that keeps writers apart."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from gpupipe.storage import filesystem

# Written data is sent to the disk in steps of this size, while more is being prepared.
_SYNC_STEP_BYTES = 8 << 20
SYNC_THREAD = "gpupipe-sync"
_holders: dict[Path, tuple[int, int]] = {}


def local_path(operation: str, path: Any) -> Path:
    text = filesystem.as_path(path)
    if not text or filesystem.is_remote(text):
        raise ValueError(f"{operation} needs a local path, not {text!r}")
    return Path(text).expanduser().resolve()


def new_token() -> str:
    return os.urandom(8).hex()


@contextmanager
def opened(path: Path, flags: int) -> Iterator[int]:
    """A descriptor. Errors such as a full disk gain the file's name."""
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    except OSError as error:
        error.filename = error.filename or str(path)
        raise
    finally:
        os.close(descriptor)


def write_at(path: Path, offset: int, data: Any) -> None:
    rest = memoryview(data)
    with opened(path, os.O_WRONLY | os.O_CREAT) as descriptor:
        while rest:
            written = os.pwrite(descriptor, rest, offset)
            rest, offset = rest[written:], offset + written


def sync(path: Path) -> None:
    """Wait until a file's contents, or a folder's names, are on the disk."""
    with opened(path, os.O_RDONLY) as descriptor:
        os.fsync(descriptor)


def make_folder(folder: Path) -> None:
    if not folder.is_dir():
        make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync(folder.parent)


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the place of `path` in one step. The caller holds a lock."""
    draft = draft_of(path)
    draft.unlink(missing_ok=True)
    try:
        yield draft
        sync(draft)
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


class Syncer:
    """Syncs growing files on a thread, so that the last sync has little left to wait for."""

    def __init__(self) -> None:
        self._unsynced: dict[Path, int] = {}
        self._thread: threading.Thread | None = None
        self._error: OSError | None = None

    def wrote(self, path: Path, size: int) -> None:
        self._unsynced[path] = self._unsynced.get(path, 0) + size
        if self._unsynced[path] >= _SYNC_STEP_BYTES and not (self._thread and self._thread.is_alive()):
            self._unsynced[path] = 0
            self._thread = threading.Thread(target=self._sync, args=(path,), name=SYNC_THREAD, daemon=True)
            self._thread.start()

    def _sync(self, path: Path) -> None:
        try:
            sync(path)
        except OSError as error:  # the system reports a failed write only once
            self._error = error

    def finish(self) -> None:
        """Wait until everything written is on the disk."""
        while self._unsynced:
            sync(self._unsynced.popitem()[0])
        if self._thread is not None:
            self._thread.join()
        if self._error is not None:
            raise self._error


class WriterLock:
    """Held by one writer of `target` at a time. The system frees it when its process dies."""

    def __init__(self, target: Path) -> None:
        self._target = target
        self.path = target.with_name(f".{target.name}.lock")
        self._descriptor: int | None = None

    def acquire(self, wait: bool = True) -> bool:
        holder = os.getpid(), threading.get_ident()
        if wait and _holders.get(self.path) == holder:
            raise BlockingIOError(f"this thread is still writing {self._target}; finish or close that iterator first")
        while self._descriptor is None:
            descriptor = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
                # The last holder removes the file, and a lock on a removed file keeps nobody out.
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(descriptor), os.stat(self.path)):
                        self._descriptor, _holders[self.path] = descriptor, holder
            except BlockingIOError:
                return False
            finally:
                if self._descriptor is None:
                    os.close(descriptor)
        return True

    @property
    def held(self) -> bool:
        """False in a forked child, which must leave its parent's work alone."""
        return self._descriptor is not None and _holders[self.path][0] == os.getpid()

    def release(self) -> None:
        if self._descriptor is not None and self.held:
            descriptor, self._descriptor = self._descriptor, None
            del _holders[self.path]
            try:
                self.path.unlink(missing_ok=True)
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)
                os.close(descriptor)

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()
