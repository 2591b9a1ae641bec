"""Reading one image file: JPEG through libjpeg-turbo, and everything else through Pillow."""

import io
import struct
from typing import Any, NamedTuple

import numpy as np

try:
    from PIL import Image

    from gpupipe.image import jpeg
except ImportError as error:
    raise ImportError("gp.image.decode needs simplejpeg and Pillow: install gpupipe's 'image' extra") from error

# Not Pillow's whole list, in which some formats start other programs.
_PILLOW_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF", "PPM")
_ORIENTATION_TAG = 0x0112


class Header(NamedTuple):
    # The height and width as stored, before `orientation` turns them.
    stored: tuple[int, int]
    orientation: int
    # Whether it is a grey or colour JPEG, which can be decoded at a smaller size, or on a GPU.
    plain_jpeg: bool

    @property
    def size(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation > 4 else self.stored


def read_header(data: bytes, apply_orientation: bool) -> Header:
    if not data:
        raise ValueError("it is empty")
    if data.startswith(jpeg.START) and (found := jpeg.read_header(data)):
        height, width, cmyk = found
        return Header((height, width), _orientation(jpeg.exif(data)) if apply_orientation else 1, not cmyk)
    with _open(data) as image:
        # Pillow has already turned the size of a TIFF, and will turn its pixels.
        exif = image.info.get("exif", b"") if apply_orientation and image.format != "TIFF" else b""
        return Header((image.height, image.width), _orientation(exif), False)


def read_pixels(data: bytes, header: Header, reduction: int = 1, buffer: np.ndarray | None = None) -> np.ndarray:
    """Upright RGB uint8, perhaps strided and in `buffer`. A plain JPEG may be made 2, 4 or 8 times smaller."""
    height, width = (-(-side // reduction) for side in header.stored)
    if header.plain_jpeg:
        least = {"min_height": height, "min_width": width} if reduction > 1 else {}
        pixels = jpeg.decode(data, "RGB", buffer=buffer, **least)
    else:
        if data.startswith(jpeg.START) and jpeg.read_header(data):
            # Only to find the damage that Pillow passes over.
            jpeg.decode(data, "CMYK", min_height=1, min_width=1)
        pixels = _with_pillow(data)
    if pixels.shape != (height, width, 3):
        raise ValueError(f"its header says {height}x{width}, but its pixels are {pixels.shape[0]}x{pixels.shape[1]}")
    return _upright(pixels, header.orientation)


def _open(data: bytes) -> Any:
    try:
        return Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)
    except Image.UnidentifiedImageError:
        raise ValueError(f"it is damaged, or not one of {', '.join(_PILLOW_FORMATS)}") from None


def _with_pillow(data: bytes) -> np.ndarray:
    with _open(data) as image:
        # Decoding alone skips the checksums of a PNG.
        image.verify()
    with _open(data) as image:
        if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
            raise ValueError("its 32-bit pixels have no range that maps to uint8")
        if image.mode.startswith("I"):
            # Pillow would clip 16-bit grey at 255.
            return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
        colour = image.convert("RGBA") if image.mode == "P" and "transparency" in image.info else image
        return np.array(colour if colour.mode == "RGB" else colour.convert("RGB"))


def _orientation(exif: bytes) -> int:
    """From 1, upright, to 8. Pillow's reader would hold the GIL for a tenth of a small photograph's decoding."""
    if not exif:
        return 1
    exif = exif.removeprefix(jpeg.EXIF)
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, entry)
            if tag == _ORIENTATION_TAG:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, entry + 8)
                return value if 1 <= value <= 8 else 1
    except struct.error:  # viewers ignore broken metadata too
        pass
    return 1


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
