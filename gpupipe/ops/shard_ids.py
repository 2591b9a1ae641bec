"""The `shard_func` of `save` and `snapshot`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpupipe.core.chunk import Chunk
from gpupipe.ops.function import ElementFunction


class ShardIds:
    def __init__(self, function: Callable[..., Any] | None) -> None:
        self._function = None if function is None else ElementFunction(function, "shard_func")

    def __call__(self, chunk: Chunk, position: int) -> np.ndarray | None:
        """Each element's shard id, or None if there is no function. The function's errors are raised."""
        if self._function is None:
            return None
        ids = []
        for run in self._function.scalars(chunk, position, "iub", "an integer"):
            if isinstance(run, Chunk):
                raise run.error  # type: ignore[misc]
            ids.append(run.astype(np.int64))
        return np.concatenate(ids)
