"""Finding Parquet files, and what their footers say."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq

from gpupipe.core.errors import DataLossError
from gpupipe.sources.file_list import matching
from gpupipe.storage import filesystem

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_LOCAL_BUFFER_BYTES = 1 << 20


class Footer(NamedTuple):
    size: int
    schema: Any
    # For each row group: its rows, and its size before compression.
    groups: list[tuple[int, int]]


def find(patterns: Sequence[str]) -> tuple[list[str], dict[str, list[Any]]]:
    """The files, and for each `key=value` in the folders under a given one, every file's value."""
    paths: list[str] = []
    keys: list[dict[str, str]] = []
    for match in matching("from_parquet", patterns):
        names = _data_files(match) if _is_folder(match, patterns) else None
        paths += [match] if names is None else [filesystem.join(match, name) for name in names]
        keys += [{}] if names is None else [dict(re.findall(r"([^/=]+)=([^/]*)/", name)) for name in names]
    partitions = {}
    for key in dict.fromkeys(key for each in keys for key in each):
        texts = [
            None if (text := each.get(key, _NULL_PARTITION)) == _NULL_PARTITION else unquote(text) for each in keys
        ]
        whole = all(text is None or re.fullmatch(r"-?\d{1,18}", text) for text in texts)
        partitions[unquote(key)] = [int(text) if text and whole else text for text in texts]
    return paths, partitions


def _is_folder(match: str, patterns: Sequence[str]) -> bool:
    # Asking about each match of a remote pattern would cost a request apiece.
    plain = not filesystem.is_remote(match) or match in patterns or match + "/" in patterns
    return (plain or not match.lower().endswith(".parquet")) and filesystem.is_folder(match)


def _data_files(folder: str) -> list[str]:
    """Writers leave names that start with "_" or "." beside the data."""
    names = [name for name in filesystem.walk(folder) if not re.search(r"(^|/)(\.|_[^/=]*(/|$))", name)]
    names = [name for name in names if os.path.splitext(name)[1].lower() not in (".md", ".json", ".txt", ".crc")]
    if not names:
        raise FileNotFoundError(f"from_parquet: there are no files in {folder}")
    return names


def is_damage(error: Exception) -> bool:
    """PyArrow reports bad bytes as an `OSError` too, but without the number that the system's errors have."""
    plain = type(error) is OSError and error.errno is None
    return plain or isinstance(error, pa.ArrowInvalid | pa.ArrowIndexError | UnicodeDecodeError)


@contextmanager
def opened(path: str) -> Iterator[Any]:
    remote = filesystem.is_remote(path)
    with filesystem.open_file(path, read_ahead=False) if remote else pa.OSFile(os.fsencode(path)) as source:
        # A remote row group is fetched in a few large requests; a local one is read as it is decoded.
        buffering = {"pre_buffer": remote, "buffer_size": 0 if remote else _LOCAL_BUFFER_BYTES}
        try:
            file = pq.ParquetFile(source, page_checksum_verification=True, **buffering)
        except Exception as error:
            if is_damage(error) or isinstance(error, pa.ArrowNotImplementedError):
                raise DataLossError(f"{path} is truncated, damaged or not a Parquet file: {error}") from None
            raise
        yield file


def read_footer(path: str) -> Footer:
    size = filesystem.size(path)
    if not size:
        raise DataLossError(f"{path} is empty, and even a Parquet file of no rows has a footer; remove or rewrite it")
    with opened(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        return Footer(size, file.schema_arrow, [(group.num_rows, group.total_byte_size) for group in groups])
