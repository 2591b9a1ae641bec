"""Finding and reading files, on local paths and fsspec URLs alike."""

import functools
import glob as local_glob
import io
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, TypeAlias, TypeVar, cast

from gpupipe.devices.cpu.pool import parallel_for

AnyPath: TypeAlias = str | bytes | os.PathLike
T = TypeVar("T")

BLOCK_BYTES = 4 << 20
_BLOCKS_AHEAD = 3
_REQUESTS_IN_FLIGHT = 16
_TYPICAL_FILE_BYTES = 1 << 16
_URL = re.compile(r"([A-Za-z][\w+.-]*::)*[A-Za-z][\w+.-]+://")


def as_path(path: AnyPath) -> str:
    return os.fsdecode(path).removeprefix("file://")


def is_remote(path: AnyPath) -> bool:
    return _URL.match(as_path(path)) is not None


def join(folder: AnyPath, *names: str) -> str:
    folder = as_path(folder)
    if not is_remote(folder):
        return os.path.join(folder, *names)
    before, link, after = _split_chain(folder)
    return before + "/".join([link.removesuffix("/"), *names]) + after


def glob(pattern: AnyPath) -> list[str]:
    """The sorted matches. As in a shell, `*` skips hidden names and `**` spans folders."""
    pattern = as_path(pattern)
    if not is_remote(pattern):
        # A real name such as "photo[1].jpg" is not a pattern.
        return [pattern] if os.path.lexists(pattern) else sorted(local_glob.glob(pattern, recursive=True))
    system, name = _remote(pattern)
    system.invalidate_cache()
    hidden_allowed = name.count("/.")
    return sorted(_url(pattern, found) for found in system.glob(name) if found.count("/.") <= hidden_allowed)


def walk(folder: AnyPath) -> list[str]:
    """Every file under `folder`, hidden ones too, as sorted relative paths with "/". Links are followed."""
    folder = as_path(folder)
    if not is_remote(folder):
        return sorted(_walk_local(folder, frozenset()))
    system, name = _remote(folder)
    system.invalidate_cache()
    if not system.isdir(name):
        raise FileNotFoundError(f"no such folder: {folder}")
    prefix = name.rstrip("/") + "/"
    return sorted(found.removeprefix(prefix) for found in system.find(name) if not found.endswith("/"))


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
    if not is_remote(path):
        return os.path.isdir(path)
    system, name = _remote(path)
    return system.isdir(name)


def size(path: AnyPath) -> int:
    return stamp(path)[0]


def stamp(path: AnyPath) -> tuple[int, str]:
    """A file's size, and text that changes when it is rewritten."""
    path = as_path(path)
    if not is_remote(path):
        status = os.stat(path)
        return status.st_size, str(status.st_mtime_ns)
    system, name = _remote(path)
    system.invalidate_cache(name)
    info = system.info(name)
    if info["size"] is None:
        raise OSError(f"the server does not give the size of {path}; download the file first")
    return info["size"], str([info[key] for key in ("ETag", "etag", "mtime", "created") if key in info])


def read(path: AnyPath) -> bytes:
    path = as_path(path)
    if not is_remote(path):
        with open(path, "rb", buffering=0) as file:
            return file.read()
    system, name = _remote(path)
    try:
        return system.cat_file(name)
    except OSError as error:
        error.add_note(f"gpupipe: while reading {path}")
        raise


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
        list(_requests().map(read_some, range(len(paths)), range(1, len(paths) + 1)))
    else:
        parallel_for(len(paths), len(paths) * _TYPICAL_FILE_BYTES, read_some)
    return results


def for_each(function: Callable[[str], T], paths: Sequence[str]) -> list[T]:
    """`function` of each path. For URLs the calls overlap, so `function` must not read ahead."""
    return list((_requests().map if paths and is_remote(paths[0]) else map)(function, paths))


def read_spans(url: str, spans: Sequence[tuple[int, int]]) -> list[bytes]:
    """The bytes of a URL from each start to each stop, fetched at the same time."""
    return list(_requests().map(lambda span: _fetch(url, *span), spans))


def open_file(path: AnyPath, read_ahead: bool = True) -> BinaryIO:
    """A seekable binary file. With `read_ahead`, the blocks of a URL are fetched before they are asked for."""
    path = as_path(path)
    if not is_remote(path):
        return open(path, "rb")
    system, name = _remote(path)
    if not read_ahead:
        return system.open(name, "rb", cache_type="none")
    return cast(BinaryIO, io.BufferedReader(_ReadAhead(path, size(path))))


class _ReadAhead(io.RawIOBase):
    def __init__(self, url: str, size: int) -> None:
        self._url, self._size = url, size
        self._position = 0
        self._blocks: dict[int, Future[bytes]] = {}

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        index, start = divmod(self._position, BLOCK_BYTES)
        self._want(range(index, min(index + 1 + _BLOCKS_AHEAD, -(-self._size // BLOCK_BYTES))))
        target = memoryview(buffer).cast("B")
        data = memoryview(self._blocks[index].result())[start : start + len(target)]
        target[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _want(self, indices: range) -> None:
        for index in self._blocks.keys() - set(indices):
            self._blocks.pop(index).cancel()
        for index in indices:
            if index not in self._blocks:
                start = index * BLOCK_BYTES
                self._blocks[index] = _requests().submit(_fetch, self._url, start, min(start + BLOCK_BYTES, self._size))

    def close(self) -> None:
        self._want(range(0))
        super().close()


def _fetch(url: str, start: int, stop: int) -> bytes:
    system, name = _remote(url)
    data = system.cat_file(name, start=start, end=stop)
    if len(data) != stop - start:
        raise OSError(
            f"asked {url} for bytes {start} to {stop} and got {len(data)}: "
            "the file has changed, or its server cannot send ranges"
        )
    return data


@functools.cache
def _requests() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_REQUESTS_IN_FLIGHT, "gpupipe-fetch")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_requests.cache_clear)


def _remote(url: str) -> tuple[Any, str]:
    try:
        from fsspec.core import url_to_fs
    except ImportError:
        raise ImportError(f"reading {url} needs fsspec: install gpupipe's 'remote' extra") from None
    return url_to_fs(url)


def _split_chain(url: str) -> tuple[str, str, str]:
    """A chained URL, such as "zip://*.txt::s3://bucket/all.zip", around the link that holds its path."""
    start = url.rfind(":", 0, url.index("://")) + 1
    link, separator, after = url[start:].partition("::")
    return url[:start], link, separator + after


def _url(pattern: str, name: str) -> str:
    before, link, after = _split_chain(pattern)
    return before + (name if "://" in name else f"{link.partition('://')[0]}://{name}") + after
