"""From the host to the GPU: values are written straight into pinned memory, and many arrays share one copy."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpupipe.core.arrays import Array
from gpupipe.core.errors import DeviceError
from gpupipe.core.ids import Ids
from gpupipe.core.spec import as_dtype
from gpupipe.devices.cpu.copies import gather_into, pad_into
from gpupipe.devices.cuda.gpu import Gpu
from gpupipe.devices.cuda.pinned import PinnedRing

ALIGNMENT = 256
_BYTE = np.dtype(np.uint8)


def check_dtype(dtype: np.dtype, label: str, device: str) -> None:
    if dtype.char in "?bhilqBHILQefdFD" or dtype.name == "bfloat16":
        return
    if dtype.kind in "mM":
        fix = "convert it with .astype('int64')"
    elif dtype.names:
        fix = "split it into a dict with an array for each field"
    else:
        fix = "convert it to a number type of at most 64 bits, such as float32,"
    raise DeviceError(f"{device} cannot hold {label or 'an array'}, which is {dtype}; {fix} before to_device")


class Field(NamedTuple):
    """An array that is yet to be made. `write(out, start, stop)` puts those of its rows in `out`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    write: Callable[[np.ndarray, int, int], None]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def gathered(array: np.ndarray, ids: Ids) -> Field:
    shape = (len(ids), *array.shape[1:])
    return Field(shape, as_dtype(array.dtype), lambda out, start, stop: gather_into(out, array, ids[start:stop]))


def whole(value: Any) -> Field:
    array = np.asarray(value)
    rows = np.atleast_1d(array)
    return gathered(rows, range(len(rows)))._replace(shape=array.shape)


def padded(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray, offsets: np.ndarray, fill: Any) -> Field:
    """See `Device.pad`."""

    def write(out: np.ndarray, start: int, stop: int) -> None:
        if start == 0 and stop == offsets[-1]:
            pad_into(out, values, starts, lengths, offsets, fill)
            return
        # The rows that reach into this stretch of the output, cut to fit it.
        first, last = offsets.searchsorted(start, "right") - 1, offsets.searchsorted(stop)
        cut = offsets[first : last + 1].clip(start, stop)
        skipped = cut[:-1] - offsets[first:last]
        kept = (lengths[first:last] - skipped).clip(0, np.diff(cut))
        pad_into(out, values, starts[first:last] + skipped, kept, cut - start, fill)

    return Field((int(offsets[-1]), *values.shape[1:]), as_dtype(values.dtype), write)


class Uploader:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._ring = PinnedRing(gpu)

    def send(self, fields: Sequence[Field]) -> list[Array]:
        """The fields on the GPU, as parts of one allocation. Only what outgrows a pinned slot takes more copies."""
        gpu, places, size = self._gpu, [], 0
        for field in fields:
            check_dtype(field.dtype, "", gpu.name)
            places.append(size + -size % ALIGNMENT)
            size = places[-1] + field.nbytes
        if not size:
            return [gpu.empty(field.shape, field.dtype) for field in fields]
        with gpu.active():
            if size > self._ring.largest:
                return self._send_apart(fields)
            target = gpu.empty((size,), _BYTE).data
            with self._ring.sending(target, size) as memory:
                for field, place in zip(fields, places, strict=True):
                    out = np.ndarray(field.shape or (1,), field.dtype, memory, place)
                    field.write(out, 0, len(out))
            return [
                gpu.xp.ndarray(field.shape, field.dtype, target + place) if field.nbytes else gpu.empty(*field[:2])
                for field, place in zip(fields, places, strict=True)
            ]

    def _send_apart(self, fields: Sequence[Field]) -> list[Array]:
        if len(fields) > 1:
            return self.send(fields[: len(fields) // 2]) + self.send(fields[len(fields) // 2 :])
        array = self._gpu.empty(fields[0].shape, fields[0].dtype)
        self.stream_into(array.data, fields[0])
        return [array]

    def stream_into(self, target: Any, field: Field) -> None:
        """Fill the device pointer `target`, a pinned slot at a time. The GPU must be active."""
        rows, *tail = field.shape
        row_bytes = field.nbytes // rows
        step = self._ring.largest // row_bytes
        for start in range(0, rows, step or 1):
            stop = min(start + (step or 1), rows)
            if step:
                with self._ring.sending(target + start * row_bytes, (stop - start) * row_bytes) as memory:
                    field.write(np.ndarray((stop - start, *tail), field.dtype, memory), start, stop)
            else:
                row = np.empty((1, *tail), field.dtype)
                field.write(row, start, stop)
                self.stream_into(target + start * row_bytes, whole(row.reshape(-1).view(_BYTE)))
