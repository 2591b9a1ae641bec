"""`range` and `counter`."""

import numpy as np

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import INTEGERS, Column, Dense
from gpupipe.core.ids import Ids, as_array
from gpupipe.core.node import INFINITE_CARDINALITY
from gpupipe.core.spec import TensorSpec
from gpupipe.sources.table import Table


class _CastIntegers(Column):
    def __init__(self, dtype: np.dtype) -> None:
        self._dtype = dtype

    def __len__(self) -> int:
        return len(INTEGERS)

    @property
    def spec(self) -> TensorSpec:
        return TensorSpec((), self._dtype)

    @property
    def row_bytes(self) -> float:
        return self._dtype.itemsize

    def has_rows(self, ids: np.ndarray) -> bool:
        return True

    def resolve(self, ids: Ids) -> tuple[Column, Ids]:
        return Dense(as_array(ids).astype(self._dtype)), range(len(ids))


class Range(Table):
    start: int
    stop: int
    step: int
    dtype: str = "int64"

    def build_table(self) -> Chunk:
        base = INTEGERS if self.dtype == "int64" else _CastIntegers(TensorSpec((), self.dtype).dtype)
        values = range(self.start, self.stop, self.step)
        return Chunk(nest.LEAF, [base.take(values)], len(values))


class Counter(Range):
    """A range too long for any run to reach its end."""

    @classmethod
    def starting(cls, start: int, step: int, dtype: str = "int64", name: str | None = None) -> "Counter":
        return cls(start, start + step * (1 << 60), step, dtype, name=name)

    @property
    def cardinality(self) -> int:
        return INFINITE_CARDINALITY
