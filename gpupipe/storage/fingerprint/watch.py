"""Which files a pass reads. Python's audit events tell, whichever library or thread opens them."""

import functools
import os
import stat
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

import xxhash

from gpupipe.storage import filesystem, urls
from gpupipe.storage.durable import SYNC_THREAD
from gpupipe.storage.fingerprint.user_code import library_folders

FILE, LISTING = "file", "listing"
# From FILE or LISTING and a path, as the pipeline wrote it, to its stamp; None if it was not there.
Reads: TypeAlias = dict[tuple[str, str], str | None]

_KINDS = {
    **dict.fromkeys(("open", "os.rename", "sqlite3.connect", urls.READ_EVENT), FILE),
    **dict.fromkeys(("os.listdir", "os.scandir", urls.LIST_EVENT), LISTING),
}
# Code is in the digest, without its comments. The last two are Numba's compiled code.
_CODE = (".py", ".pyc", ".nbi", ".nbc")
_watches: list["Watch"] = []


class _Thread(threading.local):
    unwatched = False


_thread = _Thread()


def stamp_of(path: str | bytes) -> str | None:
    """The size and time of the local file that this text names, if it names one."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return f"{status.st_size} {status.st_mtime_ns}" if stat.S_ISREG(status.st_mode) else None


@contextmanager
def unwatched() -> Iterator[None]:
    """For a cache's work on its own files, which are no input of another cache."""
    before, _thread.unwatched = _thread.unwatched, True
    try:
        yield
    finally:
        _thread.unwatched = before


def _current_stamp(kind: str, path: str) -> str | None:
    remote = filesystem.is_remote(path)
    if kind == FILE and not remote:
        return stamp_of(path)
    try:
        with unwatched():
            if kind == FILE:
                return str(urls.stamp(path))
            return xxhash.xxh3_64_hexdigest(ascii(urls.glob(path) if remote else sorted(os.listdir(path))).encode())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except Exception:  # raised here, it would seem to come from the user's own call
        return f"unknown {os.urandom(8).hex()}"


def first_changed(reads: Reads) -> str | None:
    remote = [key for key in reads if filesystem.is_remote(key[1])]
    now = dict(zip(remote, urls.requests().map(lambda key: _current_stamp(*key), remote), strict=True))
    return next((key[1] for key in reads if (now[key] if key in now else _current_stamp(*key)) != reads[key]), None)


class Watch:
    """Notes what any thread reads while it runs, except the main thread and the consumer outside `with watch`.

    An unrelated thread's files are noted too. At worst they make a cache fill again.
    """

    def __init__(self) -> None:
        # Paths that need no noting.
        self.covered: Collection[str] = ()
        self._reads: Reads = {}
        self._written: set[str] = set()
        self._outside = {threading.main_thread(), threading.current_thread()}

    @contextmanager
    def running(self) -> Iterator[None]:
        _install()
        _watches.append(self)
        try:
            yield
        finally:
            _watches.remove(self)

    def __enter__(self) -> None:
        self._outside.discard(threading.current_thread())

    def __exit__(self, *exception: object) -> None:
        self._outside.add(threading.current_thread())

    def reads(self) -> Reads:
        """Each stamp from before the first read; for a file that the pass itself wrote, from now."""
        reads = self._reads.copy()
        return reads | {(FILE, path): stamp_of(path) for path in self._written.copy() if (FILE, path) in reads}

    def take(self) -> Reads:
        """What has been read since the last call, without the pass's own files."""
        taken = [self._reads.popitem() for _ in range(len(self._reads))]
        return {key: stamp for key, stamp in taken if key[1] not in self._written}


def is_watched() -> bool:
    return bool(_listening())


@contextmanager
def noting(wanted: bool) -> Iterator[Reads]:
    """In a worker process: what the block reads, once it has ended, for the parent to `inherit`."""
    reads: Reads = {}
    watch = Watch()
    with watch.running() if wanted else nullcontext(), watch:
        yield reads
    reads |= watch.reads()


def inherit(reads: Callable[[], Reads]) -> None:
    """Note what another cache, or a worker process, has read. `reads` is called only if anything is watching."""
    for watch in _listening():
        for key, stamp in reads().items():
            watch._reads.setdefault(key, stamp)


def _listening() -> list[Watch]:
    thread = threading.current_thread()
    return [watch for watch in _watches.copy() if thread not in watch._outside]


@functools.cache
def _install() -> None:
    """Only when it is needed, because a hook can never be removed."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if not _watches or event not in _KINDS or _thread.unwatched:
        return
    target = arguments[event == "os.rename"] or "."
    caller = sys._getframe().f_back
    if not isinstance(target, str | bytes | os.PathLike) or (caller and _is_bystander(caller.f_code.co_filename)):
        return
    path = os.fsdecode(target)
    if path.endswith(_CODE) or path.startswith(("/proc/", "/sys/", *library_folders())):
        return
    if event == "sqlite3.connect":
        path = path.removeprefix("file:").partition("?")[0]
    flags = arguments[2] if event == "open" else os.O_WRONLY if event == "os.rename" else os.O_RDONLY
    keys = [(_KINDS[event], path), *[(FILE, f"{path}-wal")] * (event == "sqlite3.connect")]
    for watch in _listening():
        if flags & (os.O_WRONLY | os.O_RDWR):
            watch._written.add(path)
        if not flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL) and path not in watch.covered:
            watch._reads.update({key: _current_stamp(*key) for key in keys if key not in watch._reads})


def _is_bystander(code_file: str) -> bool:
    """The import system looks through folders for modules, and a writer opens its files to sync them."""
    return (
        code_file.startswith(("<frozen importlib", "<frozen zipimport"))
        or threading.current_thread().name == SYNC_THREAD
    )
