"""`to_device`. Nothing moves here: columns are only marked, and move when something needs their values."""

from typing import Any
from weakref import WeakSet

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Rows
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import Node, tuning, walk
from gpupipe.devices.registry import get_device


class ToDevice(Node):
    source: Node
    target: str = tuning(default="cpu")
    resident: bool | None = tuning(default=None)

    one_to_one = keeps_elements = True

    @property
    def device(self) -> str:
        return self.target

    def signature(self) -> None:
        return None

    def open(self, context: Context, state: State) -> Cursor:
        return _ToDeviceCursor(self, context, state)

    def explain(self, *input_specs: Any) -> str:
        return self.target


class _ToDeviceCursor(Cursor):
    def __init__(self, node: ToDevice, context: Context, state: State) -> None:
        self._device = get_device(node.target)
        self._resident = False if context.trial and context.observe is None else node.resident
        self._upstream = walk(node)
        self._input = context.open(node.source, state)
        self._labels: list[str] = []
        self._met: WeakSet[Column] = WeakSet()

    def _resident_for(self, column: Column) -> bool | None:
        """A table that a function built for one element is not worth a place on the GPU."""
        if self._resident is None and isinstance(column, Rows) and column.base.lasting:
            return None if any(node.owns(column.base.origin) for node in self._upstream) else False
        return self._resident

    def read(self, max_rows: int) -> Chunk | None:
        chunk = self._input.read(max_rows)
        if chunk is None or chunk.error:
            return chunk
        if len(self._labels) != len(chunk.columns):
            self._labels = nest.labels(chunk.structure)
        for column in chunk.columns:
            if isinstance(column, Rows) and column.base.lasting and column.base not in self._met:
                self._met.add(column.base)
                self._device.expire(column.base)
        labelled = zip(chunk.columns, self._labels, strict=True)
        return chunk.with_columns(
            [self._device.admit(column, label, self._resident_for(column)) for column, label in labelled]
        )

    def state(self) -> State:
        return self._input.state()

    def close(self) -> None:
        self._input.close()
