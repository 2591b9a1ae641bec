"""Loading the columns of one chunk. All that they need from the host goes in one copy."""

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from gpupipe.core.arrays import HOST, Array, device_of
from gpupipe.core.columns import Column, Dense, Integers, Jagged, Objects
from gpupipe.core.ids import Ids, Shuffled, as_array
from gpupipe.core.ragged import Ragged, offsets_of
from gpupipe.core.values import owned
from gpupipe.devices.cuda import copies, transfer
from gpupipe.devices.cuda.gpu import Gpu
from gpupipe.devices.cuda.transfer import Field, Uploader
from gpupipe.devices.registry import CPU

# Gives its result once `Gathering.send` has been called.
Later: TypeAlias = Callable[[], Any]
# A field this many times smaller than a large transfer gets memory of its own.
_SMALL_SHARE = 8
_LARGE_TRANSFER_BYTES = 1 << 20


class Gathering:
    def __init__(self, gpu: Gpu, uploader: Uploader) -> None:
        self._gpu = gpu
        self._uploader = uploader
        self._fields: list[Field] = []
        self._arrays: list[Array] = []
        self._shared_ids: dict[Hashable, tuple[Any, Later]] = {}

    def send(self) -> None:
        if self._fields:
            self._arrays += self._uploader.send(self._fields)

    def _add(self, field: Field) -> Later:
        # No closure refers to `self`: a cycle would keep GPU memory until the garbage collector runs.
        arrays, index = self._arrays, len(self._fields)
        self._fields.append(field)
        return lambda: arrays[index]

    def _output(self, field: Field) -> Later:
        """Like `_add`. A user who keeps every batch's labels must not thereby keep all the images."""
        sent = self._add(field)

        def detached() -> Array:
            array = sent()
            pinned_down = array.data.mem.size
            if pinned_down > max(_LARGE_TRANSFER_BYTES, array.nbytes * _SMALL_SHARE) and array.ndim:
                return copies.gather(gpu, array, range(len(array)))
            return array

        gpu = self._gpu
        return detached

    def column(self, base: Column, ids: Ids) -> Later:
        """`base[ids]` as a loaded column. The base has been resolved."""
        gpu = self._gpu
        if base.device not in (HOST, gpu.name):
            (base,), ids = CPU.gather([base.take(ids)]), range(len(ids))
        if isinstance(base, Jagged):
            starts, lengths = base.spans(ids)
            offsets = offsets_of(lengths)
            values = self.padded(base, starts, lengths, offsets, None)
            return lambda: Jagged(values(), offsets)
        if isinstance(base, Objects):
            items = [self.value(base.items[row], copy=True) for row in as_array(ids).tolist()]
            return lambda: Objects([item() for item in items], gpu.name)
        if isinstance(base, Integers):
            array = self.ids(ids) if copies.is_computed(ids) else self._output(transfer.whole(as_array(ids)))
            return lambda: Dense(array())
        assert isinstance(base, Dense)
        source = base.array
        if base.device == HOST:
            array = self._output(transfer.gathered(source, ids))
            return lambda: Dense(array())
        rows = (lambda: ids) if isinstance(ids, range) else self._shared(ids)
        return lambda: Dense(copies.gather(gpu, source, rows()))

    def ids(self, ids: Ids) -> Later:
        if not copies.is_computed(ids):
            return self._add(transfer.whole(as_array(ids).astype(np.int64, copy=False)))
        array = copies.compute_ids(self._gpu, ids)
        return lambda: array

    def _shared(self, ids: Shuffled | np.ndarray) -> Later:
        """The columns of one table have equal ids, though not the same object."""
        key = (ids.permutation, ids.positions, ids.start, ids.step) if isinstance(ids, Shuffled) else len(ids)
        known = self._shared_ids.get(key)
        if known is None or (isinstance(ids, np.ndarray) and not np.array_equal(ids, known[0])):
            known = self._shared_ids[key] = ids, self.ids(ids)
        return known[1]

    def padded(self, source: Jagged, starts: np.ndarray, lengths: np.ndarray, offsets: np.ndarray, fill: Any) -> Later:
        gpu = self._gpu
        if source.device == HOST:
            return self._output(transfer.padded(source.values, starts, lengths, offsets, fill))
        if source.device != gpu.name:
            return self._output(transfer.whole(CPU.pad(source, starts, lengths, offsets, fill)))
        spans = [self.ids(numbers) for numbers in (starts, lengths, offsets)]
        return lambda: copies.pad(gpu, source.values, spans[0](), spans[1](), spans[2](), int(offsets[-1]), fill)

    def value(self, value: Any, copy: bool) -> Later:
        """An array or a `Ragged` on the device. Text and datasets stay as they are."""
        if isinstance(value, Ragged):
            values, offsets = self.value(value.values, copy), self.value(value.offsets, copy)
            return lambda: Ragged.unchecked(values(), offsets())
        if device_of(value) == self._gpu.name or getattr(value, "dtype", np.dtype(object)).hasobject:
            return lambda: owned(value) if copy else value
        return self._add(transfer.whole(CPU.asarray(value)))
