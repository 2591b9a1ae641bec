"""What goes through Ray's object store. Arrays go beside the pickle, and Ray copies each only once."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from gpupipe.core.context import Context
from gpupipe.devices.registry import CPU
from gpupipe.ops.parallel import pickling
from gpupipe.ops.parallel.tuning import Stride

Parcel: TypeAlias = list[np.ndarray]
# A worker is lost this many times over the same elements before the pass gives up.
MOST_LOSSES = 5
_CALL_SECONDS = 0.1
_CALL_BYTES = 8 << 20
_CALL_ROWS = 1 << 18
_SHARED_FROM_BYTES = 16 << 20


def pack(value: Any, in_worker: bool) -> Parcel:
    return [np.frombuffer(frame, np.uint8) for frame in pickling.dumps(value, in_worker)]


def unpack(parcel: Parcel, shared_from: float = float("inf")) -> Any:
    """The store is read-only, so arrays below `shared_from` bytes are copied out of it."""
    return pickling.loads([(part if len(part) >= shared_from else _copy(part)).data for part in parcel])


def _copy(part: np.ndarray) -> np.ndarray:
    copy = CPU.empty(part.shape, part.dtype)
    copy[:] = part
    return copy


def pack_job(job: Any, context: Context) -> Parcel:
    """Pickled as one, because the context knows the job's random streams by identity."""
    try:
        return pack((job, fresh(context)), in_worker=False)
    except Exception as error:
        error.add_note("gpupipe: what comes before distribute is pickled for its workers; open files and locks in them")
        raise


def unpack_job(parcel: Parcel) -> tuple[Any, Context]:
    """The workers of one machine share a job's large arrays."""
    return unpack(parcel, _SHARED_FROM_BYTES)


def fresh(context: Context) -> Context:
    return replace(context, observe=None, _purity={})


def size_of(parcel: Parcel) -> int:
    return sum(map(len, parcel))


def call_stride() -> Stride:
    """Calls long enough to hide Ray's own cost, and small enough to hold several of."""
    return Stride(_CALL_SECONDS, _CALL_ROWS, most_bytes=_CALL_BYTES)
