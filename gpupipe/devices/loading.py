"""Turning row ids into values."""

from collections.abc import Sequence

from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Rows
from gpupipe.devices.registry import CPU, get_device


def load_columns(columns: Sequence[Column]) -> Sequence[Column]:
    """Gather whatever is still ids. The columns for one device go together, so that they share one copy."""
    pending: dict[str, dict[int, Rows]] = {}
    for index, column in enumerate(columns):
        if type(column) is Rows:
            pending.setdefault(column.device, {})[index] = column
    if not pending:
        return columns
    loaded = list(columns)
    for device, group in pending.items():
        for index, column in zip(group, get_device(device).gather(list(group.values())), strict=True):
            loaded[index] = column
    return loaded


def load_column(column: Column) -> Column:
    return load_columns([column])[0]


def load(chunk: Chunk) -> Chunk:
    columns = load_columns(chunk.columns)
    return chunk if columns is chunk.columns else chunk.with_columns(columns)


def load_on_host(chunk: Chunk) -> Chunk:
    """Waits for the GPU if the values are there."""
    return load(chunk.with_columns([CPU.admit(column, "", None) for column in chunk.columns]))


def load_in_place(column: Column) -> Column:
    """Gather a column where its values are now, leaving any move to a device for later."""
    return load_column(column.on(column.base.device)) if isinstance(column, Rows) else column


def bound_for(column: Column, device: str) -> Column:
    """Undoes `load_in_place`'s change of device."""
    return column if column.device == device else column.take(range(len(column))).on(device)
