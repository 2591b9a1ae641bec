"""Keeping a source's columns in GPU memory, so that a pass copies nothing from the host."""

import os
import threading
import weakref
from typing import Any

import numpy as np

from gpupipe.core.arrays import HOST, Array
from gpupipe.core.columns import INTEGERS, Column, Dense, Jagged
from gpupipe.core.errors import DataLossError, DeviceError
from gpupipe.devices.cpu.copies import gather_into
from gpupipe.devices.cuda import transfer
from gpupipe.devices.cuda.gpu import Gpu
from gpupipe.devices.cuda.transfer import Field, Uploader
from gpupipe.devices.registry import CPU

# The model may not have claimed its memory yet, so most is left to it.
_SHARE_OF_TOTAL = 0.25
_SHARE_OF_FREE = 0.5
_OUT_OF_MEMORY = 2


class _Replica(Column):
    """Refers to its source weakly, so that the GPU memory is released as soon as the dataset is."""

    lasting = True
    source: "weakref.ref[Column]"
    nbytes: int

    @property
    def replica_of(self) -> Column | None:  # type: ignore[override]
        return self.source()


class _DenseReplica(_Replica, Dense):
    pass


class _JaggedReplica(_Replica, Jagged):
    pass


class Residents:
    def __init__(self, gpu: Gpu, uploader: Uploader) -> None:
        self._gpu = gpu
        self._uploader = uploader
        self._lock = threading.RLock()
        # None for a column that was found not to fit.
        self._replicas: weakref.WeakKeyDictionary[Column, _Replica | None] = weakref.WeakKeyDictionary()

    @property
    def nbytes(self) -> int:
        with self._lock:
            return sum(replica.nbytes for replica in self._replicas.values() if replica is not None)

    def replica(self, base: Column, label: str, required: bool) -> Column | None:
        """`base` on the GPU, uploaded on first use; None if it is to be streamed."""
        if base.device != HOST or base.spec is None or len(base) == len(INTEGERS):
            return None
        with self._gpu.active(), self._lock:
            if base not in self._replicas or (required and self._replicas[base] is None):
                self._replicas[base] = self._try_upload(base, label, required)
            return self._replicas[base]

    def _room(self) -> float:
        free, total = self._gpu.cuda.runtime.memGetInfo()
        setting = os.environ.get("GPUPIPE_RESIDENT_BYTES", "").strip()
        if not setting:
            return min(total * _SHARE_OF_TOTAL - self.nbytes, free * _SHARE_OF_FREE)
        if not setting.isdecimal():
            raise DeviceError(f"GPUPIPE_RESIDENT_BYTES must be a whole number of bytes, not {setting!r}")
        return int(setting) - self.nbytes

    def _try_upload(self, base: Column, label: str, required: bool) -> _Replica | None:
        size = int(base.row_bytes * len(base))
        if not size or (not required and size > self._room()):
            return None
        try:
            replica = self._upload(base)
        except DataLossError:
            # Streaming reports the damage at the element that it affects, as the CPU does.
            return None
        except self._gpu.cuda.runtime.CUDARuntimeError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            if not required:
                return None
            raise DeviceError(
                f"{self._gpu.name} has no room to keep {label} ({size:,} bytes); leave out resident=True to stream it"
            ) from error
        if replica is not None:
            replica.source, replica.nbytes = weakref.ref(base), size
        return replica

    def _upload(self, base: Column) -> _Replica | None:
        spec = base.spec
        assert spec is not None
        if spec.is_static:

            def write(out: np.ndarray, start: int, stop: int) -> None:
                gather_into(out, *_dense_rows(base, range(start, stop)))

            return _DenseReplica(self._keep(Field((len(base), *spec.shape), spec.dtype, write)))  # type: ignore[misc]
        column, ids = base.resolve(range(len(base)))
        if not isinstance(column, Jagged):
            return None
        if not isinstance(ids, range) or ids != range(len(column)):
            (column,) = CPU.gather([column.take(ids)])
        assert isinstance(column, Jagged)
        column = column.trimmed()
        return _JaggedReplica(self._keep(transfer.whole(column.values)), column.offsets) if column.values.size else None

    def _keep(self, field: Field) -> Array:
        # Not from CuPy's pool, which would hold on to the memory afterwards, out of PyTorch's reach.
        cuda = self._gpu.cuda
        pointer = cuda.MemoryPointer(cuda.Memory(field.nbytes), 0)
        self._uploader.stream_into(pointer, field)
        # One wait, after which any stream may read it.
        self._gpu.current_stream().synchronize()
        return self._gpu.xp.ndarray(field.shape, field.dtype, pointer)


def _dense_rows(base: Column, rows: range) -> tuple[np.ndarray, Any]:
    column, ids = base.resolve(rows)
    if isinstance(column, Dense):
        return column.array, ids
    return np.stack(CPU.gather([column.take(ids)])[0].values_by_row()), range(len(rows))
