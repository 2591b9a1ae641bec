"""A table that grows. Rows are only ever added, so every earlier view of it stays valid."""

from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import Array, device_of
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects, Rows, as_rows
from gpupipe.core.ids import Ids, as_array, join
from gpupipe.devices.joining import Joined, can_join, check_structure, layout, same_base
from gpupipe.devices.loading import bound_for, load_column, load_in_place
from gpupipe.devices.registry import get_device

_MOST_BASES = 64


class _Buffer:
    def __init__(self, first: Array, capacity: int) -> None:
        self._device = get_device(device_of(first))
        self._array = self._device.empty((max(capacity, len(first)), *first.shape[1:]), first.dtype)
        self.size = 0
        self.append(first)

    def append(self, rows: Array) -> None:
        end = self.size + len(rows)
        with self._device.active():
            if end > len(self._array):
                larger = self._device.empty((end + end // 2, *rows.shape[1:]), rows.dtype)
                larger[: self.size] = self.view()
                self._array = larger
            self._array[self.size : end] = rows
        self.size = end

    def view(self) -> Array:
        return self._array[: self.size]


class _IdStore:
    """Rows of lasting bases, one base after another: only their ids are kept."""

    def __init__(self, first: Rows, capacity: int) -> None:
        self._earlier: list[Rows] = []
        self._first = first
        self._ids: Ids | _Buffer = first.ids
        self._capacity = capacity * len(first.ids) // len(first)

    def append(self, column: Any) -> bool:
        if not same_base(self._first, column):
            if len(self._earlier) == _MOST_BASES or not (can_join(self._first, column) and column.base.lasting):
                return False
            self._earlier.append(self._latest())
            self._first, self._ids, self._capacity = column, column.ids, 0
        elif isinstance(self._ids, _Buffer):
            self._ids.append(as_array(column.ids))
        else:
            ids = join([self._ids, column.ids])
            self._ids = _Buffer(ids, self._capacity) if isinstance(ids, np.ndarray) else ids
        return True

    def _latest(self) -> Rows:
        ids = self._ids.view() if isinstance(self._ids, _Buffer) else self._ids
        return Rows(self._first.base, ids, self._first.group, self._first.device)

    def view(self) -> Column:
        return as_rows(Joined([*self._earlier, self._latest()])) if self._earlier else self._latest()


class _ArrayStore:
    def __init__(self, first: Dense | Jagged, capacity: int) -> None:
        self._layout = layout(first)
        self._offsets: _Buffer | None = None
        if isinstance(first, Dense):
            self._values = _Buffer(first.array, capacity)
        else:
            first = first.trimmed()
            self._values = _Buffer(first.values, len(first.values) * capacity // len(first))
            self._offsets = _Buffer(first.offsets, capacity + 1)

    def append(self, column: Any) -> bool:
        if layout(column) != self._layout:
            return False
        if self._offsets is None:
            self._values.append(column.array)
        else:
            column = column.trimmed()
            self._offsets.append(column.offsets[1:] + self._values.size)
            self._values.append(column.values)
        return True

    def view(self) -> Column:
        if self._offsets is None:
            return Dense(self._values.view())
        return Jagged(self._values.view(), self._offsets.view(), text=self._layout[-1])


class _ObjectStore:
    def __init__(self, first: Column) -> None:
        self._column = Objects([], first.device)
        self.append(first)

    def append(self, column: Column) -> bool:
        items = load_column(bound_for(column, self._column.device)).values_by_row()
        # Copies, so that a row neither keeps its whole chunk alive nor changes with it.
        self._column.items.extend(item.copy() if getattr(item, "nbytes", 0) else item for item in items)
        return True

    def view(self) -> Column:
        return self._column

    def keeping(self, rows: np.ndarray) -> "_ObjectStore":
        kept = _ObjectStore(Objects([], self._column.device))
        kept._column.items.extend(map(self._column.items.__getitem__, rows.tolist()))
        return kept


_Store = _IdStore | _ArrayStore | _ObjectStore


class Pile:
    """Rows of a source stay ids; anything else is copied in.

    `capacity` is how many rows to make room for. Columns whose rows reach `loose_from` bytes keep each row
    apart, so that `keeping` moves no values.
    """

    def __init__(self, capacity: int = 0, loose_from: float = float("inf")) -> None:
        self._capacity = capacity
        self._loose_from = loose_from
        self._template = Chunk(nest.LEAF, (), 0)
        self._devices: list[str] = []
        self._stores: list[_Store] = []
        self.rows = 0

    @classmethod
    def of(cls, chunk: Chunk | None) -> "Pile":
        """The pile that `all` gave this for."""
        pile = cls()
        if chunk is not None:
            pile.append(chunk)
        return pile

    def _new_store(self, column: Column) -> _Store:
        if isinstance(column, Rows) and column.base.lasting:
            return _IdStore(column, self._capacity)
        return self._value_store(load_in_place(column))

    def _value_store(self, column: Column) -> _Store:
        if isinstance(column, Dense | Jagged) and column.row_bytes < self._loose_from:
            return _ArrayStore(column, self._capacity)
        return _ObjectStore(column)

    def append(self, chunk: Chunk) -> None:
        if self.rows:
            check_structure(self._template, chunk)
            self._stores = list(map(self._extended, self._stores, chunk.columns, self._devices))
        else:
            self._template = Chunk(chunk.structure, (), 0)
            self._devices = [column.device for column in chunk.columns]
            self._stores = list(map(self._new_store, chunk.columns))
        self.rows += chunk.rows

    def _extended(self, store: _Store, column: Column, device: str) -> _Store:
        """`store` with `column` added, or a more general store where it cannot take it."""
        if isinstance(store, _IdStore):
            if store.append(column):
                return store
            store = self._value_store(load_in_place(store.view()))
        column = load_in_place(column)
        if column.device != (held := store.view()).device:
            # Some rows are on the GPU and some only bound for it, as after a restore.
            column = load_column(bound_for(column, device))
            if held.device != device:
                store = self._value_store(load_column(bound_for(held, device)))
        if not store.append(column):
            store = _ObjectStore(store.view())
            store.append(column)
        return store

    def take(self, rows: Ids) -> Chunk:
        columns = [
            store.view().take(rows).on(device) for store, device in zip(self._stores, self._devices, strict=True)
        ]
        return self._template.with_columns(columns, len(rows))

    def all(self) -> Chunk | None:
        return self.take(range(self.rows)) if self.rows else None

    def keeping(self, rows: np.ndarray) -> "Pile":
        """A new pile of these rows alone."""
        kept = Pile(self._capacity, self._loose_from)
        if len(rows):
            kept.rows, kept._template, kept._devices = len(rows), self._template, self._devices
            kept._stores = [
                store.keeping(rows) if isinstance(store, _ObjectStore) else kept._new_store(store.view().take(rows))
                for store in self._stores
            ]
        return kept
