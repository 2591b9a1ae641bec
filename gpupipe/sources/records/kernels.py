"""Finding the records in a block of a file.

Both kernels pack the records at the front of `data`, fill `offsets` as a `Jagged` has them, and put in `ends`
where each record ended in the block as it was. What follows the last record is left as it is.
"""

from typing import Any

from gpupipe.core.jit import kernel
from gpupipe.devices.cpu.byte_access import byte_at, find, int64_at, move, uint32_at
from gpupipe.sources.records.crc32c import masked_crc

HEADER_BYTES = 12  # the length and its checksum
FOOTER_BYTES = 4
INCOMPLETE, BAD_LENGTH, TOO_LONG, BAD_CONTENTS = range(4)
_CARRIAGE_RETURN = 13


@kernel(_nrt=False)
def split_tfrecords(data: Any, limit: int, offsets: Any, ends: Any) -> tuple[int, int]:
    """The number of good records, and what is wrong with the next."""
    at = packed = count = offsets[0] = 0
    while count < len(ends) and at + HEADER_BYTES <= len(data):
        if masked_crc(data, at, at + 8) != uint32_at(data, at + 8):
            return count, BAD_LENGTH
        length = int64_at(data, at)
        if not 0 <= length <= limit:
            return count, TOO_LONG
        start = at + HEADER_BYTES
        at = start + length + FOOTER_BYTES
        if at > len(data):
            break
        if masked_crc(data, start, start + length) != uint32_at(data, start + length):
            return count, BAD_CONTENTS
        move(data, packed, data, start, length)
        packed += length
        ends[count] = at
        count += 1
        offsets[count] = packed
    return count, INCOMPLETE


@kernel(_nrt=False)
def split_lines(data: Any, newline: int, final: bool, limit: int, offsets: Any, ends: Any) -> int:
    """The number of whole lines before any that is longer than `limit`."""
    at = packed = count = offsets[0] = 0
    while count < len(ends) and at < len(data):
        stop = find(data, newline, at, len(data))
        if stop - at > limit or (stop == len(data) and not final):
            break
        following = min(stop + 1, len(data))
        while stop > at and byte_at(data, stop - 1) == _CARRIAGE_RETURN:
            stop -= 1
        move(data, packed, data, at, stop - at)
        packed += stop - at
        at = ends[count] = following
        count += 1
        offsets[count] = packed
    return count
