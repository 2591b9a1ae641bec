"""`pack`: token sequences into rows of one length."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense, Jagged
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.errors import SpecError
from gpupipe.core.node import Node, endless_or_unknown
from gpupipe.core.ragged import offsets_of
from gpupipe.core.spec import TensorSpec
from gpupipe.devices.joining import join_arrays
from gpupipe.devices.loading import bound_for, load_on_host
from gpupipe.devices.registry import CPU
from gpupipe.ops.failures import isolating_failures
from gpupipe.ops.padded_batch import fill_value
from gpupipe.ops.unary import ReadingCursor

_WRONG_ELEMENTS = "pack needs elements that are one vector of integers each, not {}; pick the tokens with map"


class Pack(Node):
    source: Node
    length: int
    overflow: Literal["split", "truncate", "error"]
    eos: int | None
    pad: int

    @property
    def cardinality(self) -> int:
        return endless_or_unknown(self.source)

    def infer_spec(self, *input_specs: Any) -> Any:
        (spec,) = input_specs
        if type(spec) is not TensorSpec or spec.dtype.kind not in "iu" or not spec.allows((None,)):
            raise SpecError(_WRONG_ELEMENTS.format(spec))
        self.special_tokens(spec.dtype)
        counts = TensorSpec((self.length,), np.int32)
        return {"tokens": TensorSpec((self.length,), spec.dtype), "segment_ids": counts, "positions": counts}

    def special_tokens(self, dtype: np.dtype) -> tuple[Any, Any]:
        eos = None if self.eos is None else fill_value(self.eos, dtype, "the tokens (as eos)")
        return eos, fill_value(self.pad, dtype, "the tokens")

    def open(self, context: Context, state: State) -> Cursor:
        return _PackCursor(self, context, state)


class _PackCursor(ReadingCursor[Pack]):
    def __init__(self, node: Pack, context: Context, state: State) -> None:
        super().__init__(node, context, state)
        # Sequences, with their eos, that are in no row yet. Each entry has several end to end.
        self._tokens: list[np.ndarray] = list(state.get("tokens", ()))
        self._lengths: list[np.ndarray] = list(state.get("lengths", ()))
        self._held = sum(map(len, self._tokens))

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        position = self.position
        chunk = self.next_chunk(1)
        if chunk is None:
            return self._rows(at_end=True) or None
        if chunk.error:
            return (*self._rows(), chunk)
        produced = []
        for failure in isolating_failures(self._hold, load_on_host(chunk), position, self.node.label):
            produced += [*self._rows(), failure]
        return produced + self._rows() if self.pure or self._held >= max_rows * self.node.length else produced

    def _hold(self, chunk: Chunk, position: int) -> Sequence[Chunk]:
        """Keep these sequences for `_rows`."""
        sequences = _sequences(chunk)
        node = self.node
        extra = node.eos is not None
        lengths = sequences.offsets[1:] - sequences.offsets[:-1]
        if node.overflow == "error" and lengths.max() + extra > node.length:
            raise SpecError(
                f"pack: a sequence of {lengths.max() + extra} tokens does not fit {node.length}; "
                'use overflow="split" or "truncate"'
            )
        if not len(sequences.values) and not extra:
            return ()
        if self._tokens and self._tokens[0].dtype != sequences.values.dtype:
            if len(sequences.values):
                raise SpecError(f"pack: the tokens were {self._tokens[0].dtype}, but now {sequences.values.dtype}")
            sequences = Jagged(self._tokens[0][:0], sequences.offsets)
        if node.overflow == "truncate":
            lengths = np.minimum(lengths, node.length - extra)
        eos, _ = node.special_tokens(sequences.values.dtype)
        self._tokens.append(CPU.pad(sequences, sequences.offsets[:-1], lengths, offsets_of(lengths + extra), eos))
        self._lengths.append(lengths + 1 if extra else lengths[lengths > 0])
        self._held += len(self._tokens[-1])
        return ()

    def _rows(self, at_end: bool = False) -> list[Chunk]:
        """The rows that no later sequence can change, or at the end all."""
        width = self.node.length
        if self._held < (1 if at_end else width):
            return []
        tokens, offsets = join_arrays(self._tokens), offsets_of(np.concatenate(self._lengths))
        cuts = np.arange(0, len(tokens) + 1, width) if self.node.overflow == "split" else _next_fit(offsets, width)
        if at_end and cuts[-1] < len(tokens):
            cuts = np.append(cuts, len(tokens))
        used = int(cuts[-1])
        rest = np.diff(offsets[offsets > used], prepend=used)
        self._held = len(tokens) - used
        self._tokens, self._lengths = ([tokens[used:].copy()], [rest]) if self._held else ([], [])
        if not used:
            return []
        columns = _lay_out(tokens, offsets, cuts, width, self.node.special_tokens(tokens.dtype)[1])
        return [Chunk.of({name: bound_for(Dense(array), self.node.device) for name, array in columns.items()})]

    def progress(self) -> State:
        return {**super().progress(), "tokens": list(self._tokens), "lengths": list(self._lengths)}


def _sequences(chunk: Chunk) -> Jagged:
    if chunk.structure != nest.LEAF:
        raise SpecError(_WRONG_ELEMENTS.format(nest.outline(chunk.structure)))
    column = chunk.columns[0]
    if chunk.rows == 1 and isinstance(value := column.values_by_row()[0], np.ndarray):
        # An empty list arrives as float64.
        column = Dense(value[None] if value.size or value.dtype.kind in "iu" else value[None].astype(np.int64))
    if isinstance(column, Dense) and column.array.ndim == 2:
        column = Jagged(column.array.reshape(-1), np.arange(chunk.rows + 1) * column.array.shape[1])
    if not isinstance(column, Jagged) or column.spec.dtype.kind not in "iu" or column.values.ndim != 1:
        raise SpecError(_WRONG_ELEMENTS.format(column.spec or "a mixture"))
    return column


def _next_fit(offsets: np.ndarray, width: int) -> np.ndarray:
    """Where rows begin and end when each takes whole sequences until one does not fit or it is full."""
    reach = (np.searchsorted(offsets, offsets + width, side="right") - 1).tolist()
    chosen, last = [0], len(offsets) - 1
    while reach[chosen[-1]] < last:
        chosen.append(reach[chosen[-1]])
    if offsets[last] - offsets[chosen[-1]] == width:
        chosen.append(last)
    return offsets[chosen]


def _lay_out(tokens: np.ndarray, offsets: np.ndarray, cuts: np.ndarray, width: int, pad: Any) -> dict[str, np.ndarray]:
    rows = len(cuts) - 1
    edges = np.sort(np.concatenate([offsets[offsets < cuts[-1]], cuts]), kind="stable")
    edges = edges[np.diff(edges, prepend=-1) > 0]
    starts, lengths = edges[:-1], np.diff(edges)
    row_of = np.searchsorted(cuts, starts, side="right") - 1
    numbers = np.arange(len(starts)) - np.searchsorted(starts, cuts[:-1])[row_of] + 1
    # Each segment's span in the output runs up to the next one's, so the last of a row takes its padding.
    places = np.append(row_of * width + starts - cuts[row_of], rows * width)

    def spread(values: np.ndarray, origins: np.ndarray, fill: Any) -> np.ndarray:
        return CPU.pad(Jagged(values, offsets), origins, lengths, places, fill).reshape(rows, width)

    runs = np.stack([lengths, np.diff(places) - lengths], axis=1).ravel()
    ids = np.stack([numbers, np.zeros_like(numbers)], axis=1).astype(np.int32).ravel()
    return {
        "tokens": spread(tokens, starts, pad),
        "segment_ids": np.repeat(ids, runs).reshape(rows, width),
        "positions": spread(np.arange(width, dtype=np.int32), np.zeros_like(starts), 0),
    }
