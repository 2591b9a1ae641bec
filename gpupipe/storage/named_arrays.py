"""`save_arrays` and `restore_array`."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np

from gpupipe.core.arrays import HOST
from gpupipe.core.errors import SpecError
from gpupipe.core.spec import TensorSpec, as_dtype
from gpupipe.core.values import as_value, owned
from gpupipe.devices.registry import choose_device, get_device
from gpupipe.storage.durable import WriterLock, local_path, make_folder, replacing
from gpupipe.storage.tensor_file import TensorFile, write_tensor_file

_MOST_LISTED = 10


def save_arrays(path: Any, arrays: Mapping[str, Any]) -> None:
    """Write host or device arrays, scalars and texts as one safetensors file, which replaces `path` in one step."""
    target = local_path("save_arrays", path)
    if not isinstance(arrays, Mapping) or not all(isinstance(name, str) for name in arrays):
        raise TypeError("save_arrays needs a dict from names, which are strings, to arrays")
    values = {}
    for name, value in arrays.items():
        try:
            values[name] = as_value(value)
        except SpecError as error:
            raise SpecError(f"save_arrays: {name!r}: {error}") from None
    make_folder(target.parent)
    with WriterLock(target), replacing(target) as draft:
        write_tensor_file(draft, values)


def restore_array(
    path: Any, name: str, dtype: Any = None, shape: Any = None, slices: Any = None, device: Any = None
) -> Any:
    """One array of a safetensors file, or only the part that `slices` picks.

    `dtype` and `shape`, which is that of the whole array, are checked if given.
    """
    target = local_path("restore_array", path)
    target.stat()  # a wrong path is not lost data
    file = TensorFile(target)
    if name not in file.specs:
        some = ", ".join(map(repr, sorted(file.specs)[:_MOST_LISTED])) + ", ..." * (len(file.specs) > _MOST_LISTED)
        raise KeyError(f"{target} has no array called {name!r}; it has {some or 'none'}")
    spec = file.specs[name]
    if dtype is not None and as_dtype(dtype) != spec.dtype:
        raise SpecError(f"restore_array: {name!r} in {target} is {spec}, not {as_dtype(dtype)}")
    if not TensorSpec(shape).allows(spec.shape):
        raise SpecError(f"restore_array: {name!r} in {target} has shape {spec.shape}, not {shape}")
    return _deliver(file.read(name, _as_index(slices)), device)


def _deliver(value: Any, device: Any) -> Any:
    """A copy of a value from a file, which its reader owns. Text stays on the host."""
    name = HOST if device is None else choose_device(device)
    if name == HOST or isinstance(value, bytes) or value.dtype.hasobject:
        return np.array(value) if isinstance(value, np.ndarray) else owned(value)
    return get_device(name).asarray(value)


def _as_index(slices: Any) -> tuple[Any, ...]:
    steps = () if slices is None else slices if isinstance(slices, tuple | list) else (slices,)
    try:
        return tuple(step if isinstance(step, slice) or step is ... else operator.index(step) for step in steps)
    except TypeError:
        raise TypeError(f"slices must be a slice or integer for each axis, as np.s_[2:5, 0], not {slices!r}") from None
