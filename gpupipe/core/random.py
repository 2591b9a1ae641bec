"""Counter-based randomness: every draw is a hash of a key and a position.

Stored iterator states depend on these exact numbers.
"""

import os
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import xxhash

from gpupipe.core.arguments import integer
from gpupipe.core.forking import shared_lock

GOLDEN = 0x9E3779B97F4A7C15
MASK64 = (1 << 64) - 1


def _scramble(value: int) -> int:
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 & MASK64
    value = (value ^ value >> 27) * 0x94D049BB133111EB & MASK64
    return value ^ value >> 31


def derive(key: int, *steps: int | str) -> int:
    """A 64-bit key that depends on `key` and on each step, in order."""
    for step in steps:
        number = xxhash.xxh3_64_intdigest(step.encode()) if isinstance(step, str) else step
        key = _scramble(_scramble(key + GOLDEN & MASK64) ^ number & MASK64)
    return key


def bits(key: int, positions: np.ndarray) -> np.ndarray:
    """One uint64 for each position: that output of SplitMix64 started at `key`."""
    value = positions.astype(np.uint64)
    value *= GOLDEN
    value += key + GOLDEN & MASK64
    value ^= value >> 30
    value *= 0xBF58476D1CE4E5B9
    value ^= value >> 27
    value *= 0x94D049BB133111EB
    value ^= value >> 31
    return value


def uniform(key: int, positions: np.ndarray) -> np.ndarray:
    """One float64 in [0, 1) for each position."""
    return (bits(key, positions) >> 11).view(np.int64) * 2.0**-53


def below(key: int, positions: np.ndarray, limit: Any) -> np.ndarray:
    """One int64 in [0, limit) for each position."""
    return (uniform(key, positions) * limit).astype(np.int64)


def _entropy() -> int:
    return int.from_bytes(os.urandom(8))


@dataclass(eq=False)
class Stream:
    """The randomness of one operation, and the count of passes that have drawn from it."""

    kind: str
    seed: int | None = None
    # "order" decides which element comes where; "scope" only keys the datasets that a function builds.
    role: Literal["order", "values", "scope"] = "values"
    each_pass: bool = True
    entropy: int = field(default_factory=_entropy, repr=False)
    # The next pass of each reader: the shards that follow, or () for none. Replaced, never changed, as copies share it.
    next_pass: dict[tuple[Any, ...], int] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        if self.seed is not None:
            self.seed = integer(self.kind, "seed", self.seed)


PASS_LOCK = shared_lock()


@dataclass(frozen=True)
class Draw:
    """What one pass takes from a stream."""

    seed: int
    operation: int
    pass_index: int
