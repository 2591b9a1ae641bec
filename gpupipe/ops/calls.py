"""Calling a user's function once for each element of a chunk."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from gpupipe.core import nest
from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.devices.loading import load
from gpupipe.devices.registry import get_device
from gpupipe.ops.collector import Collector


class Calls:
    """A `Transform` for one thread. Without `uniform`, the caller checks that results have one structure."""

    def __init__(self, function: Any, operation: str, uniform: bool = True) -> None:
        self.function = function
        self.operation = operation
        self._uniform = uniform
        self._collectors: dict[str, Collector] = {}

    def __call__(self, chunk: Chunk, position: int) -> Sequence[Chunk]:
        name = chunk.device
        if name not in self._collectors:
            self._collectors[name] = Collector(self.operation, name, uniform=self._uniform)
        pull, positions = self.puller(load(chunk), position), range(position, position + chunk.rows)
        if name == HOST:
            return self._collectors[name].collect(pull, positions)
        with get_device(name).active():
            return self._collectors[name].collect(pull, positions)

    def puller(self, chunk: Chunk, position: int) -> Callable[[], Any]:
        return calls(self.function, chunk)


def calls(function: Callable[..., Any], chunk: Chunk, last: Iterable[Any] | None = None) -> Callable[[], Any]:
    """Each call of the result calls `function` on the next element of a loaded chunk, and the next of `last`."""
    elements = chunk.arguments()
    if not nest.is_spread(chunk.structure):
        return (map(function, elements) if last is None else map(function, elements, last)).__next__
    if last is None:
        return itertools.starmap(function, elements).__next__
    return map(function, *zip(*elements, strict=True), last).__next__
