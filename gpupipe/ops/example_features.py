"""What `gp.parse_example` is asked to find."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupipe.core.errors import SpecError
from gpupipe.core.spec import TEXT, RaggedSpec, TensorSpec, as_dtype, list_spec
from gpupipe.core.values import as_value
from gpupipe.ops.example_kernels import BYTES, FLOATS, INTEGERS

_KINDS = {TEXT: BYTES, np.dtype(np.float32): FLOATS, np.dtype(np.int64): INTEGERS}


@dataclass(frozen=True)
class FixedLenFeature:
    """Exactly enough values for `shape`. Without a `default_value`, every record must have the feature."""

    shape: Any
    dtype: Any
    default_value: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", as_dtype(self.dtype))


@dataclass(frozen=True)
class VarLenFeature:
    """Any number of values: a vector for one record, and a `Ragged` for a batch."""

    dtype: Any

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", as_dtype(self.dtype))


class Feature:
    """One checked entry of the specs. `size` is the count of values a record, or None if it varies."""

    def __init__(self, name: str | bytes, given: Any) -> None:
        self.name = name
        self._subject = f"parse_example: feature {name!r}"
        if not isinstance(name, str | bytes) or not isinstance(given, FixedLenFeature | VarLenFeature | TensorSpec):
            raise TypeError(f"{self._subject}: expected a name and a FixedLenFeature, VarLenFeature or TensorSpec")
        self.spec = TensorSpec(getattr(given, "shape", (None,)), given.dtype)
        if self.spec.dtype not in _KINDS:
            raise SpecError(f"{self._subject}: an Example holds float32, int64 or bytes, not {self.spec.dtype}")
        self.kind = _KINDS[self.spec.dtype]
        shape: Any = self.spec.shape
        varies = shape == (None,) and not isinstance(given, FixedLenFeature)
        if not varies and not (self.spec.is_static and all(size > 0 for size in shape)):
            raise SpecError(f"{self._subject}: the sizes in {shape} must be positive; VarLenFeature takes any length")
        self.shape: tuple[int, ...] = () if varies else shape
        self.size = None if varies else math.prod(shape)
        default = getattr(given, "default_value", None)
        self.default = None if default is None else self._flat_default(default)

    def _flat_default(self, given: Any) -> np.ndarray:
        value = as_value(given)
        array = np.array([value], object) if isinstance(value, bytes) else value.ravel()
        kinds = {BYTES: "O", FLOATS: "biuf", INTEGERS: "biu"}[self.kind]
        fits = array.dtype.kind in kinds and (self.kind != INTEGERS or (array <= np.iinfo(np.int64).max).all())
        if not fits or array.size not in (1, self.size):
            raise SpecError(f"{self._subject}: default_value {given!r} does not fit {self.spec}")
        return np.resize(array if self.kind == BYTES else array.astype(self.spec.dtype), self.size or 1)

    def result_spec(self, group: tuple[int | None, ...]) -> TensorSpec:
        if self.size is not None:
            return TensorSpec((*group, *self.shape), self.spec.dtype)
        return RaggedSpec((*group, None), self.spec.dtype) if group else list_spec(self.spec.dtype)
