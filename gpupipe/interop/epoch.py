"""One epoch of a loader."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from operator import length_hint
from typing import Any

from gpupipe.core.chunk import Chunk
from gpupipe.core.errors import SpecError
from gpupipe.core.node import INFINITE_CARDINALITY, Node
from gpupipe.core.random import Draw, Stream
from gpupipe.interop.converter import Converter
from gpupipe.interop.lightning import Lookahead
from gpupipe.iteration.elastic import ElasticReader
from gpupipe.iteration.iterator import DatasetIterator
from gpupipe.iteration.saved import Saved


class Epoch(DatasetIterator):
    """With `pinned`, the number of the epoch is also the pass of every random operation."""

    def __init__(self, node: Node, converter: Converter, number: int, pinned: bool) -> None:
        super().__init__(node)
        self.number = number
        # Calls of `next` on this object, and before the state that it was restored from.
        self.calls = 0
        self.earlier_calls = 0
        self.lookahead: Lookahead | None = None
        self._converter, self._pinned = converter, pinned
        self._ranked, self._forgives_peek = self._forgives_peek, True
        self._length = node.cardinality
        self._before_last: Saved | None = None

    def step(self) -> Any:
        if self.lookahead is not None:
            self._before_last = self._saved()
        self.calls += 1
        for element in self._elements:
            return element
        return self._next_chunk()

    def _draws(self) -> dict[Stream, Draw]:
        draws = super()._draws()
        if self._pinned:
            return {stream: replace(draw, pass_index=self.number) for stream, draw in draws.items()}
        return draws

    def _unpack(self, chunk: Chunk) -> Sequence[Any] | Exception:
        while True:
            try:
                return self._converter.elements(chunk)
            except SpecError as error:
                if chunk.rows == 1:
                    return error
                chunk = chunk.slice(0, chunk.rows // 2)

    def _hand_over(self) -> Callable[[Any], Any]:
        return partial(self._converter.hand_over, self._scope)

    @property
    def _behind(self) -> bool:
        return self.lookahead is not None and self.lookahead.holds_batch

    @property
    def steps(self) -> int:
        return self.earlier_calls + self.calls - self._behind

    def is_over(self) -> bool:
        """Whether the last batch has been given. Without a known length, that takes a look at the next one."""
        if self._finished:
            return True
        if self._length == INFINITE_CARDINALITY or self.steps < self._length or self._behind:
            return False
        if self._reader is None or self._failure is not None or length_hint(self._elements):
            return False
        if self._ranked and self._unclaimed and self._length == 1:
            return False  # the only batch, and as yet only a peek
        if self._peek(self._reader, 1) is not None:
            return False
        self._claim()
        return True

    def is_peek(self) -> bool:
        # A peek at a generator must not make it run on.
        return self.calls < 2 and not ((self._length >= 0 or not self._unclaimed) and self.is_over())

    def others_go_on(self) -> bool:
        """Whether, at this step, other ranks that the state would fit have a batch to come."""
        return isinstance(self._reader, ElasticReader) and self._reader.others_go_on

    def state_dict(self) -> dict[str, Any]:
        return self._written(self._before_last if self._behind and self._before_last else self._saved())
