"""Files behind fsspec URLs. `filesystem` chooses between these and local files."""

import functools
import io
import os
import sys
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, BinaryIO, cast

from gpupipe.core.forking import after_fork

BLOCK_BYTES = 4 << 20
# The audit event for a URL whose contents, or a pattern whose matches, are about to be used.
READ_EVENT, LIST_EVENT = "gpupipe.read", "gpupipe.list"
_BLOCKS_AHEAD = 3
_REQUESTS_IN_FLIGHT = 16


def join(folder: str, *names: str) -> str:
    before, link, after = _split_chain(folder)
    return before + "/".join([link.removesuffix("/"), *names]) + after


def glob(pattern: str) -> list[str]:
    sys.audit(LIST_EVENT, pattern)
    system, name = _locate(pattern)
    system.invalidate_cache()
    hidden_allowed = name.count("/.")
    return sorted(_url(pattern, found) for found in system.glob(name) if found.count("/.") <= hidden_allowed)


def walk(folder: str) -> list[str]:
    sys.audit(LIST_EVENT, join(folder, "**"))
    system, name = _locate(folder)
    system.invalidate_cache()
    if not system.isdir(name):
        raise FileNotFoundError(f"no such folder: {folder}")
    prefix = name.rstrip("/") + "/"
    return sorted(found.removeprefix(prefix) for found in system.find(name) if not found.endswith("/"))


def is_folder(url: str) -> bool:
    system, name = _locate(url)
    return system.isdir(name)


def stamp(url: str) -> tuple[int, str]:
    system, name = _locate(url)
    system.invalidate_cache(name)
    info = system.info(name)
    if info["size"] is None:
        raise OSError(f"the server does not give the size of {url}; download the file first")
    return info["size"], str([info[key] for key in ("ETag", "etag", "mtime", "created") if key in info])


def read(url: str) -> bytes:
    sys.audit(READ_EVENT, url)
    system, name = _locate(url)
    try:
        return system.cat_file(name)
    except OSError as error:
        error.add_note(f"gpupipe: while reading {url}")
        raise


def read_spans(url: str, spans: Sequence[tuple[int, int]]) -> list[bytes]:
    """The bytes from each start to each stop, fetched at the same time."""
    sys.audit(READ_EVENT, url)
    return list(requests().map(lambda span: _fetch(url, *span), spans))


def open_file(url: str, read_ahead: bool = True) -> BinaryIO:
    sys.audit(READ_EVENT, url)
    if read_ahead:
        return cast(BinaryIO, io.BufferedReader(_ReadAhead(url, stamp(url)[0])))
    system, name = _locate(url)
    return system.open(name, "rb", cache_type="none")


class _ReadAhead(io.RawIOBase):
    """Keeps several requests in flight, where fsspec's "background" cache keeps one."""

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
                self._blocks[index] = requests().submit(_fetch, self._url, start, min(start + BLOCK_BYTES, self._size))

    def close(self) -> None:
        self._want(range(0))
        super().close()


def _fetch(url: str, start: int, stop: int) -> bytes:
    system, name = _locate(url)
    data = system.cat_file(name, start=start, end=stop)
    if len(data) != stop - start:
        raise OSError(
            f"asked {url} for bytes {start} to {stop} and got {len(data)}: "
            "the file has changed, or its server cannot send ranges"
        )
    return data


@functools.cache
def requests() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_REQUESTS_IN_FLIGHT, "gpupipe-fetch")


after_fork(requests.cache_clear)


def _locate(url: str) -> tuple[Any, str]:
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
