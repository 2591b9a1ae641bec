"""Whether a saved state fits the one that it would replace."""

from collections.abc import Mapping
from typing import Any

from gpupipe.checkpoint.arrays import check_array
from gpupipe.checkpoint.objects import Stateful
from gpupipe.core.errors import CheckpointError
from gpupipe.storage.checkpoints.tree import join_key
from gpupipe.storage.libraries import is_instance, library_of


def check_state(value: Any, own: Stateful, saved: Any, key: str) -> None:
    """Raises `CheckpointError` unless the arrays that both states have agree in shape and dtype."""
    if getattr(value, "state_may_resize", False):
        return
    try:
        current = own.get()
    except CheckpointError:  # a closed iterator has none
        return
    if is_instance(value, "torch.nn", "Module"):
        theirs = saved.keys() if isinstance(saved, Mapping) else set()
        if odd := sorted(current.keys() ^ theirs):
            side = "program" if odd[0] in current else "checkpoint"
            raise CheckpointError(f"only the {side} has {odd[0]!r} in {key or 'root'!r}, so the models differ")
    _compare(current, saved, key)


def _compare(current: Any, saved: Any, key: str) -> None:
    if library_of(current) and library_of(saved):
        lazy = is_instance(current, "torch.nn.parameter", "UninitializedTensorMixin")
        # An empty array is a buffer that has yet to be filled.
        if not lazy and 0 not in current.shape:
            check_array(current, saved.shape, saved.dtype, key)
    elif isinstance(current, Mapping) and isinstance(saved, Mapping):
        for name, part in current.items():
            if name in saved:
                _compare(part, saved[name], join_key(key, name))
    elif isinstance(current, list | tuple) and isinstance(saved, list | tuple):
        for index, pair in enumerate(zip(current, saved, strict=False)):
            _compare(*pair, join_key(key, index))
