"""Telling whether elements that were handed over together could have overwritten one another."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpupipe.core.arrays import is_device_array
from gpupipe.core.ragged import Ragged

_IMMUTABLE = (int, float, complex, str, bytes, np.generic, type(None))


def share_memory(elements: Sequence[Any]) -> bool:
    """Whether two elements hold the same changeable object or overlapping arrays. Parts of one element may."""
    spans: list[tuple[int, int, int]] = []
    for row, element in enumerate(elements):
        _add_spans(element, row, spans)
    reach, owner = 0, None
    for start, size, row in sorted(spans):
        if start < reach and row != owner:
            return True
        if start + size > reach:
            reach, owner = start + size, row
    return False


def _add_spans(value: Any, row: int, spans: list[tuple[int, int, int]]) -> None:
    """The address and size of each changeable part. A strided array counts as contiguous: reuse still overlaps."""
    if isinstance(value, np.ndarray):
        spans.append((value.__array_interface__["data"][0], value.nbytes, row))
    elif hasattr(value, "data_ptr"):  # a PyTorch tensor
        spans.append((value.data_ptr(), value.nbytes, row))
    elif is_device_array(value):
        spans.append((value.data.ptr, value.nbytes, row))
    elif not isinstance(value, _IMMUTABLE):
        if not isinstance(value, tuple):
            spans.append((id(value), 1, row))
        for part in _parts(value):
            if not isinstance(part, _IMMUTABLE):
                _add_spans(part, row, spans)


def _parts(value: Any) -> Any:
    if isinstance(value, list):
        # A list is one array: if it starts with a number, it holds only numbers.
        return value if value and not isinstance(value[0], _IMMUTABLE) else ()
    if isinstance(value, tuple):
        return value
    if isinstance(value, Mapping):
        return value.values()
    return (value.values, value.offsets) if isinstance(value, Ragged) else ()
