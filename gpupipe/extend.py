"""What a user-defined operation is written with. docs/graph.md has an example."""

from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, StagedCursor, State
from gpupipe.core.errors import with_position
from gpupipe.core.node import UNKNOWN_SPEC, Node, data, runtime, tuning
from gpupipe.core.random import Stream, below, uniform
from gpupipe.devices.loading import load
from gpupipe.ops.function import ChunkFunction
from gpupipe.ops.reader import Reader
from gpupipe.ops.rowwise import Rowwise
from gpupipe.sources.table import Table

__all__ = [
    "UNKNOWN_SPEC",
    "Chunk",
    "ChunkFunction",
    "Column",
    "Context",
    "Cursor",
    "Dense",
    "Jagged",
    "Node",
    "Reader",
    "Rowwise",
    "StagedCursor",
    "State",
    "Stream",
    "Table",
    "below",
    "data",
    "load",
    "runtime",
    "tuning",
    "uniform",
    "with_position",
]
