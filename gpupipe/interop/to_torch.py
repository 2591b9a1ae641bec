"""Handing arrays to PyTorch without a copy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from gpupipe.core import nest
from gpupipe.core.arrays import Array, device_of, is_device_array
from gpupipe.core.errors import SpecError
from gpupipe.devices.device import Scope
from gpupipe.devices.registry import get_device
from gpupipe.interop.converter import COMMON_DTYPES, Converter, as_bits


class TorchConverter(Converter):
    """Each tensor is made from its own row.

    Views of one tensor would share a version counter, so that writing to one batch would break the backward pass
    of another, and `torch.save` of one would write them all.
    """

    operation = "as_torch"

    def rows(self, array: Array) -> Sequence[Any]:
        dtype = None if array.dtype.char in COMMON_DTYPES else _rare_dtype(array.dtype)
        if not array.flags.c_contiguous or min(array.strides) < 0 or not getattr(array.flags, "writeable", True):
            array = array.copy()
        if is_device_array(array):
            return list(array)  # `hand_over` finishes these, on the stream that PyTorch is on by then
        if dtype is not None:
            return [bits.view(dtype) for bits in self.rows(as_bits(array))]
        return list(map(torch.from_numpy, array if array.ndim > 1 else [array[row, ...] for row in range(len(array))]))

    def hand_over(self, scope: Scope, element: Any) -> Any:
        with scope:
            return nest.map_leaves(_from_gpu, element)


def _from_gpu(array: Any) -> Any:
    if not is_device_array(array):
        return array
    if array.dtype.char not in COMMON_DTYPES:
        return _from_gpu(as_bits(array)).view(_rare_dtype(array.dtype))
    # PyTorch's `record_stream` does nothing for imported memory, so the device keeps it until the stream is done.
    stream = torch.cuda.current_stream(array.device.id).cuda_stream if torch.cuda.is_available() else 0
    return torch.from_dlpack(get_device(device_of(array)).used_on(array, stream))


def _rare_dtype(dtype: np.dtype) -> Any:
    """bfloat16 and the 8-bit floats have the same names in ml_dtypes and in PyTorch."""
    found = getattr(torch, dtype.name, None)
    if not isinstance(found, torch.dtype) or not found.is_floating_point:
        raise SpecError(f"is {dtype}, which PyTorch does not have; cast it in map")
    return found
