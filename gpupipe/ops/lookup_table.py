"""`LookupTable`: integer or text keys to values."""

import itertools
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import HOST, device_of, to_host
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense, Jagged
from gpupipe.core.errors import CheckpointError, SpecError
from gpupipe.core.node import UNKNOWN_SPEC
from gpupipe.core.ragged import Ragged
from gpupipe.core.spec import TensorSpec
from gpupipe.core.text import comparable, text_array
from gpupipe.core.values import as_value
from gpupipe.devices.loading import bound_for, load_on_host
from gpupipe.devices.registry import get_device
from gpupipe.ops.collector import Collector
from gpupipe.ops.function import ChunkFunction

# Smaller jobs never wait for Numba.
_INDEXED_FROM = 1 << 16


def _on_host(value: Any) -> np.ndarray:
    value = to_host(as_value(value))
    return np.asarray(value, object) if isinstance(value, bytes) else np.asarray(value)


class LookupTable:
    """Every value has the shape and dtype of `default_value`, which is what an unknown key gives."""

    state_may_resize = True

    def __init__(self, default_value: Any) -> None:
        self._default = _on_host(default_value).copy()
        self._lock = threading.Lock()
        self._clear()

    def _clear(self) -> None:
        self._key_dtype: np.dtype | None = None
        # Integer keys are sorted; text keys are found through `_rows`. The default is the last of `_values`.
        self._keys = np.empty(0, np.int64)
        self._rows: dict[bytes, int] = {}
        self._values = self._default[None]
        # Built once the keys have been searched for more often than they number.
        self._index: Any = None
        self._searched = 0
        # Merged in when they are needed, so that many small inserts cost one copy.
        self._pending: list[tuple[np.ndarray, np.ndarray]] = []

    def insert(self, keys: Any, values: Any) -> None:
        """Add or replace a value for each key. Of equal keys, the last counts."""
        keys, values = _on_host(keys), _on_host(values)
        if values.shape != keys.shape + self._default.shape:
            raise SpecError(
                f"LookupTable: keys of shape {keys.shape} need values of shape {keys.shape + self._default.shape}, "
                f"not {values.shape}"
            )
        if keys.size:
            values = self._converted(values).reshape(keys.size, *self._default.shape)
            with self._lock:
                dtype = self._dtype_for(keys)
                if not _fitting(keys, dtype).all():
                    raise SpecError(f"LookupTable: a key does not fit {dtype}, as the earlier keys do")
                self._key_dtype = dtype
                self._pending.append((keys.astype(dtype).ravel(), values))

    def _converted(self, values: np.ndarray) -> np.ndarray:
        dtype = self._default.dtype
        if values.dtype.hasobject == dtype.hasobject and (values.dtype.kind != "c" or dtype.kind == "c"):
            with suppress(FloatingPointError), np.errstate(invalid="ignore", over="raise"):
                converted = values.astype(dtype)
                if dtype.kind not in "biu" or np.array_equal(converted, values):
                    return converted
        wanted = TensorSpec(self._default.shape, dtype)
        raise SpecError(f"LookupTable: the values do not fit default_value, {wanted}; give it their dtype")

    def _dtype_for(self, keys: np.ndarray) -> np.dtype:
        if keys.dtype.kind not in "iuO":
            raise SpecError(f"LookupTable: keys must be integers or text, not {keys.dtype}")
        if self._key_dtype is None:
            return keys.dtype if keys.dtype in (object, np.uint64) else np.dtype(np.int64)
        if keys.dtype.hasobject != self._key_dtype.hasobject:
            raise SpecError(f"LookupTable: its keys are {'text' if self._key_dtype.hasobject else 'integers'}")
        return self._key_dtype

    def _merge(self) -> None:
        if not self._pending:
            return
        keys, values = (np.concatenate(parts) for parts in zip(*self._pending, strict=True))
        self._pending = []
        if keys.dtype.hasobject:
            latest = dict(zip(keys.tolist(), itertools.count()))
            keys, last = text_array(list(latest)), np.array(list(latest.values()))
        else:
            keys, from_end = np.unique(keys[::-1], return_index=True)
            last = len(values) - 1 - from_end
        values, rows = values[last], self._find(keys)
        new = rows < 0
        merged, self._keys = self._values.copy(), self._keys.astype(keys.dtype, copy=False)
        merged[rows[~new]] = values[~new]
        if keys.dtype.hasobject:
            places = np.full(new.sum(), len(self._keys))
            self._rows.update(zip(keys[new].tolist(), itertools.count(len(self._keys))))
        else:
            places = np.searchsorted(self._keys, keys[new])
        self._keys, self._values = np.insert(self._keys, places, keys[new]), np.insert(merged, places, values[new], 0)
        self._index, self._searched = None, 0

    def _find(self, keys: np.ndarray) -> np.ndarray:
        """The row of each key, or -1."""
        if keys.dtype.hasobject:
            return np.fromiter(map(self._rows.get, keys.tolist(), itertools.repeat(-1)), np.int64, len(keys))
        if not len(self._keys) or not len(keys):
            return np.full(len(keys), -1)
        ours = keys.astype(self._keys.dtype, copy=False)
        self._searched += len(keys)
        if self._index is None and self._searched >= max(len(self._keys), _INDEXED_FROM):
            from gpupipe.ops.key_index import KeyIndex

            self._index = KeyIndex(self._keys)
        if self._index is None:
            rows = np.searchsorted(self._keys, ours).clip(max=len(self._keys) - 1)
            rows[self._keys[rows] != ours] = -1
        else:
            rows = self._index.rows(ours)
        return rows if np.can_cast(keys.dtype, ours.dtype) else np.where(_fitting(keys, ours.dtype), rows, -1)

    def values_of(self, keys: np.ndarray) -> np.ndarray:
        """`lookup` for an array on the host."""
        with self._lock:
            if keys.size:
                self._dtype_for(keys)
            self._merge()
            return self._values.take(self._find(keys.ravel()), 0).reshape(keys.shape + self._default.shape)

    @property
    def lookup(self) -> "Lookup":
        """`lookup(keys)` gives the value of each key. Given to `map`, it runs on whole chunks."""
        return Lookup(self)

    def __len__(self) -> int:
        with self._lock:
            self._merge()
            return len(self._keys)

    def state_dict(self) -> dict[str, np.ndarray]:
        with self._lock:
            self._merge()
            return {"keys": self._keys.copy(), "values": self._values[:-1].copy()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Replace the contents."""
        fresh = LookupTable(self._default)
        try:
            values = _on_host(state["values"])
            ours = TensorSpec(self._default.shape, self._default.dtype)
            if TensorSpec(values.shape[1:], values.dtype) != ours:
                raise SpecError(f"its values are {values.dtype} of shape {values.shape[1:]}, not {ours}")
            fresh.insert(state["keys"], values)
        except (LookupError, TypeError) as error:
            raise CheckpointError(f"the state does not fit this LookupTable: {error}") from None
        with self._lock:
            self._clear()
            self._key_dtype, self._pending = fresh._key_dtype, fresh._pending

    def __reduce__(self) -> Any:
        return LookupTable, (self._default,), self.state_dict()

    __setstate__ = load_state_dict


def _fitting(keys: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Which keys keep their value as `dtype`."""
    if dtype.hasobject or np.can_cast(keys.dtype, dtype):
        return np.array(True)
    return (keys >= 0) & (keys <= np.iinfo(np.int64).max)


@dataclass(frozen=True)
class Lookup(ChunkFunction):
    table: LookupTable

    # An insert between two elements must show in the second.
    pure = False

    def __call__(self, *element: Any) -> Any:
        (keys,) = map(as_value, element)
        if isinstance(keys, Ragged):
            return Ragged.unchecked(self(keys.values), keys.offsets)
        values, device = self.table.values_of(_on_host(keys)), device_of(keys)
        return (
            comparable(values[()]) if device == HOST or values.dtype.hasobject else get_device(device).asarray(values)
        )

    def apply(self, chunk: Chunk) -> Sequence[Chunk]:
        try:
            if chunk.structure != nest.LEAF:
                raise SpecError(
                    f"LookupTable: choose the keys among {nest.outline(chunk.structure)} with map(..., on=)"
                )
            (keys,) = load_on_host(chunk).columns
            found: Dense | Jagged
            if isinstance(keys, Jagged) and not keys.text:
                keys = keys.trimmed()
                found = Jagged(self.table.values_of(keys.values), keys.offsets)
            elif isinstance(keys, Dense | Jagged):
                array = keys.array if isinstance(keys, Dense) else text_array(keys.values_by_row())
                found = Dense(self.table.values_of(array))
            else:
                collector = Collector("lookup", chunk.columns[0].device)
                return collector.collect(map(self, keys.values_by_row()).__next__, range(chunk.rows))
        except SpecError as error:
            return [Chunk.failure(SpecError(*error.args)) for _ in range(chunk.rows)]
        return [chunk.with_columns([found if found.host_only else bound_for(found, chunk.columns[0].device)])]

    def result_spec(self, element_spec: Any) -> Any:
        if not isinstance(element_spec, TensorSpec):
            return UNKNOWN_SPEC
        default = self.table.values_of(np.empty(0, np.int64))
        shape = None if element_spec.shape is None else element_spec.shape + default.shape[1:]
        return type(element_spec)(shape, default.dtype)
