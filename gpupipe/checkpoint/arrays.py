"""Restoring one array of any library."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from gpupipe.core.arrays import device_of, is_device_array
from gpupipe.core.errors import CheckpointError
from gpupipe.core.ragged import Ragged
from gpupipe.core.spec import TEXT, as_dtype
from gpupipe.devices.registry import get_device
from gpupipe.storage.libraries import as_torch, library_of


def _dtype_name(dtype: Any) -> str:
    if not isinstance(dtype, np.dtype):
        return str(dtype).removeprefix("torch.")
    return "text" if as_dtype(dtype) == TEXT else str(as_dtype(dtype))


def check_array(current: Any, shape: Any, dtype: Any, key: str) -> None:
    ours, theirs = (_dtype_name(current.dtype), tuple(current.shape)), (_dtype_name(dtype), tuple(shape))
    if ours != theirs:
        raise CheckpointError(
            f"{key!r} is {theirs[0]} of shape {theirs[1]} in the checkpoint, "
            f"but {ours[0]} of shape {ours[1]} in the program"
        )


def jax_replacement(current: Any, saved: np.ndarray, key: str) -> Any:
    """JAX's arrays cannot be written to, so a new one takes the place of `current`."""
    import jax

    is_key = library_of(current) == "jax_key"
    check_array(jax.random.key_data(current) if is_key else current, saved.shape, saved.dtype, key)
    new = jax.numpy.array(saved)
    new = jax.random.wrap_key_data(new, impl=jax.random.key_impl(current)) if is_key else new
    return jax.device_put(new, current.sharding) if current.committed else new


def copies_into(target: Any, saved: Any, key: str) -> list[Callable[[], object]]:
    """Checks that `saved` fits, and returns the steps that will write it into `target`."""
    if isinstance(target, Ragged):
        offsets = saved.offsets.astype(target.offsets.dtype)
        return copies_into(target.values, saved.values, key) + copies_into(target.offsets, offsets, key)
    saved = np.asarray(saved, object) if isinstance(saved, bytes) else saved
    check_array(target, saved.shape, saved.dtype, key)
    if not isinstance(target, np.ndarray):
        return [partial(_copy_to_gpu if is_device_array(target) else _copy_to_torch, target, saved)]
    saved = _as_texts_of(target, saved, key) if saved.dtype.hasobject else saved
    if target.flags.writeable:
        return [partial(np.copyto, target, saved)]
    if not np.array_equal(target, saved):  # otherwise a constant, such as a read-only memory map
        raise CheckpointError(f"cannot restore {key!r}: the array is read-only")
    return []


def _as_texts_of(target: np.ndarray, saved: np.ndarray, key: str) -> np.ndarray:
    """Saved texts, which are bytes, as the kind of string that `target` holds."""
    texts = saved.ravel().tolist()
    if target.dtype.kind in "UT" or any(isinstance(item, str) for item in target.flat[:1].tolist()):
        texts = [text.decode("utf-8", "surrogateescape") for text in texts]
    converted = np.array(texts, target.dtype)
    if converted.tolist() != texts:
        raise CheckpointError(f"{key!r} has longer texts in the checkpoint than {target.dtype} holds")
    return converted.reshape(saved.shape)


def _copy_to_gpu(target: Any, saved: np.ndarray) -> None:
    device = get_device(device_of(target))
    with device.active():
        target[...] = device.asarray(saved)


def _copy_to_torch(target: Any, saved: np.ndarray) -> None:
    target.detach().copy_(as_torch(saved))
