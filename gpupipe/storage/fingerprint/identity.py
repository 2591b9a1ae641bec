"""A pipeline's fingerprint, and the record of it that is stored with its elements."""

import base64
import json
import zlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import xxhash

from gpupipe.storage.fingerprint.watch import Reads, first_changed, stamp_of
from gpupipe.storage.manifest import MOST_BYTES

_MOST_UNPACKED_BYTES = 1 << 30


@dataclass(frozen=True)
class Identity:
    digest: str
    # Files whose paths the user's functions hold, with their stamps. They may be inputs, or logs.
    files: dict[str, str]
    # Files whose stamps are in the digest.
    covered: Collection[str]
    # Whether the pipeline may read yet other files, and through what it may do so unseen. A version stands for both.
    may_read_others: bool
    blind_spot: str | None
    versioned: bool

    def __str__(self) -> str:
        return xxhash.xxh3_128_hexdigest(repr((self.digest, sorted(self.files.items()))).encode())

    def record(self, reads: Reads | None = None) -> dict[str, Any]:
        """What to store with the elements. A held file that changed while they were made is the pipeline's output."""
        record: dict[str, Any] = {"digest": self.digest}
        record["files"] = {path: stamp for path, stamp in self.files.items() if stamp_of(path) == stamp}
        if reads is not None:
            text = json.dumps([[*key, reads[key]] for key in sorted(reads)]).encode()
            packed = base64.b64encode(zlib.compress(text)).decode()
            if len(text) <= _MOST_UNPACKED_BYTES and len(packed) <= MOST_BYTES // 2:
                record |= {"reads": packed, "all_reads": self.blind_spot is None}
        return record

    def matches(self, record: Any) -> bool:
        """Whether nothing that the record knows of has changed."""
        if not isinstance(record, dict) or record.get("digest") != self.digest:
            return False
        if not isinstance(files := record.get("files"), dict) or not files.items() <= self.files.items():
            return False
        try:
            return first_changed(reads_in(record)) is None
        except (TypeError, ValueError, RecursionError, zlib.error):
            return False

    def is_proven_by(self, record: dict[str, Any]) -> bool:
        """Whether a record that matches knows of every file that was read."""
        return self.versioned or bool(record.get("all_reads", not self.may_read_others))


def reads_in(record: dict[str, Any]) -> Reads:
    if "reads" not in record:
        return {}
    text = zlib.decompressobj().decompress(base64.b64decode(record["reads"]), _MOST_UNPACKED_BYTES)
    return {(str(kind), str(path)): stamp for kind, path, stamp in json.loads(text)}
