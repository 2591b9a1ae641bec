"""Finding and reading files, on local paths and fsspec URLs alike."""

import glob as local_glob
import os
import re
import time
from collections.abc import Callable, Sequence
from typing import BinaryIO, TypeAlias, TypeVar

from gpupipe.devices.cpu.pool import MIN_TASK_BYTES, parallel_for
from gpupipe.storage import urls

AnyPath: TypeAlias = str | bytes | os.PathLike
T = TypeVar("T")

_QUICK_READ_SECONDS, _GRACE_FILES = 40e-6, 8
_URL = re.compile(r"([A-Za-z][\w+.-]*::)*[A-Za-z][\w+.-]+://")


def as_path(path: AnyPath) -> str:
    return os.fsdecode(path).removeprefix("file://")


def is_remote(path: AnyPath) -> bool:
    return _URL.match(as_path(path)) is not None


def join(folder: AnyPath, *names: str) -> str:
    folder = as_path(folder)
    return urls.join(folder, *names) if is_remote(folder) else os.path.join(folder, *names)


def glob(pattern: AnyPath) -> list[str]:
    """The sorted matches. As in a shell, `*` skips hidden names and `**` spans folders."""
    pattern = as_path(pattern)
    if is_remote(pattern):
        return urls.glob(pattern)
    # A real name such as "photo[1].jpg" is not a pattern.
    if os.path.lexists(pattern):
        return [pattern]
    # Nor is that of a real folder, such as "data [2024]".
    folder = os.path.dirname(pattern)
    while folder and not os.path.isdir(folder):
        folder = os.path.dirname(folder)
    return sorted(local_glob.glob(local_glob.escape(folder) + pattern[len(folder) :], recursive=True))


def walk(folder: AnyPath) -> list[str]:
    """Every file under `folder`, hidden ones too, as sorted relative paths with "/". Links are followed."""
    folder = as_path(folder)
    return urls.walk(folder) if is_remote(folder) else sorted(_walk_local(folder, frozenset()))


def _walk_local(folder: str, above: frozenset[str]) -> list[str]:
    real = os.path.realpath(folder)
    if real in above:  # a link to a folder that contains it
        return []
    found = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                found += [f"{entry.name}/{name}" for name in _walk_local(entry.path, above | {real})]
            else:
                found.append(entry.name)
    return found


def is_folder(path: AnyPath) -> bool:
    path = as_path(path)
    return urls.is_folder(path) if is_remote(path) else os.path.isdir(path)


def size(path: AnyPath) -> int:
    return stamp(path)[0]


def stamp(path: AnyPath) -> tuple[int, str]:
    """A file's size, and text that changes when it is rewritten."""
    path = as_path(path)
    if is_remote(path):
        return urls.stamp(path)
    status = os.stat(path)
    return status.st_size, str(status.st_mtime_ns)


def read(path: AnyPath) -> bytes:
    path = as_path(path)
    if is_remote(path):
        return urls.read(path)
    with open(path, "rb", buffering=0) as file:
        return file.read()


def read_many(paths: Sequence[AnyPath]) -> list[bytes | Exception]:
    """Each file's contents, or the error that reading it gave."""
    results: list[bytes | Exception] = [b""] * len(paths)

    def read_some(start: int, stop: int) -> None:
        for index in range(start, stop):
            try:
                results[index] = read(paths[index])
            except (OSError, ValueError) as error:
                results[index] = error

    if paths and is_remote(paths[0]):
        list(urls.requests().map(read_some, range(len(paths)), range(1, len(paths) + 1)))
    else:
        # Threads that read small files from the system's cache only pass the GIL back and forth.
        done, started = 0, time.perf_counter()
        while done < len(paths) and time.perf_counter() - started < (done + _GRACE_FILES) * _QUICK_READ_SECONDS:
            read_some(done, done + 1)
            done += 1
        left = len(paths) - done
        parallel_for(left, left * MIN_TASK_BYTES, lambda start, stop: read_some(done + start, done + stop))
    return results


def for_each(function: Callable[[str], T], paths: Sequence[str]) -> list[T]:
    """`function` of each path. For URLs the calls overlap, so `function` must not read ahead."""
    return list((urls.requests().map if paths and is_remote(paths[0]) else map)(function, paths))


def open_file(path: AnyPath, read_ahead: bool = True) -> BinaryIO:
    """A seekable binary file. With `read_ahead`, the blocks of a URL are fetched before they are asked for."""
    path = as_path(path)
    return urls.open_file(path, read_ahead) if is_remote(path) else open(path, "rb")
