"""How each format lays out its records."""

import codecs
import re

import numpy as np

from gpupipe.core.columns import Jagged
from gpupipe.devices.registry import CPU
from gpupipe.sources.records.source import Found, RecordSource
from gpupipe.sources.records.streams import Damage

MAX_RECORD_BYTES = 1 << 30
MAX_LINE_BYTES = 1 << 26
_MOST_RECORDS = 1 << 15
# How files start that would otherwise be read as lines of noise.
_PACKED = {
    rb"\x1f\x8b\x08": "is compressed; pass compression_type='GZIP'",
    rb"\x78\x9c": "is compressed; pass compression_type='ZLIB'",
    rb"\x28\xb5\x2f\xfd": "is compressed with Zstandard; decompress it first",
    rb"\xfd7zXZ\x00": "is compressed with XZ; decompress it first",
    rb"BZh[1-9]1AY&SY": "is compressed with bzip2; decompress it first",
    rb"PK\x03\x04": "is a ZIP archive, such as a spreadsheet; extract or export its data first",
}


def _refuse_packed(head: bytes) -> None:
    for start, problem in _PACKED.items():
        if re.match(start, head):
            raise Damage(f"the file {problem}")


def _room(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Arrays for a kernel's offsets and ends."""
    count = min(len(block), _MOST_RECORDS)
    both = CPU.empty((2 * count + 1,), np.dtype(np.int64))
    return both[count:], both[:count]


def _found(block: np.ndarray, offsets: np.ndarray, ends: np.ndarray, count: int) -> Found:
    return Jagged(block[: offsets[count]], offsets[: count + 1], text=True), ends[:count]


class TFRecord(RecordSource):
    def begin(self, head: bytes, size: int | None) -> tuple[int, int]:
        return 0, 0

    def split(self, block: np.ndarray, final: bool, style: int) -> Found | None:
        from gpupipe.sources.records import kernels

        offsets, ends = _room(block)
        count, fault = kernels.split_tfrecords(block, MAX_RECORD_BYTES, offsets, ends)
        if count:
            return _found(block, offsets, ends, count)
        head = block[: kernels.HEADER_BYTES].tobytes()
        length = int.from_bytes(head[:8], "little")
        if fault == kernels.BAD_CONTENTS:
            raise Damage("the record fails its checksum", kernels.HEADER_BYTES + length + kernels.FOOTER_BYTES)
        if fault == kernels.TOO_LONG:
            raise Damage(f"the record claims {length} bytes, and the limit is {MAX_RECORD_BYTES}")
        if fault == kernels.BAD_LENGTH:
            _refuse_packed(head)
            causes = "the file is damaged, is not a TFRecord file, or needs another compression_type"
            raise Damage(f"the length fails its checksum: {causes}")
        if final:
            raise Damage(f"the file is truncated: it ends {len(block)} bytes into the record")
        return None


class TextLine(RecordSource):
    """The style is the byte that ends a line."""

    def begin(self, head: bytes, size: int | None) -> tuple[int, int]:
        _refuse_packed(head)
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
            raise Damage("the file is UTF-16 or UTF-32; save it as UTF-8")
        # Beside line feeds a lone CR is data: splitting there would put parallel files out of step.
        newline = b"\r" if b"\n" not in head and b"\r" in head[:-1] else b"\n"
        return len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8), ord(newline)

    def split(self, block: np.ndarray, final: bool, style: int) -> Found | None:
        from gpupipe.sources.records.kernels import split_lines

        offsets, ends = _room(block)
        if count := split_lines(block, style, final, MAX_LINE_BYTES, offsets, ends):
            return _found(block, offsets, ends, count)
        if len(block) > MAX_LINE_BYTES:
            raise Damage(f"the line is longer than the limit of {MAX_LINE_BYTES} bytes")
        return None

    def name_record(self, index: int) -> str:
        return f"line {index + 1}"


class FixedLengthRecord(RecordSource):
    record_bytes: int = 1
    header_bytes: int = 0
    footer_bytes: int = 0

    @property
    def overhead(self) -> int:
        return self.header_bytes + self.footer_bytes

    def begin(self, head: bytes, size: int | None) -> tuple[int, int]:
        if size and (size < self.overhead or (size - self.overhead) % self.record_bytes):
            # A wrong length or header would shift every record, so none is trusted.
            raise Damage(
                f"the file is truncated, or the lengths are wrong: its {size} bytes are not a header of "
                f"{self.header_bytes}, whole records of {self.record_bytes} and a footer of {self.footer_bytes}"
            )
        return self.header_bytes, 0

    def split(self, block: np.ndarray, final: bool, style: int) -> Found | None:
        count = min((len(block) - self.footer_bytes) // self.record_bytes, _MOST_RECORDS)
        if count > 0:
            offsets = np.arange(count + 1) * self.record_bytes
            return _found(block, offsets, offsets[1:].copy(), count)
        if final and len(block) != self.footer_bytes:
            raise Damage(f"the file is truncated: it ends {len(block) - self.footer_bytes} bytes into the record")
        return None
