"""The files that a resumable save has read, a line for each checkpoint, so that none writes them all again."""

import json
from pathlib import Path

from gpupipe.core.errors import CheckpointError, DataLossError
from gpupipe.storage.durable import sync, write_at
from gpupipe.storage.fingerprint.watch import Reads, first_changed

READS_JOURNAL = "reads.journal"


def append_reads(folder: Path, size: int, reads: Reads) -> int:
    """Add to the first `size` bytes, and return the new size."""
    if not reads:
        return size
    line = json.dumps([[*key, stamp] for key, stamp in reads.items()]).encode() + b"\n"
    write_at(folder / READS_JOURNAL, size, line)
    sync(folder / READS_JOURNAL)
    return size + len(line)


def check_reads(folder: Path, size: int) -> None:
    """Raises `CheckpointError` if a file in the first `size` bytes has changed."""
    data = (folder / READS_JOURNAL).read_bytes()[:size] if size else b""
    if len(data) != size:
        raise DataLossError(f"{folder / READS_JOURNAL} is cut short")
    for line in data.splitlines():
        if path := first_changed({(kind, path): stamp for kind, path, stamp in json.loads(line)}):
            raise CheckpointError(f"{path} has changed since it was read")
