"""A GPU as a `Device`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe import kernels
from gpupipe.core.arrays import Array, is_device_array, to_host
from gpupipe.core.columns import Column, Dense, Jagged, Objects, Rows, as_rows
from gpupipe.core.errors import DeviceError
from gpupipe.core.ids import Ids
from gpupipe.core.values import as_value
from gpupipe.devices.cpu.device import regroup
from gpupipe.devices.cuda import probe, streams
from gpupipe.devices.cuda.gathering import Gathering
from gpupipe.devices.cuda.gpu import Gpu
from gpupipe.devices.cuda.resident import Residents
from gpupipe.devices.cuda.transfer import Uploader, check_dtype
from gpupipe.devices.device import Device, Relay, Scope
from gpupipe.devices.registry import CPU

# A batch's short kernels go ahead of the blocks that the consumer's long ones have yet to start.
_HIGH_PRIORITY = -1


class CudaDevice(Gpu, Device):
    chunk_bytes = 1 << 24

    def __init__(self, cupy: Any, index: int) -> None:
        super().__init__(cupy, index)
        self._uploader = Uploader(self)
        self.residents = Residents(self, self._uploader)
        try:
            with self.active():
                # One for every prefetch and pass, because each new stream starts an empty arena in CuPy's pool.
                self._prefetch_stream = self.cuda.Stream(non_blocking=True, priority=_HIGH_PRIORITY)
        except RuntimeError as error:
            raise DeviceError(f"{self.name} cannot be opened ({error}); see what else is using it") from error
        try:
            self.kernel(kernels.source("gather.cu"), "gather_16")
        except Exception as error:  # a missing compiler, missing headers and an unknown GPU each have their own type
            raise DeviceError(f"CuPy cannot compile for {self.name} ({error}); {probe.install_advice()}") from error

    def admit(self, column: Column, label: str, resident: bool | None) -> Column:
        if column.host_only:
            return column
        rows = column if isinstance(column, Rows) else None
        if column.device == self.name and (rows is None or rows.base.device == self.name):
            return column
        rows = as_rows(column)
        for dtype in _dtypes(rows):
            check_dtype(dtype, label, self.name)
        base = rows.base
        if base.lasting and resident is not False:
            replica = self.residents.replica(base, label, required=bool(resident))
            base = base if replica is None else replica
        return Rows(base, rows.ids, rows.group, self.name)

    def expire(self, base: Column) -> None:
        self.residents.expire(base)

    def gather(self, columns: Sequence[Rows]) -> list[Column]:
        with self.active():
            gathering = Gathering(self, self._uploader)
            pending = [None if rows.host_only else gathering.column(*rows.base.resolve(rows.ids)) for rows in columns]
            gathering.send()
            return [
                CPU.gather([rows])[0] if later is None else regroup(later(), rows.group)
                for rows, later in zip(columns, pending, strict=True)
            ]

    def locate(self, rows: Rows) -> tuple[Array, Array | None]:
        """For kernels that gather as they go: a contiguous array, and the ids in it of the rows of a dense column.

        Without ids, the array is those rows, in new memory. `rows.group` is not applied.
        """
        base, ids = rows.base.resolve(rows.ids)
        if isinstance(base, Dense) and base.device == self.name and base.array.flags.c_contiguous:
            return base.array, self.ids(ids)
        (column,) = self.gather([Rows(base, ids, (), self.name)])
        assert isinstance(column, Dense)
        return column.array, None

    def ids(self, ids: Ids) -> Array:
        """The ids as a new int64 array on the device."""
        gathering = Gathering(self, self._uploader)
        later = gathering.ids(ids)
        gathering.send()
        return later()

    def pad(self, source: Jagged, starts: np.ndarray, lengths: np.ndarray, offsets: np.ndarray, fill: Any) -> Array:
        gathering = Gathering(self, self._uploader)
        later = gathering.padded(source, starts, lengths, offsets, fill)
        gathering.send()
        return later()

    def upload(self, arrays: Sequence[Array]) -> list[Array]:
        """The arrays on this device, in one copy that nothing waits for. They may be changed as soon as it returns."""
        gathering = Gathering(self, self._uploader)
        pending = [gathering.value(as_value(array), copy=False) for array in arrays]
        gathering.send()
        return [later() for later in pending]

    def asarray(self, array: Array) -> Array:
        return self.upload([array])[0]

    def download(self, array: Array) -> np.ndarray:
        if not is_device_array(array) or not array.size:
            return to_host(array)
        with self.active():
            # CuPy's pinned pool is safe here, because the copy is over before the block can be dropped.
            memory = np.frombuffer(self.cuda.alloc_pinned_memory(array.nbytes), np.uint8, array.nbytes)
            return array.get(out=memory.view(array.dtype).reshape(array.shape))

    def from_dlpack(self, value: Any) -> Array:
        with self.active():
            reader = streams.nameable(self, self.current_stream())
            return streams.ForeignLease(self, None, {reader.ptr: reader}).view(self.xp.from_dlpack(value))

    def relay(self) -> Relay:
        return streams.StreamRelay(self, self._prefetch_stream)

    def scope(self) -> Scope:
        with self.active():
            return streams.StreamScope(self, self.current_stream())

    def used_on(self, array: Array, stream_pointer: int) -> Array:
        return streams.used_on(self, array, stream_pointer)


def _dtypes(rows: Rows) -> set[np.dtype]:
    if (spec := rows.base.spec) is not None:
        return {spec.dtype}
    # Of a long-lived list, the first stands for all; the upload checks the others.
    items = rows.base.items[:1] if isinstance(rows.base, Objects) else []
    return {item.dtype for item in items if hasattr(item, "dtype")}
