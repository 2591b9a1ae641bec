"""The order of several inputs that are read in turns."""

from collections.abc import Sequence

import numpy as np

from gpupipe.core.chunk import Chunk
from gpupipe.devices.joining import concatenate

# From this size of element, a copy costs more than the Python that avoids it.
WIDE_BYTES = 1 << 13


def order_of_turns(groups: int, cycle: int, length: int, block: int) -> np.ndarray:
    """The order in which to read `groups` lots of `cycle` inputs of one `length`, given end to end."""
    rows = np.arange(groups * cycle * length).reshape(groups, cycle, length)
    whole = length - length % block
    blocks = rows[:, :, :whole].reshape(groups, cycle, whole // block, block).transpose(0, 2, 1, 3)
    return np.hstack([blocks.reshape(groups, -1), rows[:, :, whole:].reshape(groups, -1)]).ravel()


def in_turns(parts: Sequence[Chunk], rows: int, block: int = 1) -> Chunk:
    """The first `rows` of each part, `block` at a time. The parts have one structure."""
    if len(parts) == 1:
        return parts[0].slice(0, rows)
    # As ids, so that wide rows are copied once, straight to their places.
    wide = parts[0].row_bytes >= WIDE_BYTES
    joined = concatenate([part.take(range(rows)) if wide else part.slice(0, rows) for part in parts])
    return joined if rows == block else joined.take(order_of_turns(1, len(parts), rows, block))
