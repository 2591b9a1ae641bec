"""Keeping a source's columns in GPU memory, so that a pass copies nothing from the host."""

import os
import threading
import weakref
from typing import Any

import numpy as np

from gpupipe.core.arrays import HOST, Array
from gpupipe.core.columns import INTEGERS, Column, Dense, Jagged
from gpupipe.core.errors import DataLossError, DeviceError
from gpupipe.core.ids import Ids, Shuffled, as_array
from gpupipe.core.spec import TensorSpec
from gpupipe.devices.cpu.copies import gather_into
from gpupipe.devices.cuda import transfer
from gpupipe.devices.cuda.gpu import Gpu
from gpupipe.devices.cuda.mirror import Mirror
from gpupipe.devices.cuda.transfer import Field, Uploader
from gpupipe.devices.registry import CPU

# The model may not have claimed its memory yet, so most is left to it.
_SHARE_OF_TOTAL = 0.25
_SHARE_OF_FREE = 0.5
_OUT_OF_MEMORY = 2


class _Replica(Column):
    """Refers to its source weakly, so that the GPU memory is released as soon as the dataset is."""

    lasting = True

    def __init__(self, source: Column, copy: Column, nbytes: int) -> None:
        self._source = weakref.ref(source)
        self._copy = copy
        self.device = copy.device
        self.nbytes = nbytes

    def __len__(self) -> int:
        return len(self._copy)

    @property
    def spec(self) -> TensorSpec | None:
        return self._copy.spec

    @property
    def row_bytes(self) -> float:
        return self._copy.row_bytes

    @property
    def replica_of(self) -> Column | None:  # type: ignore[override]
        return self._source()

    def resolve(self, ids: Ids) -> tuple[Column, Ids]:
        return self._copy, ids

    def expire(self) -> None:
        """The source may have been written to."""


class _CheckedReplica(_Replica):
    """Of a user's array. Rows are brought up to date as they are resolved, so a pass checks only what it reads."""

    def __init__(self, source: Dense | Jagged, mirror: Mirror) -> None:
        copy = Jagged(mirror.array, source.offsets) if isinstance(source, Jagged) else Dense(mirror.array)
        super().__init__(source, copy, mirror.array.nbytes)
        self._mirror = mirror
        self._rows_read, self._repetitions = 0, source.repetitions

    def expire(self) -> None:
        self._rows_read, self._repetitions = 0, self.origin.repetitions
        self._mirror.expire()

    def resolve(self, ids: Ids) -> tuple[Column, Ids]:
        # A `repeat` before `to_device` reads the source again within one pass; a short source it only tiles.
        if self._repetitions != self.origin.repetitions or self._rows_read >= len(self):
            self.expire()
        self._rows_read += len(ids)
        if len(ids) and not self._mirror.current:
            starts, stops = _runs_around(ids, self._mirror.blocks)
            if isinstance(self._copy, Jagged):
                starts, stops = self._copy.offsets[starts], self._copy.offsets[stops]
            self._mirror.update(starts, stops)
        return self._copy, ids


def _runs_around(ids: Ids, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The starts and stops of at most `most` runs of rows that hold all of these."""
    if len(ids) <= most:
        rows = as_array(ids)
        return rows, rows + 1
    if isinstance(ids, Shuffled):
        ids = range(ids.start, ids.start + ids.step * ids.permutation.size, ids.step)
    ends = np.array([ids[0], ids[-1]]) if isinstance(ids, range) else ids
    return ends.min(keepdims=True), ends.max(keepdims=True) + 1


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

    def expire(self, base: Column) -> None:
        with self._gpu.active(), self._lock:
            replica = self._replicas.get(base)
        if replica is not None:
            replica.expire()

    def _room(self) -> float:
        free, total = self._gpu.cuda.runtime.memGetInfo()
        setting = os.environ.get("GPUPIPE_RESIDENT_BYTES", "").strip()
        if not setting:
            return min(total * _SHARE_OF_TOTAL - self.nbytes, free * _SHARE_OF_FREE)
        if not setting.isdecimal():
            raise DeviceError(f"GPUPIPE_RESIDENT_BYTES must be a whole number of bytes, not {setting!r}")
        return int(setting) - self.nbytes

    def _try_upload(self, base: Column, label: str, required: bool) -> _Replica | None:
        size = _values(base).nbytes if isinstance(base, Dense | Jagged) else int(base.row_bytes * len(base))
        if not size or (not required and size > self._room()):
            return None
        try:
            return self._upload(base, size)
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

    def _upload(self, base: Column, size: int) -> _Replica | None:
        if isinstance(base, Dense | Jagged) and not base.private:
            return _CheckedReplica(base, Mirror(self._gpu, self._uploader, _values(base)))
        copy = self._copy_of(base)
        return None if copy is None else _Replica(base, copy, size)

    def _copy_of(self, base: Column) -> Column | None:
        spec = base.spec
        assert spec is not None
        if spec.is_static:

            def write(out: np.ndarray, start: int, stop: int) -> None:
                gather_into(out, *_dense_rows(base, range(start, stop)))

            return Dense(self._keep(Field((len(base), *spec.shape), spec.dtype, write)))  # type: ignore[misc]
        column, ids = base.resolve(range(len(base)))
        if not isinstance(column, Jagged):
            return None
        if not isinstance(ids, range) or ids != range(len(column)):
            (column,) = CPU.gather([column.take(ids)])
        assert isinstance(column, Jagged)
        column = column.trimmed()
        return Jagged(self._keep(transfer.whole(column.values)), column.offsets) if column.values.size else None

    def _keep(self, field: Field) -> Array:
        array = self._gpu.unpooled(field.shape, field.dtype)
        self._uploader.stream_into(array.data, field)
        # One wait, after which any stream may read it.
        self._gpu.current_stream().synchronize()
        return array


def _values(column: Dense | Jagged) -> np.ndarray:
    return column.array if isinstance(column, Dense) else column.values


def _dense_rows(base: Column, rows: range) -> tuple[np.ndarray, Any]:
    column, ids = base.resolve(rows)
    if isinstance(column, Dense):
        return column.array, ids
    return np.stack(CPU.gather([column.take(ids)])[0].values_by_row()), range(len(rows))
