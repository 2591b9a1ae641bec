"""Sorting elements into windows by key, for `group_by_window` and `bucket_by_sequence_length`."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import Node, endless_or_unknown
from gpupipe.core.ragged import offsets_of
from gpupipe.core.spec import DatasetSpec, TensorSpec
from gpupipe.devices.loading import load_on_host
from gpupipe.devices.pile import Pile
from gpupipe.ops.function import explain_function, is_pure
from gpupipe.ops.judging import JudgingCursor
from gpupipe.ops.windows import Windows

_FEW_ROWS = 16


class GroupByKey(Node):
    """Yields (key, dataset) as each window fills, and at the end the rest in order of key."""

    source: Node
    key_function: Callable[..., Any]
    # One size for all keys, one for each key from 0, or a function of the key.
    window_size: int | tuple[int, ...] | Callable[[Any], Any]
    # If given, the key is the number of these that the function's result reaches.
    boundaries: tuple[int, ...] | None = None

    @property
    def cardinality(self) -> int:
        return endless_or_unknown(self.source)

    def is_pure(self) -> bool:
        return is_pure(self.key_function) and (not callable(self.window_size) or is_pure(self.window_size))

    def infer_spec(self, *input_specs: Any) -> Any:
        return TensorSpec((), np.int64), DatasetSpec(input_specs[0])

    def explain(self, *input_specs: Any) -> str:
        return explain_function(self.key_function, input_specs[0])

    def size_for(self, key: int) -> int:
        if not callable(self.window_size):
            return self.window_size if isinstance(self.window_size, int) else self.window_size[key]
        size = int(self.window_size(np.int64(key)))
        if size < 1:
            raise ValueError(f"group_by_window: window_size_func must be at least 1, but gave {size} for key {key}")
        return size

    def open(self, context: Context, state: State) -> Cursor:
        return _GroupCursor(self, context, state)


class _GroupCursor(JudgingCursor[GroupByKey]):
    """Arrivals go on a pile with their keys. Which of them still wait follows from the keys, so that is the state."""

    def __init__(self, node: GroupByKey, context: Context, state: State) -> None:
        super().__init__(node, context, state, node.key_function, "iub", "one integer")
        self._pile = Pile()
        self._waiting: dict[int, list[int]] = {}
        self._sizes: dict[int, int] = {}
        self._waiting_rows = 0
        if held := state.get("held"):
            keys, rest = held.nested
            self._add(Chunk.of(rest, held.rows), np.array(load_on_host(Chunk.of(keys)).elements()))

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        judged = self.next_judged(1 if self.pure else self._surely_needed())
        if judged is None:
            rest = sorted(self._waiting.items())
            flushed = self._emit([key for key, _ in rest], [rows for _, rows in rest])
            self._pile, self._waiting = Pile(), {}
            return flushed or None
        produced = []
        for part, keys in judged:
            if keys is not None and self.node.boundaries is not None:
                keys = np.searchsorted(self.node.boundaries, keys, side="right")
            produced += [part] if keys is None else self._add(part, keys.astype(np.int64))
        return produced

    def _surely_needed(self) -> int:
        """No window can fill on fewer elements than this."""
        sizes = self.node.window_size
        if callable(sizes) or len(self._waiting) > 64:
            return 1
        gaps = (self._sizes[key] - len(rows) for key, rows in self._waiting.items())
        return min((*gaps, sizes if isinstance(sizes, int) else min(sizes)))

    def _add(self, chunk: Chunk, keys: np.ndarray) -> list[Chunk]:
        first = self._pile.rows
        self._pile.append(Chunk.of((Dense(keys), chunk.nested)))
        self._waiting_rows += chunk.rows
        full = []
        for key, arrivals in _by_key(keys, first):
            if key not in self._waiting:
                self._waiting[key], self._sizes[key] = [], self.node.size_for(key)
            rows, size = self._waiting[key], self._sizes[key]
            rows += arrivals
            whole = len(rows) - len(rows) % size
            full += [(rows[start + size - 1], key, rows[start : start + size]) for start in range(0, whole, size)]
            del rows[:whole]
            self._waiting_rows -= whole
            if not rows:
                del self._waiting[key], self._sizes[key]
        full.sort()
        produced = self._emit([key for _, key, _ in full], [rows for _, _, rows in full])
        if self._pile.rows > 2 * self._waiting_rows:
            self._compact()
        return produced

    def _emit(self, keys: list[int], windows: list[list[int]]) -> list[Chunk]:
        if not keys:
            return []
        lengths = np.array(list(map(len, windows)))
        table = self._pile.take(np.array([row for rows in windows for row in rows])).component(1)
        column = Windows(table, offsets_of(lengths)[:-1], lengths)
        return [Chunk.of((Dense(np.array(keys)), column.take(range(len(keys)))))]

    def _compact(self) -> None:
        kept: list[int] = []
        for key, rows in self._waiting.items():
            self._waiting[key] = list(range(len(kept), len(kept) + len(rows)))
            kept += rows
        self._pile = self._pile.keeping(np.array(kept))

    def progress(self) -> State:
        return {**super().progress(), "held": self._pile.all()}


def _by_key(keys: np.ndarray, first: int) -> list[tuple[int, list[int]]]:
    """Each key with its rows, counted from `first`, in order of arrival."""
    if len(keys) <= _FEW_ROWS:
        return [(key, [row]) for row, key in enumerate(keys.tolist(), first)]
    small = int(keys.max()) - int(keys.min()) < 1 << 16
    order = np.argsort(keys.astype(np.uint16) if small else keys, kind="stable")
    ordered, rows = keys[order], (order + first).tolist()
    edges = [0, *(np.flatnonzero(ordered[1:] != ordered[:-1]) + 1).tolist(), len(keys)]
    return [(int(ordered[start]), rows[start:stop]) for start, stop in itertools.pairwise(edges)]
