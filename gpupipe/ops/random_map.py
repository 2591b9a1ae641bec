"""`random_map`: a map whose function gets a random generator of each element's own."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import PCG64, Generator, SeedSequence
from numpy.random.bit_generator import ISpawnableSeedSequence

from gpupipe.core import random
from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.forking import cached_property
from gpupipe.core.random import Stream
from gpupipe.ops.calls import Calls, calls
from gpupipe.ops.per_element import Job, PerElement

# PCG64 is seeded with this many uint64.
_WORDS = 4
_SEEDS_AHEAD = 64


class RandomMap(PerElement):
    function: Callable[..., Any]
    stream: Stream

    def job(self, context: Context) -> Job:
        first, second = context.positions(self, 0, 2).tolist()
        key = context.key(self.stream)
        return functools.partial(_RandomCalls, key, first, second - first, self.function, self.label)


class _RandomCalls(Calls):
    """Element `i` has the global position `first + i * stride`."""

    def __init__(self, key: int, first: int, stride: int, function: Any, operation: str, uniform: bool) -> None:
        super().__init__(function, operation, uniform)
        self._key, self._first, self._stride = key, first, stride
        # Seeds for the positions from `_seeded_from` on, because NumPy's calls cost more than many seeds.
        self._seeds, self._seeded_from = np.empty((0, _WORDS), np.uint64), 0

    def _words(self, position: int, count: int) -> np.ndarray:
        if not 0 <= position - self._seeded_from <= len(self._seeds) - count:
            start, step = self._first + position * self._stride, self._stride
            counters = np.arange(start * _WORDS, (start + max(count, _SEEDS_AHEAD) * step) * _WORDS, step * _WORDS)
            self._seeds, self._seeded_from = random.bits(self._key, counters[:, None] + np.arange(_WORDS)), position
        return self._seeds[position - self._seeded_from :][:count]

    def puller(self, chunk: Chunk, position: int) -> Callable[[], Any]:
        words = self._words(position, chunk.rows)
        bit_generator: Any = PCG64
        return calls(self.function, chunk, map(Generator, map(bit_generator, map(_Seed, words))))


class _Seed(ISpawnableSeedSequence):
    """Words that are well mixed already. NumPy's own `SeedSequence` would take most of an element's time."""

    def __init__(self, words: np.ndarray) -> None:
        self._words = words

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        if n_words == _WORDS and dtype is np.uint64:
            return self._words
        return self._sequence.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        return self._sequence.spawn(n_children)

    @cached_property
    def _sequence(self) -> SeedSequence:
        return SeedSequence(self._words.tolist())
