"""Dtypes, specs and single values as JSON and bytes."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gpupipe.core.arrays import HOST, Array, array_module, device_of, to_host
from gpupipe.core.errors import SpecError
from gpupipe.core.ragged import Ragged, offsets_of
from gpupipe.core.spec import TEXT, RaggedSpec, TensorSpec, as_dtype
from gpupipe.core.text import text_array
from gpupipe.devices.registry import get_device
from gpupipe.storage.manifest import MOST_ITEMS, count

_PIECE_BYTES = 16 << 20
_MOST_AXES = 62
SAFETENSORS_DTYPES = {
    **{f"{kind}{bits}": f"{kind[0].upper()}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "float16": "F16",
    "float32": "F32",
    "float64": "F64",
    "bfloat16": "BF16",
    "complex64": "C64",
    "bool": "BOOL",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
}


def dtype_to_json(dtype: np.dtype) -> Any:
    if dtype.names is None:
        return "text" if as_dtype(dtype) == TEXT else dtype.name if dtype.type is not np.void else dtype.str
    if dtype.hasobject:
        raise SpecError(f"cannot store {dtype}, which holds Python objects; make its fields separate components")
    fields: list[Any] = [(name, *dtype.fields[name][:2]) for name in dtype.names]  # type: ignore[index]
    return {
        "fields": [[name, _field_to_json(field.base), list(field.shape), offset] for name, field, offset in fields],
        "itemsize": dtype.itemsize,
    }


def _field_to_json(dtype: np.dtype) -> Any:
    return dtype_to_json(dtype) if dtype.kind == "V" else dtype.str


def dtype_from_json(described: Any) -> np.dtype:
    if described == "text":
        return TEXT
    if isinstance(described, dict):
        names, kinds, shapes, offsets = map(list, zip(*described["fields"], strict=True))
        formats = [(dtype_from_json(kind), shape_from_json(shape)) for kind, shape in zip(kinds, shapes, strict=True)]
        layout: Any = {"names": names, "formats": formats, "offsets": offsets, "itemsize": described["itemsize"]}
        dtype = np.dtype(layout)
    elif described.startswith(("bfloat", "float8_", "float6_", "float4_")) or described[-4:] in ("int2", "int4"):
        import ml_dtypes

        dtype = np.dtype(getattr(ml_dtypes, described))
    else:
        dtype = np.dtype(described)
    if dtype.hasobject or dtype.shape or not dtype.itemsize:
        raise ValueError(f"{described!r:.80} is not a dtype that can be stored")
    return dtype


def shape_from_json(described: Any) -> tuple[int, ...]:
    count(len(described), most=_MOST_AXES)
    shape = tuple(map(count, described))
    count(math.prod(size or 1 for size in shape), most=MOST_ITEMS)
    return shape


def spec_to_json(spec: TensorSpec | None) -> Any:
    if spec is None:
        return None
    shape = None if spec.shape is None else list(spec.shape)
    return {"dtype": dtype_to_json(spec.dtype), "shape": shape, "ragged": isinstance(spec, RaggedSpec)}


def spec_from_json(described: Any) -> TensorSpec | None:
    if described is None:
        return None
    shape_from_json([size or 0 for size in described["shape"] or ()])
    return (RaggedSpec if described["ragged"] else TensorSpec)(described["shape"], dtype_from_json(described["dtype"]))


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A host array's values in C order and native byte order, as flat uint8. Not a copy if they are so already."""
    dtype = array.dtype if array.dtype.names else as_dtype(array.dtype)
    return np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8)


def byte_pieces(array: Array) -> Iterator[np.ndarray]:
    """Like `as_bytes`, in pieces, so that a strided array or one on a GPU is never copied whole."""
    if array.nbytes > _PIECE_BYTES and array.size > 1:
        step = _PIECE_BYTES * len(array) // array.nbytes
        for row in range(0, len(array), step or 1):
            yield from byte_pieces(array[row : row + step] if step else array[row])
    elif (name := device_of(array)) == HOST:
        yield as_bytes(array)
    elif array.size:
        device = get_device(name)
        with device.active():
            staged = device.download(array_module(array).ascontiguousarray(array))
        yield as_bytes(staged)


def join_texts(texts: list[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """The texts end to end, and their offsets."""
    return np.frombuffer(b"".join(texts), np.uint8), offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))


def encode_value(value: Any) -> tuple[dict[str, Any], list[Array]]:
    """The form of an array, text or `Ragged`, and the arrays whose bytes, end to end, are its contents."""
    if isinstance(value, bytes):
        return {"dtype": "text", "shape": []}, [np.frombuffer(value, np.uint8)]
    if isinstance(value, Ragged):
        offsets = np.asarray(to_host(value.offsets), np.int64)
        form, parts = encode_value(value.values[int(offsets[0]) : int(offsets[-1])])
        return {**form, "rows": len(value)}, [offsets - offsets[0], *parts]
    if not hasattr(value, "dtype"):
        raise SpecError(f"cannot store a {type(value).__name__}; flatten it first with flat_map")
    form = {"dtype": dtype_to_json(value.dtype), "shape": list(value.shape)}
    if form["dtype"] != "text":
        return form, [value]
    if not value.ndim:
        return encode_value(value.item())
    return form, list(reversed(join_texts(value.ravel().tolist())))


def decode_value(form: dict[str, Any], data: np.ndarray) -> Any:
    """Undoes `encode_value`. Numbers are a view of `data`, which may have bytes to spare unless it is one text."""
    dtype, shape = dtype_from_json(form["dtype"]), shape_from_json(form["shape"])
    if "rows" in form:
        offsets, data = _split_offsets(data, count(form["rows"]))
        return Ragged(decode_value({"dtype": form["dtype"], "shape": shape}, data), offsets)
    if dtype != TEXT:
        return data[: math.prod(shape) * dtype.itemsize].view(dtype).reshape(shape)
    if not shape:
        return data[: count(form.get("length", len(data)), most=len(data))].tobytes()
    offsets, data = _split_offsets(data, math.prod(shape))
    joined = Ragged(data, offsets).values.tobytes()
    return text_array([joined[start:stop] for start, stop in itertools.pairwise(offsets.tolist())]).reshape(shape)


def _split_offsets(data: np.ndarray, rows: int) -> tuple[np.ndarray, np.ndarray]:
    size = count(8 * (rows + 1), most=len(data))
    return data[:size].view(np.int64), data[size:]


def form_spec(form: dict[str, Any]) -> TensorSpec:
    dtype, shape = dtype_from_json(form["dtype"]), shape_from_json(form["shape"])
    return RaggedSpec((count(form["rows"]), None, *shape[1:]), dtype) if "rows" in form else TensorSpec(shape, dtype)
