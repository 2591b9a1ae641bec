"""The wire format of `tf.Example`, in two passes: find and count each feature's values, then decode them.

    Example  {1: Features}      Features {1: Entry, repeated}      Entry {1: name, 2: Feature}
    Feature  {BYTES, FLOATS or INTEGERS: List}                     List  {1: value, repeated or packed}

Nothing is trusted: every length is checked against the message that holds it.
"""

from typing import Any

import numpy as np

from gpupipe.core.jit import helper, kernel
from gpupipe.devices.cpu.byte_access import byte_at, move
from gpupipe.devices.cpu.crew import on_all_cores, shared

BYTES, FLOATS, INTEGERS = 1, 2, 3
# In place of a count of values.
MISSING, WRONG_KIND = -1, -2

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIRST, _SECOND = 8 | _DELIMITED, 16 | _DELIMITED
_ONE_INTEGER, _ONE_FLOAT = 8 | _VARINT, 8 | _FIXED32
_BAD = -1


@helper
def _varint(data: Any, at: int, stop: int) -> tuple[int, int]:
    """The value and where it ends, or `_BAD` for its end."""
    value = shift = 0
    while at < stop and shift < 64:
        byte = byte_at(data, at)
        at += 1
        value |= (byte & 127) << shift
        if byte < 128:
            return value, at
        shift += 7
    return 0, _BAD


@helper
def _field(data: Any, at: int, stop: int) -> tuple[int, int, int]:
    """The tag of the field at `at`, or `_BAD`, and where its payload starts and ends."""
    if at + 2 <= stop:
        tag, length = byte_at(data, at), byte_at(data, at + 1)
        if tag & 0x87 == _DELIMITED and tag >= 8 and length < 128 and at + 2 + length <= stop:
            return tag, at + 2, at + 2 + length
    return _any_field(data, at, stop)


@kernel(_nrt=False)
def _any_field(data: Any, at: int, stop: int) -> tuple[int, int, int]:
    tag, start = _varint(data, at, stop)
    wire, end = tag & 7, _BAD
    if start != _BAD and 8 <= tag < 1 << 32:
        if wire == _DELIMITED:
            length, start = _varint(data, start, stop)
            if start != _BAD and 0 <= length <= stop - start:
                end = start + length
        elif wire == _VARINT:
            end = _varint(data, start, stop)[1]
        elif wire == _FIXED32:
            end = start + 4
        elif wire == _FIXED64:
            end = start + 8
    return (tag, start, end) if 0 <= end <= stop else (_BAD, stop, stop)


@helper
def _holds_values(tag: int, kind: int) -> bool:
    return tag == _FIRST or (tag == _ONE_FLOAT and kind == FLOATS) or (tag == _ONE_INTEGER and kind == INTEGERS)


@helper
def _count_list(data: Any, at: int, stop: int, kind: int) -> int:
    count = 0
    while at < stop:
        tag, start, at = _field(data, at, stop)
        if tag == _BAD:
            return _BAD
        if not _holds_values(tag, kind):
            continue
        if kind == BYTES:
            count += 1
        elif kind == FLOATS:
            if (at - start) & 3:
                return _BAD
            count += (at - start) >> 2
        elif at > start:
            if byte_at(data, at - 1) >= 128:
                return _BAD
            for index in range(start, at):
                count += byte_at(data, index) < 128
    return count


@helper
def _survey_feature(data: Any, at: int, stop: int) -> tuple[int, int, int]:
    """A feature's kind (0 for none, or `_BAD`), its count, and where its lists start. The last kind wins."""
    kind, count, first = 0, 0, at
    while at < stop:
        here = at
        tag, start, at = _field(data, at, stop)
        if tag == _BAD:
            return _BAD, 0, 0
        if tag & 7 == _DELIMITED and tag >> 3 <= INTEGERS:
            if tag >> 3 != kind:
                kind, count, first = tag >> 3, 0, here
            more = _count_list(data, start, at, kind)
            if more == _BAD:
                return _BAD, 0, 0
            count += more
    return kind, count, first


@helper
def name_hash(data: Any, start: int, stop: int) -> int:
    value = 0
    for at in range(start, stop):
        value = (value * 31 + byte_at(data, at)) & 0xFFFFFFF
    return value


@helper
def _look_up(data: Any, start: int, stop: int, names: Any, name_offsets: Any, slots: Any) -> int:
    """The index of the wanted feature with this name, else -1. `slots` is a hash table with room to spare."""
    slot = name_hash(data, start, stop)
    while True:
        feature = slots[slot & (len(slots) - 1)]
        if feature < 0:
            return -1
        first = name_offsets[feature]
        if name_offsets[feature + 1] - first == stop - start:
            difference = 0
            for index in range(stop - start):
                difference |= byte_at(data, start + index) ^ byte_at(names, first + index)
            if not difference:
                return feature
        slot += 1


@kernel(_nrt=False)
def fill_slots(names: Any, name_offsets: Any, slots: Any) -> None:
    for feature in range(len(name_offsets) - 1):
        slot = name_hash(names, name_offsets[feature], name_offsets[feature + 1])
        while slots[slot & (len(slots) - 1)] >= 0:
            slot += 1
        slots[slot & (len(slots) - 1)] = feature


@kernel(_nrt=False)
def _survey_rows(arguments: Any, first_row: int, last_row: int) -> bool:
    """Fill `counts[feature, row]`, which start as `MISSING`, and `spans[feature, row]`."""
    data, starts, lengths, (names, name_offsets, slots, kinds), counts, spans, malformed = arguments
    for row in range(first_row, last_row):
        at, stop = starts[row], starts[row] + lengths[row]
        bad = False
        while at < stop and not bad:
            tag, entry, at = _field(data, at, stop)
            bad = tag == _BAD
            while tag == _FIRST and entry < at and not bad:
                entry_tag, part, entry = _field(data, entry, at)
                bad = entry_tag == _BAD
                if entry_tag != _FIRST:
                    continue
                name = name_end = value = value_end = part
                while part < entry:
                    part_tag, start, part = _field(data, part, entry)
                    bad = part_tag == _BAD
                    if part_tag == _FIRST:
                        name, name_end = start, part
                    elif part_tag == _SECOND:
                        value, value_end = start, part
                feature = _look_up(data, name, name_end, names, name_offsets, slots)
                if feature >= 0 and not bad:
                    kind, count, value = _survey_feature(data, value, value_end)
                    bad = kind == _BAD
                    counts[feature, row] = count if kind == kinds[feature] else WRONG_KIND if kind else MISSING
                    spans[feature, row, 0], spans[feature, row, 1] = value, value_end
        malformed[row] = bad
    return True


@helper
def _decode_integers(data: Any, start: int, stop: int, out: Any, place: int) -> tuple[int, bool]:
    value = shift = 0
    too_long = False
    for at in range(start, stop):
        byte = byte_at(data, at)
        value |= (byte & 127) << (shift & 63)
        # Stored every time, so that the lengths of the numbers cause no branch.
        out[np.uint64(place)] = value
        more = byte >> 7
        too_long |= shift > 63
        place += 1 - more
        value &= -more
        shift = (shift + 7) & -more
    return place, too_long


@kernel(_nrt=False)
def _decode_rows(arguments: Any, first_row: int, last_row: int) -> bool:
    """One feature's values, for the rows that have as many as `offsets` makes room for.

    Floats go to `raw`, integers to `numbers`, and each text to `numbers` as its start and length.
    """
    data, kind, counts, spans, offsets, numbers, raw, malformed = arguments
    for row in range(first_row, last_row):
        place = offsets[row]
        if counts[row] != offsets[row + 1] - place:
            continue
        at, stop = spans[row, 0], spans[row, 1]
        while at < stop:
            list_tag, item, at = _field(data, at, stop)
            while list_tag == (kind << 3 | _DELIMITED) and item < at:
                tag, start, item = _field(data, item, at)
                if not _holds_values(tag, kind):
                    continue
                if kind == BYTES:
                    numbers[2 * place], numbers[2 * place + 1] = start, item - start
                    place += 1
                elif kind == FLOATS:
                    move(raw, 4 * place, data, start, item - start)
                    place += (item - start) >> 2
                else:
                    place, too_long = _decode_integers(data, start, item, numbers, place)
                    if too_long:
                        malformed[row] = True
    return True


_survey_shared, _decode_shared = shared(_survey_rows), shared(_decode_rows)


@on_all_cores
def survey(board: np.ndarray, pieces: int, count: int, arguments: Any) -> bool:
    return _survey_shared(board, pieces, count, arguments)


@on_all_cores
def decode(board: np.ndarray, pieces: int, count: int, arguments: Any) -> bool:
    return _decode_shared(board, pieces, count, arguments)
