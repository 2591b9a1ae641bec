"""`from_source`: a range of indices, and a node that fetches them from the user's object."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.node import data
from gpupipe.devices.loading import load
from gpupipe.ops.calls import Calls
from gpupipe.ops.per_element import Job, PerElement
from gpupipe.sources.aliasing import share_memory


class Fetch(PerElement):
    """Its input yields indices. Rows are picked before it, so only those that are delivered are fetched."""

    items: Any = data()
    length: int

    @property
    def label(self) -> str:
        return "from_source" + (f" {self.name!r}" if self.name else "")

    def can_run_later(self) -> bool:
        return True

    def job(self, context: Context) -> Job:
        if len(self.items) != self.length:
            raise ValueError(
                f"{self.label}: the source had {self.length} elements when the dataset was built and has "
                f"{len(self.items)} now; call from_source again"
            )
        return functools.partial(_Fetches, self.items, self.label)


class _Fetches(Calls):
    def __init__(self, items: Any, operation: str, uniform: bool) -> None:
        super().__init__(items, operation, uniform)
        self._fetch_many = items.__getitems__ if _fetches_many(type(items)) else None

    def __call__(self, chunk: Chunk, position: int) -> Sequence[Chunk]:
        chunk = load(chunk)
        results, row = super().__call__(chunk, position), 0
        for result in results:
            if result.error:
                result.error.add_note(f"gpupipe: that element is index {_indices(chunk)[row]} of the source")
            row += result.rows
        return results

    def puller(self, chunk: Chunk, position: int) -> Callable[[], Any]:
        indices = _indices(chunk)
        if self._fetch_many is not None and len(indices) > 1:
            # If it raises, fetching one at a time shows which element is bad, and saves the others.
            with suppress(Exception):
                fetched = self._fetch_many(list(indices))
                if isinstance(fetched, list) and len(fetched) == len(indices) and not share_memory(fetched):
                    return iter(fetched).__next__
                # It collates its result, or may refill one array, whose values must be copied after each fetch.
                self._fetch_many = None
        return map(self.function.__getitem__, indices).__next__


def _indices(chunk: Any) -> list[int]:
    return chunk.columns[0].array.tolist()


def _fetches_many(kind: type) -> bool:
    """A subclass that overrides only `__getitem__` would be bypassed by the `__getitems__` that it inherits."""
    owner = next((base for base in kind.__mro__ if {"__getitem__", "__getitems__"} & vars(base).keys()), object)
    return callable(vars(owner).get("__getitems__"))
