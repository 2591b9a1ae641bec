"""Telling host arrays from device arrays, without importing CuPy."""

import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any  # a NumPy or a CuPy array
HOST = "cpu"


def is_device_array(value: Any) -> bool:
    cupy = sys.modules.get("cupy")
    return cupy is not None and isinstance(value, getattr(cupy, "ndarray", ()))


def array_module(array: Any) -> ModuleType:
    """`cupy` for a CuPy array and `numpy` for anything else."""
    return sys.modules["cupy"] if is_device_array(array) else np


def device_of(array: Any) -> str:
    if type(array) is np.ndarray or not is_device_array(array):
        return HOST
    return f"cuda:{array.device.id}"


def to_host(array: Any) -> Any:
    """The values on the host. Waits for the GPU."""
    if not is_device_array(array):
        return array
    # CuPy would copy on a stream of whichever GPU is current.
    with array.device:
        return array.get()
