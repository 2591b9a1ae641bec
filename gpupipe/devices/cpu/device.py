"""The CPU as a `Device`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core.arrays import HOST, Array, to_host
from gpupipe.core.columns import Column, Dense, Fresh, Integers, Jagged, Objects, Rows, as_rows
from gpupipe.core.ids import Ids, as_array
from gpupipe.core.ragged import Ragged, offsets_of
from gpupipe.core.spec import TEXT, as_dtype
from gpupipe.core.text import text_array
from gpupipe.core.values import owned
from gpupipe.devices.cpu import memory
from gpupipe.devices.cpu.copies import COMPILED_FROM_BYTES, gather_into, pad_into
from gpupipe.devices.device import Device

_COMPILED_FROM_TEXTS = 256


class CpuDevice(Device):
    name = HOST
    xp = np
    # Larger chunks leave the cache before their memory is reused; smaller ones spend more of their time in Python.
    chunk_bytes = 6 << 20

    def admit(self, column: Column, label: str, resident: bool | None) -> Column:
        return column if column.device == HOST else as_rows(column).on(HOST)

    def gather(self, columns: Sequence[Rows]) -> list[Column]:
        return [regroup(self._gather(*rows.base.resolve(rows.ids), bool(rows.group)), rows.group) for rows in columns]

    def _gather(self, base: Column, ids: Ids, grouped: bool) -> Column:
        if base.device != HOST:
            from gpupipe.devices.registry import get_device

            return self._download(get_device(base.device).gather([base.take(ids)])[0])
        if type(base) is Fresh and base.claim(ids):
            return Dense(base.array)
        if isinstance(base, Dense):
            out = self.empty((len(ids), *base.array.shape[1:]), base.array.dtype)
            gather_into(out, base.array, ids)
            return Dense(out)
        if isinstance(base, Jagged):
            starts, lengths = base.spans(ids)
            is_large = len(ids) >= _COMPILED_FROM_TEXTS or base.values.nbytes >= COMPILED_FROM_BYTES
            if grouped and base.text and is_large and base.values.flags.c_contiguous:
                from gpupipe.devices.cpu.text_kernels import texts_at

                return Dense(texts_at(base.values, starts, lengths))
            offsets = offsets_of(lengths)
            return Jagged(self.pad(base, starts, lengths, offsets, None), offsets, base.text)
        if isinstance(base, Objects):
            return Objects([owned(base.items[row]) for row in as_array(ids).tolist()])
        assert isinstance(base, Integers)
        return Dense(as_array(ids) if isinstance(ids, range) else as_array(ids).copy())

    def _download(self, column: Column) -> Column:
        if isinstance(column, Dense):
            return Dense(to_host(column.array))
        if isinstance(column, Jagged):
            return Jagged(to_host(column.values), column.offsets, column.text)
        return Objects([self.asarray(item) for item in column.values_by_row()])

    def pad(self, source: Jagged, starts: np.ndarray, lengths: np.ndarray, offsets: np.ndarray, fill: Any) -> Array:
        if source.device != HOST:
            from gpupipe.devices.registry import get_device

            return to_host(get_device(source.device).pad(source, starts, lengths, offsets, fill))
        out = self.empty((int(offsets[-1]), *source.values.shape[1:]), source.values.dtype)
        pad_into(out, source.values, starts, lengths, offsets, fill)
        return out

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> Array:
        if not dtype.isnative:
            dtype = as_dtype(dtype)
        return memory.empty(shape, np.dtype(object) if dtype == TEXT else dtype)

    def asarray(self, array: Array) -> Array:
        if isinstance(array, Ragged):
            return Ragged.unchecked(to_host(array.values), to_host(array.offsets))
        return to_host(array)


def regroup(column: Column, group: tuple[int, ...]) -> Column:
    """A gathered column in the shape that its `Rows` promised."""
    if group and not isinstance(column, Dense):
        column = Dense(text_array(column.values_by_row()))
    for size in reversed(group):
        column = column.grouped(size)
    return column
