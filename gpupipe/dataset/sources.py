"""Datasets from numbers and arrays."""

import builtins
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

import numpy as np

from gpupipe.core.arguments import integer
from gpupipe.core.random import Stream
from gpupipe.core.spec import as_dtype
from gpupipe.core.values import PlaceholderUsed
from gpupipe.dataset.base import DatasetBase
from gpupipe.sources.arrays import List, Tensor, TensorSlice
from gpupipe.sources.random import Random
from gpupipe.sources.range import Counter, Range
from gpupipe.sources.table import Table

_INT64 = np.iinfo(np.int64)


class Sources(DatasetBase):
    @classmethod
    def _of_table(cls, node: Table) -> Self:
        with suppress(PlaceholderUsed):
            node.table  # noqa: B018 - bad input is refused now, not at the first element
        return cls._of(node)

    @classmethod
    def range(cls, *args: int, output_type: Any = np.int64, name: str | None = None) -> Self:
        """The numbers of Python's `range(*args)`."""
        values = builtins.range(*(integer("range", "each argument", arg) for arg in args))
        dtype = as_dtype(output_type)
        limits = np.iinfo(dtype) if dtype.kind in "iu" else _INT64
        for value in (values[0], values[-1]) if values else ():
            if not max(limits.min, _INT64.min) <= value <= min(limits.max, _INT64.max):
                raise ValueError(f"range: {value} does not fit {dtype}")
        return cls._of(Range(values.start, values.stop, values.step, dtype.name, name=name))

    @classmethod
    def counter(cls, start: int = 0, step: int = 1, dtype: Any = np.int64, name: str | None = None) -> Self:
        """`start`, `start + step`, and so on without end."""
        start, step = integer("counter", "start", start), integer("counter", "step", step)
        if step == 0:
            return cls.range(start, start + 1, output_type=dtype).repeat(name=name)  # type: ignore[attr-defined]
        return cls._of(Counter.starting(start, step, as_dtype(dtype).name, name))

    @classmethod
    def random(
        cls, seed: int | None = None, rerandomize_each_iteration: bool | None = None, name: str | None = None
    ) -> Self:
        """Endless random int64 values below 2**32. With a seed, every pass is the same unless asked otherwise."""
        each_pass = bool(rerandomize_each_iteration) or (seed is None and rerandomize_each_iteration is None)
        return cls._of(Random(Stream("random", seed, each_pass=each_pass), name=name))

    @classmethod
    def from_tensor_slices(cls, tensors: Any, name: str | None = None) -> Self:
        """One element for each row of a nest of arrays. The arrays are not copied."""
        return cls._of_table(TensorSlice(tensors, name=name))

    @classmethod
    def from_tensors(cls, tensors: Any, name: str | None = None) -> Self:
        """A dataset of this one element."""
        return cls._of_table(Tensor(tensors, name=name))

    @classmethod
    def from_list(cls, elements: Iterable[Any], name: str | None = None) -> Self:
        """These elements, which may differ in shape."""
        return cls._of_table(List(list(elements), name=name))
