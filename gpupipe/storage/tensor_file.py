"""A plain safetensors file of named values, with checksums in its metadata."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gpupipe.storage.blocks.buffer_file import BufferWriter
from gpupipe.storage.blocks.buffers import WholeBuffer
from gpupipe.storage.blocks.mapped import MappedFile
from gpupipe.storage.blocks.verified import BLOCK_BYTES, Blocks
from gpupipe.storage.durable import Syncer, write_at
from gpupipe.storage.forms import SAFETENSORS_DTYPES, byte_pieces, decode_value, encode_value, form_spec
from gpupipe.storage.manifest import MOST_BYTES, VERSION, check_version, count, distrusting, hex_checksum
from gpupipe.storage.progress import progress_bar

_METADATA = "__metadata__"
_DTYPE_NAMES = {code: name for name, code in SAFETENSORS_DTYPES.items()}
_ALIGNMENT = 64


def _header_checksum(tensors: dict[str, Any], metadata: dict[str, str]) -> str:
    covered = [tensors, *(metadata[f"gpupipe.{key}"] for key in ("version", "forms", "blocks"))]
    return hex_checksum(json.dumps(covered, sort_keys=True, separators=(",", ":")).encode())


def _header(tensors: dict[str, Any], forms: dict[str, Any], checksums: np.ndarray) -> tuple[bytes, str]:
    metadata = {
        "gpupipe.version": str(VERSION),
        "gpupipe.forms": json.dumps(forms),
        "gpupipe.blocks": checksums.astype(">u8").tobytes().hex(),
    }
    digest = metadata["gpupipe.checksum"] = _header_checksum(tensors, metadata)
    text = json.dumps({_METADATA: metadata, **tensors}).encode()
    text += b" " * (-(8 + len(text)) % _ALIGNMENT)
    if len(text) > MOST_BYTES:
        raise ValueError(f"the header would be over safetensors' limit of {MOST_BYTES} bytes; use several files")
    return len(text).to_bytes(8, "little") + text, digest


def write_tensor_file(path: Path, values: Mapping[str, Any]) -> str:
    """Write and sync a new file of arrays, texts and `Ragged`s. Returns a checksum that stands for all of it."""
    if _METADATA in values:
        raise ValueError(f"safetensors keeps the name {_METADATA!r} for itself; choose another")
    encoded = {name: encode_value(value) for name, value in values.items()}
    # Widest first, so that every array is aligned although the format allows no gaps.
    names = sorted(encoded, key=lambda name: -math.gcd(16, *(part.dtype.itemsize for part in encoded[name][1])))
    tensors, forms, size = {}, {}, 0
    for name in names:
        form, parts = encoded[name]
        start, size = size, size + sum(part.nbytes for part in parts)
        code = None if "rows" in form else SAFETENSORS_DTYPES.get(str(form["dtype"]))
        shape = form["shape"] if code else [size - start]
        tensors[name] = {"dtype": code or "U8", "shape": shape, "data_offsets": [start, size]}
        if code is None:
            forms[name] = form
    placeholder, _ = _header(tensors, forms, np.zeros(-(-size // BLOCK_BYTES), np.uint64))
    syncer = Syncer()
    buffer = BufferWriter(path, None, syncer, start=len(placeholder))
    with progress_bar(path, size, "B") as advance:
        for piece in (piece for name in names for part in encoded[name][1] for piece in byte_pieces(part)):
            buffer.append(piece)
            advance(len(piece))
        header, digest = _header(tensors, forms, buffer.flush())
        write_at(path, 0, header)
        syncer.wrote(path, 0)
        syncer.finish()
    return digest


class TensorFile:
    """Also reads safetensors files from other programs, which have no checksums."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._file = MappedFile(path)
        with distrusting(path):
            length = int.from_bytes(self._file.array[:8].tobytes(), "little")
            if length > min(self._file.size - 8, MOST_BYTES):
                raise ValueError(f"it has {self._file.size} bytes, but claims a header of {length}")
            tensors = json.loads(self._file.array[8 : 8 + length].tobytes())
            metadata = tensors.pop(_METADATA, None) or {}
            self._data = self._file.array[8 + length :]
            self.checksum: str | None = None
            self._buffer: WholeBuffer | None = None
            forms = {}
            if any(key.startswith("gpupipe.") for key in metadata):
                forms = self._open_checksums(tensors, metadata, 8 + length)
            self.forms = {name: forms.get(name) or _plain_form(entry) for name, entry in tensors.items()}
            self.specs = {name: form_spec(form) for name, form in self.forms.items()}
            self._spans = {name: tuple(map(count, entry["data_offsets"])) for name, entry in tensors.items()}
            self._check_spans()

    def _open_checksums(self, tensors: dict[str, Any], metadata: dict[str, str], start: int) -> dict[str, Any]:
        check_version(self.path, int(metadata["gpupipe.version"]))
        self.checksum = metadata["gpupipe.checksum"]
        if self.checksum != _header_checksum(tensors, metadata):
            raise ValueError("its header fails the checksum")
        checksums = np.frombuffer(bytes.fromhex(metadata["gpupipe.blocks"]), ">u8")
        if len(checksums) != -(-len(self._data) // BLOCK_BYTES):
            raise ValueError(f"it has {self._file.size} bytes, which is not what its header describes")
        bounds = start + np.minimum(np.arange(len(checksums) + 1) * BLOCK_BYTES, len(self._data))
        self._buffer = WholeBuffer(Blocks(self._file, bounds, checksums, len(self._data), BLOCK_BYTES))
        return dict(json.loads(metadata["gpupipe.forms"]))

    def _check_spans(self) -> None:
        end = 0
        for name, (start, stop) in sorted(self._spans.items(), key=lambda item: item[1]):
            spec: Any = self.specs[name]
            sized = spec.is_text or not spec.is_static or stop - start == math.prod(spec.shape) * spec.dtype.itemsize
            if start != end or stop < start or not sized:
                raise ValueError(f"the place of {name!r:.80} does not fit its shape or its neighbours")
            end = stop
        if end != len(self._data):
            raise ValueError(f"it has {len(self._data)} bytes of values, but its header describes {end}")

    def read(self, name: str, index: tuple[Any, ...] = ()) -> Any:
        """A verified value, or the part that the slices and integers in `index` pick. Numbers are a read-only view."""
        start, stop = self._spans[name]
        plain = self.specs[name].is_static and not self.specs[name].is_text
        if not plain or not index:
            self._verify(np.array([start]), stop - start)
        with distrusting(self.path):
            value = decode_value(self.forms[name], self._data[start:stop])
        if not index:
            return value
        if not self.specs[name].is_static:
            raise ValueError(f"{name!r} is a Ragged, which cannot be read in slices; read it whole")
        if not plain:
            return np.asarray(value, object)[index]
        part = value[index if any(step is ... for step in index) else (*index, ...)]
        if part.size:
            self._verify_view(part)
        return part

    def _verify_view(self, view: np.ndarray) -> None:
        starts = np.array([view.ctypes.data - self._data.ctypes.data])
        length = view.itemsize
        for size, stride in zip(view.shape, view.strides, strict=True):
            starts = starts + min(stride, 0) * (size - 1)
            if abs(stride) > BLOCK_BYTES:  # whole blocks may lie between the steps of this axis
                starts = (starts[:, None] + np.arange(size) * abs(stride)).ravel()
            else:
                length += abs(stride) * (size - 1)
        self._verify(starts, length)

    def _verify(self, starts: np.ndarray, length: int) -> None:
        if self._buffer is None:
            self._file.changed()
        elif not self._buffer.complete():
            self._buffer.touch(self._buffer.blocks.covering(starts, np.full(len(starts), length)))

    def verify(self) -> None:
        self._verify(np.array([0]), len(self._data))
        for name in self.forms:
            self.read(name)


def _plain_form(entry: dict[str, Any]) -> dict[str, Any]:
    if entry["dtype"] not in _DTYPE_NAMES:
        raise ValueError(f"gpupipe cannot read the dtype {entry['dtype']!r:.40}")
    return {"dtype": _DTYPE_NAMES[entry["dtype"]], "shape": entry["shape"]}
