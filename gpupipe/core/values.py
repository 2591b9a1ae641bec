"""From what users hand over to the values that columns hold."""

import os
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from gpupipe.core.arrays import is_device_array
from gpupipe.core.errors import SpecError
from gpupipe.core.ragged import Ragged
from gpupipe.core.spec import TEXT, DatasetSpec, RaggedSpec, TensorSpec
from gpupipe.core.text import encode, text_array

_TEXT_TYPES = (str, bytes, bytearray, os.PathLike)
_DLPACK_HOST_TYPES = (1, 3)  # pageable and pinned


class NestedDataset:
    """The base of `Dataset`, for the layers below it: an element may hold one."""

    node: Any
    # Makes a `Dataset` of a node. Set where that class is defined.
    of: ClassVar[Callable[[Any], "NestedDataset"]]

    @property
    def element_spec(self) -> Any:
        raise NotImplementedError


def as_value(value: Any) -> Any:
    """An array (not copied), `bytes`, a `Ragged` or a dataset. Raises `SpecError` for anything else."""
    if isinstance(value, _TEXT_TYPES):
        return encode(value)
    if isinstance(value, Ragged):
        return Ragged.unchecked(as_value(value.values), as_value(value.offsets))
    if isinstance(value, NestedDataset) or is_device_array(value):
        return value
    if not isinstance(value, np.ndarray | np.generic) and hasattr(value, "__dlpack__"):
        value = _from_dlpack(value)
        if is_device_array(value):
            return value
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise SpecError("a masked array would lose its mask; pass array.filled(value)")
    try:
        array = np.asarray(value)
    except ValueError:
        raise SpecError("a list has rows of different lengths; wrap it in gp.Ragged.from_rows") from None
    if array.dtype.kind in "SUOT":
        # From the original, because NumPy's strings drop trailing zero bytes and absorb numbers.
        return _as_text(np.asarray(value, dtype=object))
    if array.dtype == np.float64 and isinstance(value, list) and array.size:
        return _keep_integers(value, array)
    return array


def _keep_integers(value: list[Any], array: np.ndarray) -> np.ndarray:
    """NumPy makes floats of a list such as [1, 2**63], which rounds them."""
    if np.abs(array).max() < 2**63 or not all(type(item) is int for item in np.array(value, object).flat):
        return array
    if array.min() < 0:
        raise SpecError("a list holds integers that fit neither int64 nor uint64")
    return np.array(value, np.uint64)


def _as_text(array: np.ndarray) -> Any:
    items = array.ravel().tolist()
    for item in items:
        if not isinstance(item, _TEXT_TYPES):
            what = "an integer beyond 64 bits" if type(item) is int and array.ndim == 0 else type(item).__name__
            raise SpecError(f"expected numbers or text, found {what}; convert it to an array")
    texts = list(map(encode, items))
    return text_array(texts).reshape(array.shape) if array.ndim else texts[0]


def _from_dlpack(value: Any) -> Any:
    if hasattr(value, "detach"):
        value = value.detach()
    if hasattr(value, "to_pylist"):  # Arrow exports only some arrays by DLPack
        return value
    if value.__dlpack_device__()[0] not in _DLPACK_HOST_TYPES:
        from gpupipe.devices.cuda import from_dlpack

        return from_dlpack(value)
    if str(getattr(value, "dtype", "")) == "torch.bfloat16":  # NumPy's DLPack has no such type
        import torch

        return np.from_dlpack(value.view(torch.int16)).view(TensorSpec((), "bfloat16").dtype)
    return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)


def owned(value: Any) -> Any:
    """A value that its maker can no longer change."""
    if type(value) is np.ndarray:
        return value.astype(value.dtype.newbyteorder("="), order="C") if value.ndim else value[()]
    return value if isinstance(value, bytes | np.generic | NestedDataset) else value.copy()


def spec_of(value: Any) -> TensorSpec | DatasetSpec:
    if isinstance(value, bytes):
        return TensorSpec((), TEXT)
    if isinstance(value, NestedDataset):
        return DatasetSpec(value.element_spec)
    return (RaggedSpec if isinstance(value, Ragged) else TensorSpec)(value.shape, value.dtype)


def common_dtype(arrays: Sequence[Any]) -> np.dtype:
    """The dtype that holds them all. An empty list arrives as float64, and must not turn integers into floats."""
    return np.result_type(*({array.dtype for array in arrays if array.size} or {arrays[0].dtype}))


class PlaceholderUsed(Exception):
    """A function needed the value that a `Placeholder` stands for."""


class Placeholder:
    """Stands for one component of every element, to learn what dataset a function builds around it."""

    def __init__(self, index: int) -> None:
        self.index = index

    def _refuse(self, *arguments: Any, **options: Any) -> NoReturn:
        raise PlaceholderUsed

    __array__ = __bool__ = __eq__ = __ne__ = __hash__ = __repr__ = __format__ = _refuse
