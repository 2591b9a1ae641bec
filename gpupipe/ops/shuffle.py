"""`shuffle`: a keyed bijection when the whole input fits the buffer, else a sliding buffer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe.core import random
from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import ALL_ROWS, Cursor, StagedCursor, State
from gpupipe.core.ids import Shuffled, as_array
from gpupipe.core.node import UNKNOWN_CARDINALITY, Node
from gpupipe.core.permutation import Permutation
from gpupipe.core.random import Stream
from gpupipe.devices.pile import Pile
from gpupipe.ops.exchange import compiled_exchange, exchange
from gpupipe.ops.reader import Reader, read_in_bulk

# Above these sizes a sliding buffer keeps its rows apart, so that it is never in memory twice.
_LOOSE_BUFFER_BYTES = 32 << 20
_LOOSE_ROW_BYTES = 1024
_SPARE_BYTES = 16 << 20
_LEAST_SPARE_BYTES = 1 << 20
_COMPILED_FROM_STEPS = 1 << 13
_MOST_DRAWN_AHEAD = 1 << 13


class Shuffle(Node):
    source: Node
    buffer_size: int
    stream: Stream

    keeps_elements = True

    @property
    def is_full(self) -> bool:
        return self.buffer_size == UNKNOWN_CARDINALITY or 0 <= self.source.cardinality <= self.buffer_size

    @property
    def cardinality(self) -> int:
        return self.source.cardinality

    def open(self, context: Context, state: State) -> Cursor:
        key = random.derive(context.key(self.stream), *self.lane)
        return (_FullShuffleCursor if self.is_full else _SlidingShuffleCursor)(self, key, context, state)

    def explain(self, *input_specs: Any) -> str:
        return "keyed bijection over all elements" if self.is_full else f"sliding buffer of {self.buffer_size}"


class _FullShuffleCursor(Cursor):
    """Errors are shuffled like elements, so that it makes no difference whether a map runs before or after."""

    def __init__(self, node: Shuffle, key: int, context: Context, state: State) -> None:
        self._node, self._key = node, key
        self._pure = context.pure(node)
        self._position: int = state.get("position", 0)
        self._errors: dict[int, Chunk] = dict(state.get("errors", ()))
        self._table: Chunk | None = state.get("table")
        self._order: Permutation | None = None
        self._input = None if "table" in state else context.open(node.source, {})

    def _fill(self) -> Permutation:
        if self._input is not None:
            pile, chunk, position = Pile(max(self._node.cardinality, 0)), None, 0
            while chunk := read_in_bulk(self._input, chunk, ALL_ROWS, self._node.device):
                if chunk.error:
                    self._errors[position] = chunk
                else:
                    pile.append(chunk)
                position += chunk.rows
            self._table = pile.all()
            self.close()
            self._input = None
        self._error_rows = np.array(sorted(self._errors), np.int64)
        return Permutation(self._key, len(self._errors) + (self._table.rows if self._table else 0))

    def read(self, max_rows: int) -> Chunk | None:
        if self._order is None:
            self._order = self._fill()
        positions = range(self._position, min(self._position + max_rows, self._order.size))
        if not positions:
            return None
        ids: Any = Shuffled(self._order, positions)
        if self._errors:
            ids = as_array(ids)
            if int(ids[0]) in self._errors:
                self._position += 1
                return self._errors[int(ids[0])]
            failed = np.isin(ids, self._error_rows)
            ids = ids[: failed.argmax()] if failed.any() else ids
            ids = ids - np.searchsorted(self._error_rows, ids)
        self._position += len(ids)
        assert self._table is not None
        return self._table.take(ids)

    def state(self) -> State:
        if self._pure or self._input is not None:
            return {"position": self._position}
        return {"position": self._position, "table": self._table, "errors": list(self._errors.items())}

    def close(self) -> None:
        if self._input is not None:
            self._input.close()


class _SlidingShuffleCursor(StagedCursor):
    """Each arrival pushes out the element in a random slot; at the end the slots are emptied in random order.

    Arrivals are appended to a pile that is rebuilt now and then. The slots follow from the pile and the count
    of steps, so a state is only a view of the pile.
    """

    def __init__(self, node: Shuffle, key: int, context: Context, state: State) -> None:
        super().__init__(context.pure(node), state)
        self._size, self._key = node.buffer_size, key
        self._input = Reader.of(node, context, state)
        self._steps: int = state.get("steps", 0)
        self._drained: int | None = state.get("drained")
        self._pile = Pile()
        self._slots: np.ndarray | None = None
        self._drain_order: Permutation | None = None
        # Slots drawn ahead, because NumPy's calls cost more than many draws, and the step of the first.
        self._drawn, self._drawn_from = np.empty(0, np.int64), 0
        if (held := state.get("held")) is not None:
            self._store(held)
            if (arrived := held.rows - self._waiting) > 0:
                self._steps -= arrived
                self._exchange(self._waiting, arrived)

    @property
    def _waiting(self) -> int:
        # As in tf.data, the newest arrival is itself a candidate, so one fewer waits between steps.
        return self._size - 1

    def _store(self, chunk: Chunk) -> None:
        if not self._pile.rows:
            self._make_room(chunk.row_bytes)
        self._pile.append(chunk)

    def _make_room(self, row_bytes: float) -> None:
        fitting = int(_SPARE_BYTES / (row_bytes + 1))
        self._spare = max(min(self._size, fitting), self._size // 16, 64)
        if not self.pure:
            # Its reads are small, so it would be rebuilt too often. A state is taken seldom, and rebuilds it first.
            self._spare = max(self._spare, int(_LEAST_SPARE_BYTES / (row_bytes + 8)))
        loose_from = max(_LOOSE_ROW_BYTES, _LOOSE_BUFFER_BYTES / self._size)
        # The buffer may be far larger than the input, so room is made only as it fills.
        self._pile = Pile(min(self._size + self._spare, fitting), loose_from)

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        if self._drained is not None:
            return self._drain(max_rows)
        held = self._pile.rows
        chunk = self._input.read(max(self._waiting - held, 0) + self._input.ample(max_rows))
        if chunk is None:
            self._drained = 0
            return ()
        if chunk.error:
            return (chunk,)
        self._store(chunk)
        first = max(held, self._waiting)
        if self._pile.rows <= first:
            return ()
        out = self._pile.take(self._exchange(first, self._pile.rows - first))
        if self._pile.rows >= self._size + self._spare:
            self._rebuild()
        return (out,)

    def _rebuild(self) -> None:
        """Drop the rows that have left."""
        if self._slots is not None:
            self._pile = self._pile.keeping(self._slots[: self._waiting])
            self._slots = None

    def _exchange(self, first: int, count: int) -> np.ndarray:
        """Put rows `first` onwards into their slots; returns the rows that they push out."""
        if self._slots is None:
            self._slots = np.arange(self._size)
        chosen = self._draws(count)
        self._steps += count
        worth_compiling = self._steps >= _COMPILED_FROM_STEPS or compiled_exchange.cache_info().currsize
        return (compiled_exchange() if worth_compiling else exchange)(self._slots, chosen, first)

    def _draws(self, count: int) -> np.ndarray:
        start = self._steps - self._drawn_from
        if not 0 <= start <= len(self._drawn) - count:
            ahead = max(count, min(self._steps, _MOST_DRAWN_AHEAD), 64)
            self._drawn = random.below(self._key, np.arange(self._steps, self._steps + ahead), self._size)
            self._drawn_from, start = self._steps, 0
        return self._drawn[start : start + count]

    def _drain(self, max_rows: int) -> Sequence[Chunk] | None:
        assert self._drained is not None
        left = min(self._pile.rows, self._waiting)
        positions = range(self._drained, min(self._drained + max_rows, left))
        if not positions:
            return None
        self._drain_order = self._drain_order or Permutation(random.derive(self._key, "drain"), left)
        rows = self._drain_order.over(positions)
        self._drained += len(rows)
        return (self._pile.take(rows if self._slots is None else self._slots[rows]),)

    def progress(self) -> State:
        if not self.pure:
            self._rebuild()
        return {"input": self._input.state(), "held": self._pile.all(), "steps": self._steps, "drained": self._drained}

    def close(self) -> None:
        self._input.close()
