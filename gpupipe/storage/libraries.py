"""Telling NumPy's, PyTorch's and JAX's arrays apart without importing those libraries."""

import sys
from typing import Any

import numpy as np

from gpupipe.core.arrays import is_device_array
from gpupipe.core.ragged import Ragged
from gpupipe.core.values import as_value


def is_instance(value: Any, module: str, name: str) -> bool:
    """`isinstance` for a class of a library that may not be in use."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def library_of(value: Any) -> str | None:
    """Whose array this is, if it is one."""
    if isinstance(value, np.ndarray | Ragged) or is_device_array(value):
        return "numpy"
    if is_instance(value, "torch", "Tensor"):
        return "torch"
    if is_instance(value, "jax", "Array"):
        return "jax_key" if str(value.dtype).startswith("key<") else "jax"
    return "scalar" if isinstance(value, np.generic) and not isinstance(value, str | bytes) else None


def as_array(value: Any) -> Any:
    """Any library's array as one that a tensor file takes."""
    library = library_of(value)
    if library == "torch":
        value = value.detach().resolve_conj().resolve_neg()
        # Without CuPy in use, PyTorch makes the copy to the host itself.
        return as_value(value if value.is_cuda and "cupy" in sys.modules else value.cpu())
    if library == "jax_key":
        return np.asarray(sys.modules["jax"].random.key_data(value))
    return np.asarray(value) if library == "jax" else as_value(value)


def as_torch(array: np.ndarray) -> Any:
    import torch

    if array.dtype.name == "bfloat16":
        return torch.from_numpy(np.array(array).view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.array(array))
