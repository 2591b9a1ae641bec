"""How a cursor reads an input: in chunks of a sensible size, ahead where nobody can tell."""

import time
from collections.abc import Sequence

import numpy as np

from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Rows
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, StagedCursor, State, placed
from gpupipe.core.node import Node
from gpupipe.core.signals import check_cancelled
from gpupipe.devices.loading import load
from gpupipe.devices.pieces import load_but_pieces
from gpupipe.devices.registry import get_device

_GROWTH = 16
# Slow elements are not read far ahead, however small they are.
_SLOW_READ_SECONDS = 0.05
# Each row also costs ids, draws and Python objects.
_ROW_OVERHEAD_BYTES = 24
# Demand may ask for this many times a device's chunk size at once.
_LARGEST_CHUNKS = 6
_FIRST_DEMAND_ROWS = 256
# What is gathered in pieces is never in memory at once, so only this share of it counts towards a chunk.
_SHARE_OF_PIECES = 1 / 16
_BULK_IDS = 1 << 18


class Pace:
    """Learns how many rows of an input make a chunk of the device's size."""

    def __init__(self, node: Node) -> None:
        self._target = get_device(node.device).chunk_bytes
        self.rows, self.most_rows = 1, _FIRST_DEMAND_ROWS
        if (size := node.element_bytes) is not None:
            fitting = self._target / (size + _ROW_OVERHEAD_BYTES)
            # The reader may be slow, or want little, so even then the first chunk is modest.
            self.rows, self.most_rows = min(int(fitting), _FIRST_DEMAND_ROWS) or 1, int(fitting * _LARGEST_CHUNKS) or 1

    def read(self, cursor: Cursor, rows: int, loaded: bool, in_pieces: bool = False) -> Chunk | None:
        started = time.perf_counter()
        chunk = cursor.read(rows)
        if chunk is None or chunk.error:
            return chunk
        row_bytes = chunk.row_bytes
        if in_pieces:
            chunk, waiting_bytes = load_but_pieces(chunk)
            row_bytes -= waiting_bytes * (1 - _SHARE_OF_PIECES)
        elif loaded:
            chunk = load(chunk)
        fitting = self._target / (row_bytes + _ROW_OVERHEAD_BYTES)
        quick = _SLOW_READ_SECONDS * chunk.rows / (time.perf_counter() - started + 1e-9)
        # One slow read, such as a compile or a buffer's fill, says little about the next.
        self.rows = int(min(fitting, self.rows * _GROWTH, max(quick, self.rows / 2))) or 1
        self.most_rows = int(fitting * _LARGEST_CHUNKS) or 1
        return chunk


class Reader(StagedCursor):
    """An input that can be peeked at, whose chunks are never too large to load.

    With `ahead`, a pure input is read in chunks however little is asked for. With `loaded`, chunks hold values.
    """

    def __init__(self, node: Node, context: Context, state: State, ahead: bool = False, loaded: bool = False) -> None:
        super().__init__(context.pure(node), placed(state, node.device))
        self._cursor = context.open(node, state.get("input", {}))
        self._ahead = ahead and self.pure
        self._loaded = loaded
        self._pace = Pace(node)
        self.interruptible = self._cursor.interruptible
        # This many rows may be read at once whatever their size, because they will be held together anyway.
        self.together = 1
        # Whether the caller gathers with `devices.pieces`.
        self.in_pieces = False

    @classmethod
    def of(cls, owner: Node, context: Context, state: State, loaded: bool = False) -> "Reader":
        """The only input of `owner`. An impure owner is asked for few rows at a time, so it reads ahead."""
        ahead = not context.pure(owner)
        return cls(owner.inputs[0], context, state.get("input", {}), ahead, loaded)

    def ample(self, demand: int) -> int:
        """How many rows to ask for when `demand` are needed and more would do no harm."""
        return max(demand, self._pace.rows) if self.pure else demand

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        check_cancelled()
        if max_rows == 1 and not self.pure:
            chunk = self._cursor.read(1)
            return None if chunk is None else (load(chunk) if self._loaded else chunk,)
        rows = min(max_rows, max(self._pace.most_rows // self.together, 1) * self.together)
        rows = max(rows, self._pace.rows) if self._ahead else rows
        chunk = self._pace.read(self._cursor, rows, self._loaded, self.in_pieces)
        return None if chunk is None else (chunk,)

    def progress(self) -> State:
        return {"input": self._cursor.state()}

    def close(self) -> None:
        self._cursor.close()


def read_in_bulk(cursor: Cursor, previous: Chunk | None, limit: int, device: str) -> Chunk | None:
    """The next of `limit` rows that are all wanted: at once if they are only ids, else in modest chunks."""
    check_cancelled()
    if previous is None or previous.error:
        return cursor.read(min(limit, _FIRST_DEMAND_ROWS))
    lasting = [column for column in previous.columns if isinstance(column, Rows) and column.base.lasting]
    if len(lasting) == len(previous.columns):
        symbolic = not any(isinstance(column.ids, np.ndarray) for column in lasting)
        return cursor.read(limit if symbolic else min(limit, _BULK_IDS))
    fitting = get_device(device).chunk_bytes / (previous.row_bytes + _ROW_OVERHEAD_BYTES)
    return cursor.read(min(limit, int(fitting) or 1))
