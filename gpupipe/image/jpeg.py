"""JPEG files through libjpeg-turbo, which is told to stop at any sign of damage."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import simplejpeg

START, END, EXIF = b"\xff\xd8\xff", b"\xff\xd9", b"Exif\0\0"
_SCAN, _JFIF, _METADATA, _COLOUR_PROFILE = 0xDA, 0xE0, 0xE1, 0xE2
_FRAMES, _SEQUENTIAL_FRAMES = (0xC0, 0xC1, 0xC2), (0xC0, 0xC1)
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])(..)", re.DOTALL)
_PADDED_END = re.compile(r"(\d+) extraneous bytes before marker 0xd9")


def read_header(data: bytes) -> tuple[int, int, bool] | None:
    """The height, the width and whether it is CMYK; None if the header is damaged or too unusual for TurboJPEG."""
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data, strict=False)
    except (ValueError, KeyError):
        return None
    return (height, width, colours in ("CMYK", "YCCK")) if height and width else None


def decode(data: bytes, colours: str, **options: Any) -> np.ndarray:
    """Every byte is decoded, so that whether damage is found never depends on what is done with the image."""
    # libjpeg warns of harmless oddities as it does of damage, and only the first warning is told. One repair is
    # for the header and one for the end.
    for _ in range(2):
        try:
            return simplejpeg.decode_jpeg(data, colours, **options)
        except ValueError as error:
            tidy = _without_padding(_with_tidy_header(data), str(error))
            if tidy == data:
                raise
            data = tidy
    return simplejpeg.decode_jpeg(data, colours, **options)


def exif(data: bytes) -> bytes:
    for marker, start, stop in _segments(data):
        if marker == _METADATA and data.startswith(EXIF, start + 4):
            return data[start + 4 : stop]
        if marker in _FRAMES:
            break
    return b""


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker and bounds of each, up to the header of the first scan."""
    marker, stop = 0, 2
    while marker != _SCAN and (found := _MARKER.search(data, stop)):
        marker, stop = found[1][0], found.start(2) + max(int.from_bytes(found[2]), 2)
        yield marker, found.start(), stop


def _with_tidy_header(data: bytes) -> bytes:
    """Without stray bytes, an unknown JFIF version, or the wrong scan parameters that some phones write."""
    parts, stop, sequential = [data[:2]], 2, False
    for marker, start, stop in _segments(data):
        segment = data[start:stop]
        sequential |= marker in _SEQUENTIAL_FRAMES
        if marker == _JFIF and segment[4:9] == b"JFIF\0" and len(segment) > 9:
            segment = segment[:9] + b"\1" + segment[10:]
        elif marker == _SCAN and sequential and len(segment) >= 10:
            segment = segment[:-3] + b"\0\x3f\0"
        if marker != _COLOUR_PROFILE:
            parts.append(segment)
    return b"".join([*parts, data[stop:]])


def _without_padding(data: bytes, warning: str) -> bytes:
    """Some cameras pad the scan with zeros. Any other bytes left over mean that it was misread."""
    found, end = _PADDED_END.search(warning), data.rfind(END)
    if found is None or data[end - int(found[1]) : end].strip(b"\0"):
        return data
    return data[: end - int(found[1])] + data[end:]
