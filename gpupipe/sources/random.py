"""`Dataset.random`."""

from typing import Any

import numpy as np

from gpupipe.core import random
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Integers
from gpupipe.core.context import Context
from gpupipe.core.cursor import ALL_ROWS, Cursor, State
from gpupipe.core.ids import Ids, as_array
from gpupipe.core.node import INFINITE_CARDINALITY, Node
from gpupipe.core.random import Stream
from gpupipe.sources.table import TableCursor


class _Draws(Integers):
    lasting = False

    def __init__(self, key: int) -> None:
        self._key = key

    def resolve(self, ids: Ids) -> tuple[Column, Ids]:
        return Dense((random.bits(self._key, as_array(ids)) >> 32).view(np.int64)), range(len(ids))


class Random(Node):
    stream: Stream

    @property
    def cardinality(self) -> int:
        return INFINITE_CARDINALITY

    def infer_spec(self, *input_specs: Any) -> Any:
        return Integers.spec

    def open(self, context: Context, state: State) -> Cursor:
        return TableCursor(Chunk.of(_Draws(context.key(self.stream)).take(range(ALL_ROWS))), state)
