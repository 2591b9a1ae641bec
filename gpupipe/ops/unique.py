"""`unique`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.errors import SpecError
from gpupipe.core.node import Node
from gpupipe.core.spec import TensorSpec
from gpupipe.devices.loading import load_on_host
from gpupipe.devices.pile import Pile
from gpupipe.ops.unary import ReadingCursor

# Each key is a Python object for a moment, and these must stay in the cache.
_ROWS_AT_ONCE = 4096
_WRONG_ELEMENTS = "unique needs elements that are one integer or one text each, not {}"


class Unique(Node):
    source: Node

    def infer_spec(self, *input_specs: Any) -> Any:
        (spec,) = input_specs
        if type(spec) is not TensorSpec or spec.dtype.kind not in "iubS" or spec.shape:
            raise SpecError(_WRONG_ELEMENTS.format(spec))
        return spec

    def open(self, context: Context, state: State) -> Cursor:
        return _UniqueCursor(self, context, state)


class _UniqueCursor(ReadingCursor[Unique]):
    def __init__(self, node: Unique, context: Context, state: State) -> None:
        super().__init__(node, context, state)
        seen = state.get("seen")
        self._seen = set(_keys(load_on_host(seen)) if seen else ())
        # The same values again, in a form that a state can refer to without a copy.
        self._pile = Pile.of(seen)

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        chunk = self.next_chunk(max_rows)
        if chunk is None or chunk.error:
            return None if chunk is None else (chunk,)
        starts = range(0, chunk.rows, _ROWS_AT_ONCE)
        return [kept for start in starts for kept in self._unseen(chunk.slice(start, start + _ROWS_AT_ONCE))]

    def _unseen(self, chunk: Chunk) -> Sequence[Chunk]:
        keys = _keys(load_on_host(chunk))
        # Filled backwards, so that each key ends up with its first row.
        first_rows = dict(zip(reversed(keys), reversed(range(len(keys))), strict=True))
        new = set(first_rows).difference(self._seen)
        if not new:
            return ()
        self._seen |= new
        kept = chunk.take(np.sort(np.fromiter(map(first_rows.__getitem__, new), np.int64, len(new))))
        self._pile.append(kept)
        return (kept,)

    def progress(self) -> State:
        return {**super().progress(), "seen": self._pile.all()}


def _keys(chunk: Chunk) -> Sequence[Any]:
    if chunk.structure != nest.LEAF:
        raise SpecError(_WRONG_ELEMENTS.format(nest.outline(chunk.structure)))
    column = chunk.columns[0]
    if isinstance(column, Dense) and column.array.ndim == 1 and column.array.dtype.kind in "iubO":
        return column.array.tolist()
    values = column.values_by_row()
    for value in values:
        if not isinstance(value, bytes | np.integer | np.bool_):
            raise SpecError(_WRONG_ELEMENTS.format(repr(value)))
    return values
