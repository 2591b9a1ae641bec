"""Whether stored elements are those of a pipeline."""

import os
import stat
from dataclasses import dataclass
from typing import Any

import xxhash


@dataclass(frozen=True)
class Identity:
    digest: str
    # Files whose paths the user's functions hold, with their stamps. They may be inputs, or logs.
    files: dict[str, str]

    def __str__(self) -> str:
        return xxhash.xxh3_128_hexdigest(repr((self.digest, sorted(self.files.items()))).encode())

    def record(self) -> dict[str, Any]:
        """What to store with the elements. A file that changed while they were made is the pipeline's own output."""
        return {"digest": self.digest, "files": {path: s for path, s in self.files.items() if stamp_of(path) == s}}

    def matches(self, record: Any) -> bool:
        if not isinstance(record, dict) or record.get("digest") != self.digest:
            return False
        return isinstance(files := record.get("files"), dict) and files.items() <= self.files.items()


def stamp_of(path: str | bytes) -> str | None:
    """The size and time of the local file that this text names, if it names one."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return f"{status.st_size} {status.st_mtime_ns}" if stat.S_ISREG(status.st_mode) else None
