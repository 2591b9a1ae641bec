"""Versioned, checksummed JSON documents, and checks on what they claim."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import xxhash

from gpupipe.core.errors import DataLossError
from gpupipe.storage.durable import replacing, write_at

VERSION = 1
MOST_BYTES = 100_000_000
MOST_ITEMS = 1 << 56
_MOST_REOPENINGS = 100

T = TypeVar("T")


def checksum(*parts: Any) -> int:
    # `update` releases the GIL in every version of xxhash; the one-call functions do not.
    hasher = xxhash.xxh3_64()
    for part in parts:
        hasher.update(part)
    return hasher.intdigest()


def hex_checksum(*parts: Any) -> str:
    return f"{checksum(*parts):016x}"


def _first_line(rest: bytes) -> bytes:
    return f'{{"checksum": "{hex_checksum(rest)}",'.encode()


def write_manifest(path: Path, kind: str, content: dict[str, Any]) -> None:
    """Replace `path` in one step. The caller holds a lock."""
    rest = json.dumps({"format": f"gpupipe.{kind}", "version": VERSION, **content}, allow_nan=False).encode()[1:]
    data = _first_line(rest) + b"\n" + rest
    if len(data) > MOST_BYTES:
        raise ValueError(f"{path} would be over the limit of {MOST_BYTES} bytes; keep large values in arrays")
    with replacing(path) as draft:
        write_at(draft, 0, data)


def parse_manifest(name: object, data: bytes, kind: str) -> dict[str, Any]:
    with distrusting(name):
        if len(data) > MOST_BYTES:
            raise ValueError(f"it is over the limit of {MOST_BYTES} bytes")
        document: dict[str, Any] = json.loads(data)
        if document["format"] != f"gpupipe.{kind}":
            raise ValueError(f"its format is {document['format']!r}, not 'gpupipe.{kind}'")
        check_version(name, document["version"])
        first, _, rest = data.partition(b"\n")
        if first.removesuffix(b"\r") != _first_line(rest):
            raise ValueError("its checksum does not match")
    return document


def read_manifest(path: Path, kind: str) -> dict[str, Any]:
    with path.open("rb") as file:
        return parse_manifest(path, file.read(MOST_BYTES + 1), kind)


def open_current(read: Callable[[], dict[str, Any]], open_files: Callable[[dict[str, Any]], T]) -> T:
    """Open the files that a manifest names, and again if a writer replaced them meanwhile."""
    document = read()
    for _ in range(_MOST_REOPENINGS):
        try:
            return open_files(document)
        except DataLossError:
            previous, document = document, read()
            if document == previous:
                raise
    return open_files(document)


def check_version(name: object, version: Any) -> None:
    if version != VERSION:
        raise DataLossError(
            f"{name} has format version {version!r}, and this gpupipe reads version {VERSION}; upgrade gpupipe"
        )


@contextmanager
def distrusting(name: object) -> Iterator[None]:
    """Whatever is wrong with the contents of the file `name` becomes a `DataLossError`."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError) as error:
        reason = error if isinstance(error, ValueError) else repr(error)
        raise DataLossError(f"{name} is damaged: {reason}") from error


def count(value: Any, least: int = 0, most: int = MOST_ITEMS) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ValueError(f"{value!r:.40} is not a size from {least} to {most}")
    return value


def file_name(value: Any) -> str:
    if not re.fullmatch(r"[^/\\\0]{1,255}", value) or value in (".", ".."):
        raise ValueError(f"{value!r:.80} is not the name of a file in its own folder")
    return str(value)
