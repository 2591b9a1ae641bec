"""Launching the kernels that make ids, gather and pad."""

import math
from typing import Any

import numpy as np
from numpy import int64

from gpupipe import kernels
from gpupipe.core.arrays import Array
from gpupipe.core.ids import Ids, Shuffled
from gpupipe.core.permutation import ROUNDS, SORT_BELOW
from gpupipe.devices.cuda.gpu import Gpu

_ID = np.dtype(int64)
_ROUND_KEYS = np.dtype([("key", np.uint32, ROUNDS)])
_WIDEST_WORD = 16
# A row is shared out so that a thread has about this many words of it.
_WORDS_PER_LANE = 4


def _wrapped(value: int) -> int64:
    """A step may not fit int64 although every id does; the kernels' arithmetic wraps to match."""
    return int64((int(value) + (1 << 63)) % (1 << 64) - (1 << 63))


def is_computed(ids: Ids) -> bool:
    """Whether a kernel makes these ids. The others come from the host."""
    return isinstance(ids, range) or (isinstance(ids, Shuffled) and ids.permutation.size >= SORT_BELOW)


def compute_ids(gpu: Gpu, ids: Any) -> Array:
    out, count, source = gpu.empty((len(ids),), _ID), len(ids), kernels.source("permute.cu")
    scale = _wrapped(ids.start), _wrapped(ids.step)
    if isinstance(ids, range):
        gpu.launch(source, "sequence", count, out, int64(count), *scale)
        return out
    permutation = ids.permutation
    positions = int64(count), _wrapped(ids.positions.start), _wrapped(ids.positions.step)
    domain = int64(permutation.low_bits), int64(permutation.high_count), int64(permutation.size)
    gpu.launch(source, "permute", count, out, *positions, permutation.round_keys.view(_ROUND_KEYS), *domain, *scale)
    return out


def _word_bytes(*sizes_and_addresses: int) -> int:
    return math.gcd(_WIDEST_WORD, *sizes_and_addresses)


def gather(gpu: Gpu, source: Array, ids: "range | Array") -> Array:
    """`source[ids]` in new, contiguous memory. `ids` is a range or a device array."""
    out = gpu.empty((len(ids), *source.shape[1:]), source.dtype)
    if not out.size:
        return out
    if not source.flags.c_contiguous and not source[:1].flags.c_contiguous:
        with gpu.active():
            out[...] = source[compute_ids(gpu, ids) if isinstance(ids, range) else ids]
        return out
    row_bytes, stride = out.nbytes // len(out), source.strides[0]
    word = _word_bytes(row_bytes, stride, source.data.ptr)
    words = out.nbytes // word
    rows = (None, int64(ids.start), _wrapped(ids.step)) if isinstance(ids, range) else (ids, int64(0), int64(0))
    sizes = int64(stride // word), int64(row_bytes // word), int64(words)
    origin = source if source.flags.c_contiguous else source.data
    gpu.launch(kernels.source("gather.cu"), f"gather_{word}", words, out, origin, *rows, *sizes)
    return out


def pad(gpu: Gpu, values: Array, starts: Array, lengths: Array, offsets: Array, items: int, fill: Any) -> Array:
    """See `Device.pad`. Every array is on the device, and `items` is the last offset."""
    out = gpu.empty((items, *values.shape[1:]), values.dtype)
    if not out.size:
        return out
    if not values.flags.c_contiguous:
        values = gather(gpu, values, range(len(values)))
    rows, item_bytes = len(starts), out.nbytes // items
    word = _word_bytes(item_bytes, values.data.ptr)
    lane_bits = (out.nbytes // word // rows // _WORDS_PER_LANE).bit_length()
    pattern = np.zeros(_WIDEST_WORD // out.dtype.itemsize, out.dtype)
    if fill is not None:
        pattern[...] = fill
    sizes = int64(rows), int64(item_bytes // word), int64(lane_bits)
    arguments = out, values, starts, lengths, offsets, *sizes, *pattern.view(np.uint64)
    gpu.launch(kernels.source("pad.cu"), f"pad_{word}", rows << lane_bits, *arguments)
    return out
