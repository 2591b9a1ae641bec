"""What is known of each component of a dataset's elements."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np

from gpupipe.core import nest
from gpupipe.core.errors import SpecError

Shape: TypeAlias = tuple[int | None, ...] | None
TEXT = np.dtype(bytes)


def as_dtype(dtype: Any) -> np.dtype:
    """The dtype that elements have: native byte order, and `TEXT` for every kind of string."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        import ml_dtypes

        dtype = ml_dtypes.bfloat16
    found = np.dtype(dtype)
    if found.kind in "SUOT":
        return TEXT
    return found if found.isnative else found.newbyteorder("=")


def as_shape(shape: int | Iterable[int | None] | None) -> Shape:
    if shape is None:
        return None
    sizes = shape if isinstance(shape, Iterable) else (shape,)
    return tuple(None if size is None or size == -1 else int(size) for size in sizes)


@dataclass(frozen=True, init=False, repr=False)
class TensorSpec:
    """An array's shape and dtype. `None` is a size, or a whole shape, that may vary."""

    shape: Shape
    dtype: np.dtype
    is_list = False

    def __init__(self, shape: Any, dtype: Any = np.float32, name: str | None = None) -> None:
        object.__setattr__(self, "shape", as_shape(shape))
        object.__setattr__(self, "dtype", as_dtype(dtype))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={'bytes' if self.is_text else self.dtype})"

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "S"

    @property
    def is_static(self) -> bool:
        return self.shape is not None and None not in self.shape

    def allows(self, shape: Shape) -> bool:
        if self.shape is None or shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            ours is None or theirs is None or ours == theirs for ours, theirs in zip(self.shape, shape, strict=True)
        )

    def batched(self, size: int | None) -> Self:
        return type(self)(None if self.shape is None else (size, *self.shape), self.dtype)

    def unbatched(self) -> "TensorSpec":
        return TensorSpec(None if self.shape is None else self.shape[1:], self.dtype)


class RaggedSpec(TensorSpec):
    """A `Ragged`: its shape is (rows, None, ...)."""


@dataclass(frozen=True)
class DatasetSpec:
    """A component that is itself a dataset, as `window` yields."""

    element_spec: Any


def common_spec(operation: str, first: Any, second: Any) -> Any:
    """The narrowest nest of specs that covers both."""
    ours, structure = nest.flatten(first)
    theirs, other = nest.flatten(second)
    if structure != other:
        raise SpecError(f"{operation}: the elements differ in structure: {first} and {second}")
    return structure.unflatten(
        _common_leaf(f"{operation}: {label}", a, b)
        for label, a, b in zip(nest.labels(structure), ours, theirs, strict=True)
    )


def _common_leaf(subject: str, first: Any, second: Any) -> Any:
    if isinstance(first, DatasetSpec) and isinstance(second, DatasetSpec):
        return DatasetSpec(common_spec(subject, first.element_spec, second.element_spec))
    if type(first) is not type(second) or first.dtype != second.dtype:
        raise SpecError(f"{subject} is {first} in one dataset and {second} in another; cast one with map")
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return type(first)(None, first.dtype)
    sizes = [a if a == b else None for a, b in zip(first.shape, second.shape, strict=True)]
    return type(first)(sizes, first.dtype)


def list_spec(dtype: Any, item_shape: tuple[int, ...] = ()) -> TensorSpec:
    """A component that its file declares to be a list. `batch` makes a `Ragged` of it, and of nothing else."""
    spec = TensorSpec((None, *item_shape), dtype)
    object.__setattr__(spec, "is_list", True)
    return spec
