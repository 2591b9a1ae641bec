"""Cursor states as plain data that JSON and `torch.load(weights_only=True)` both accept."""

import base64
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import HOST, is_device_array, to_host
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects, Rows
from gpupipe.core.errors import CheckpointError
from gpupipe.core.forking import cached_property
from gpupipe.core.ids import as_array
from gpupipe.core.node import Node
from gpupipe.core.ragged import Ragged
from gpupipe.core.spec import as_dtype
from gpupipe.core.text import text_array
from gpupipe.core.values import NestedDataset
from gpupipe.devices.loading import load_column
from gpupipe.iteration.descriptions import Describer, pipeline_nodes, rebuild
from gpupipe.sources.table import ChunkTable

TAG = "$"


class StateCodec:
    """`tables` are the pipeline's lasting columns: rows of those are stored as ids. So are datasets within `root`."""

    def __init__(self, tables: Sequence[Column], root: Node | None = None) -> None:
        self._tables, self._root = tables, root

    @cached_property
    def _known(self) -> Sequence[Node]:
        return () if self._root is None else pipeline_nodes(self._root)

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, dict):
            if TAG not in value and all(type(key) is str for key in value):
                return {key: self.encode(part) for key, part in value.items()}
            return {TAG: "dict", "items": self.encode([list(pair) for pair in value.items()])}
        if isinstance(value, list):
            return list(map(self.encode, value))
        if isinstance(value, tuple):
            return {TAG: "tuple", "items": self.encode(list(value))}
        if isinstance(value, bytes):
            return {TAG: "bytes", "data": base64.b64encode(value).decode()}
        if isinstance(value, np.ndarray | np.generic) or is_device_array(value):
            return self._encode_array(to_host(value))
        if isinstance(value, Ragged):
            return {TAG: "ragged", "values": self.encode(value.values), "offsets": self.encode(value.offsets)}
        if isinstance(value, Chunk):
            return self._encode_chunk(value)
        if isinstance(value, NestedDataset) and isinstance(value.node, ChunkTable):
            return {TAG: "window", "rows": self._encode_chunk(value.node.table)}
        if isinstance(value, NestedDataset):
            describer = Describer(self._known)
            return {TAG: "dataset", "root": describer.describe(value.node), "parts": self.encode(describer.parts)}
        raise CheckpointError(f"the iterator holds a {type(value).__name__}, which cannot be stored in a state")

    def _encode_array(self, array: np.ndarray | np.generic) -> dict[str, Any]:
        described = {"shape": list(array.shape), "scalar": isinstance(array, np.generic)}
        if array.dtype == object:
            return {TAG: "texts", "items": self.encode(array.ravel().tolist()), **described}
        dtype = array.dtype.newbyteorder("=")
        data = base64.b64encode(np.ascontiguousarray(array, dtype).tobytes()).decode()
        return {TAG: "array", "dtype": _dtype_to_json(dtype), "data": data, **described}

    def _encode_chunk(self, chunk: Chunk) -> dict[str, Any]:
        if chunk.error is not None:
            kind, notes = type(chunk.error), getattr(chunk.error, "__notes__", [])
            return {
                TAG: "error",
                "type": [kind.__module__, kind.__name__],
                "text": str(chunk.error),
                "notes": notes,
            }
        nest.remember_named_tuples(chunk.structure)
        columns = list(map(self._encode_column, chunk.columns))
        return {
            TAG: "chunk",
            "structure": nest.to_json(chunk.structure),
            "columns": columns,
            "rows": chunk.rows,
        }

    def _encode_column(self, column: Column) -> dict[str, Any]:
        if isinstance(column, Rows):
            base = column.base.origin
            if base in self._tables:
                ids = self.encode(as_array(column.ids))
                return {"table": self._tables.index(base), "ids": ids, "group": list(column.group)}
            column = load_column(column.on(HOST))
        if isinstance(column, Dense):
            return {"dense": self.encode(column.array)}
        if isinstance(column, Jagged):
            column = column.trimmed()
            return {"jagged": self.encode([column.values, column.offsets, column.text])}
        return {"objects": self.encode(list(column.values_by_row()))}

    def decode(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self.decode, value))
        if not isinstance(value, dict):
            return value
        match value.get(TAG):
            case None:
                return {key: self.decode(part) for key, part in value.items()}
            case "dict":
                return dict(self.decode(value["items"]))
            case "tuple":
                return tuple(self.decode(value["items"]))
            case "bytes":
                return base64.b64decode(value["data"], validate=True)
            case "texts":
                return text_array(self.decode(value["items"])).reshape(value["shape"])
            case "array":
                data = bytearray(base64.b64decode(value["data"], validate=True))
                array = np.frombuffer(data, _dtype_from_json(value["dtype"])).reshape(value["shape"])
                return array[()] if value["scalar"] else array
            case "ragged":
                return Ragged(self.decode(value["values"]), self.decode(value["offsets"]))
            case "window":
                return NestedDataset.of(ChunkTable(self.decode(value["rows"])))
            case "dataset":
                return NestedDataset.of(rebuild(value["root"], self.decode(value["parts"]), self._known))
            case "error":
                return Chunk.failure(_error(value))
            case "chunk":
                columns = list(map(self._decode_column, value["columns"]))
                if any(len(column) != value["rows"] for column in columns):
                    raise ValueError("a buffered column has the wrong length")
                return Chunk(nest.from_json(value["structure"]), columns, value["rows"])
        raise ValueError(f"unknown kind of value {value[TAG]!r}")

    def _decode_column(self, described: dict[str, Any]) -> Column:
        if "table" in described:
            base, ids = self._tables[described["table"]], self.decode(described["ids"])
            # The kernels trust their ids.
            if ids.dtype != np.int64 or ids.ndim != 1 or not base.has_rows(ids):
                raise ValueError("a buffered row is not in its source")
            return Rows(base, ids, tuple(described["group"]), base.device)
        if "dense" in described:
            return Dense(self.decode(described["dense"]))
        if "jagged" in described:
            values, offsets, text = self.decode(described["jagged"])
            checked = Ragged(values, offsets)
            return Jagged(checked.values, checked.offsets.astype(np.int64), text)
        return Objects(self.decode(described["objects"]))


def _dtype_to_json(dtype: np.dtype) -> Any:
    if dtype.type is not np.void:
        return dtype.name
    from gpupipe.storage.forms import dtype_to_json

    if dtype.hasobject:
        raise CheckpointError(f"the iterator holds an array of {dtype}, whose objects cannot be stored in a state")
    return dtype_to_json(dtype)


def _dtype_from_json(described: Any) -> np.dtype:
    if isinstance(described, str):
        return as_dtype(described)
    from gpupipe.storage.forms import dtype_from_json

    return dtype_from_json(described)


def _error(described: dict[str, Any]) -> Exception:
    """An error of the stored type if that is loaded. None of its own code runs."""
    module, name = described["type"]
    kind = vars(sys.modules[module]).get(name) if module in sys.modules else None
    if not (isinstance(kind, type) and issubclass(kind, Exception)) or issubclass(kind, StopIteration):
        kind = RuntimeError
    builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: Exception = builtin.__new__(kind)
    error.args = (described["text"],)
    error.__notes__ = list(described["notes"])
    return error
