"""Pickling functions, chunks and errors between a process and its own workers. Nothing here reads a user's file."""

import functools
import io
import mmap
import os
import pickle
import random
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

import cloudpickle
import numpy as np

from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Jagged
from gpupipe.devices.loading import load_on_host

# The pickle, then the contents of each array in it.
Frames: TypeAlias = list[memoryview]

# In a worker: the classes that came by value from its parent.
_parents_classes: set[type] = set()


def dumps(value: Any, in_worker: bool) -> Frames:
    stream, arrays = io.BytesIO(), []
    pickler = _WorkerPickler if in_worker else _ParentPickler
    pickler(stream, pickle.HIGHEST_PROTOCOL, lambda buffer: arrays.append(buffer.raw())).dump(value)
    return [stream.getbuffer(), *arrays]


def loads(frames: Frames) -> Any:
    return pickle.loads(frames[0], buffers=frames[1:])


class _ParentPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if (special := _random_generator(value) or _shared_array(value)) is not None:
            return special
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            return functools.partial(_receive_class, reduced[0]), *reduced[1:]
        return reduced


def _receive_class(make: Callable[..., type], *arguments: Any) -> type:
    _parents_classes.add(kind := make(*arguments))
    return kind


class _WorkerPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        # Sent back in full, the worker's copies of its methods would replace the parent's own.
        return reduced[:2] if isinstance(value, type) and value in _parents_classes else reduced


def _random_generator(value: Any) -> Any:
    """Copies of one generator would repeat each other's draws in every worker and pass, so each gets a new one."""
    kind, torch = type(value), sys.modules.get("torch")
    if value is np.random.mtrand._rand:
        return _global_generator, (True,)
    if value is random.random.__self__:  # type: ignore[attr-defined]
        return _global_generator, (False,)
    if kind in (random.Random, np.random.RandomState) or isinstance(value, np.random.BitGenerator):
        return kind, ()
    if torch is not None and kind is torch.Generator:
        return _torch_generator, (str(value.device),)
    return None


def _global_generator(of_numpy: bool) -> Any:
    return np.random.mtrand._rand if of_numpy else random.random.__self__  # type: ignore[attr-defined]


def _torch_generator(device: str) -> Any:
    import torch

    generator = torch.Generator(device)
    generator.seed()
    return generator


def _shared_array(value: Any) -> Any:
    """Spares each worker its own copy of a tensor, and opens a memory map again rather than read all of it."""
    torch = sys.modules.get("torch")
    if torch is not None and type(value) is torch.Tensor and not value.__dict__:
        with suppress(TypeError, RuntimeError):  # on a GPU, with a gradient, or of a dtype that NumPy lacks
            return _tensor, (value.numpy(),)
    if type(value) not in (np.ndarray, np.memmap) or not value.size:
        return None
    whole = value
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if type(whole) is not np.memmap or not isinstance(whole.base, mmap.mmap) or whole.mode == "c":
        return None
    if whole.filename is None or not os.path.exists(whole.filename):
        return None
    file = whole.filename, "r" if whole.mode == "r" else "r+", whole.offset, whole.nbytes
    return _mapped, (*file, value.shape, value.dtype, value.ctypes.data - whole.ctypes.data, value.strides)


def _tensor(array: np.ndarray) -> Any:
    import torch

    return torch.from_numpy(array)


def _mapped(path: str, mode: Any, offset: int, size: int, shape: Any, dtype: Any, start: int, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, mode, offset, size), start, strides)


def sendable(chunk: Chunk) -> Chunk:
    """One that pickles to its own values, and not those of other rows that a slice still refers to."""
    if chunk.error:
        return Chunk.failure(portable(chunk.error))
    columns = load_on_host(chunk).columns
    return chunk.with_columns([each.trimmed() if isinstance(each, Jagged) else each for each in columns])


def portable(error: BaseException) -> Any:
    """What unpickles in the parent as `error`, with its type, and with its traceback as a note."""
    notes, error.__notes__ = list(getattr(error, "__notes__", ())), []
    text = "".join(traceback.format_exception(error)).rstrip()
    error.__notes__ = [f"gpupipe: in a worker process:\n{text}", *notes]
    kind, only_notes = type(error), {"__notes__": error.__notes__}
    # Many errors cannot be rebuilt from their `args`, and some hold what cannot be pickled.
    for candidate in (error, _Rebuilt(kind, error.args, vars(error)), _Rebuilt(kind, (str(error),), only_notes)):
        with suppress(Exception):
            copy = loads(dumps(candidate, in_worker=True))
            if type(copy) is kind and copy.__notes__ == error.__notes__ and str(copy) == str(error):
                return candidate
    with suppress(Exception):
        dumps(candidate, in_worker=True)
        return candidate
    return _Rebuilt(RuntimeError, (f"{kind.__name__}: {error}",), only_notes)


class _Rebuilt:
    def __init__(self, kind: type, args: tuple[Any, ...], attributes: dict[str, Any]) -> None:
        self._parts = kind, args, attributes

    def __reduce__(self) -> Any:
        return _rebuild, self._parts


def _rebuild(kind: type, args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    builtin: Any = next(base for base in kind.__mro__ if base.__module__ == "builtins")
    error: BaseException = builtin.__new__(kind, *args)
    error.args = args
    vars(error).update(attributes)
    return error
