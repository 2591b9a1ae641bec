"""Compressing one block at a time. Both libraries release the GIL."""

import importlib
import threading
from typing import Any


def compression_name(compression: Any) -> str | None:
    name = "NONE" if compression is None else str(compression).upper()
    if name in ("", "NONE", "AUTO"):
        return None
    if name not in _CODECS:
        raise ValueError(f"compression must be None, 'GZIP' or 'ZSTD', not {compression!r}")
    return name


def _library(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        message = f"compression needs {error.name}; install gpupipe's 'compression' extra"
        raise ModuleNotFoundError(message, name=error.name) from None


class Gzip:
    def __init__(self) -> None:
        self._isal = _library("isal.igzip_lib")
        self.error = self._isal.IsalError

    def compress(self, block: Any) -> bytes:
        return self._isal.compress(block, 1, self._isal.COMP_GZIP)

    def decompress(self, stored: Any, size: int) -> bytes:
        """Never much more than `size` bytes, whatever `stored` holds."""
        return self._isal.IgzipDecompressor(self._isal.DECOMP_GZIP).decompress(stored, size + 1)


class Zstd(threading.local):
    """Each thread has contexts of its own."""

    def __init__(self) -> None:
        self._zstd = _library("zstandard")
        self.error = self._zstd.ZstdError
        self.compress = self._zstd.ZstdCompressor(level=1).compress
        self._decompress = self._zstd.ZstdDecompressor().decompress

    def decompress(self, stored: Any, size: int) -> bytes:
        return self._decompress(stored) if self._zstd.frame_content_size(stored) == size else b""


Codec = Gzip | Zstd
_CODECS: dict[str, type[Gzip] | type[Zstd]] = {"GZIP": Gzip, "ZSTD": Zstd}


def codec_for(name: str | None) -> Codec | None:
    return None if name is None else _CODECS[name]()
