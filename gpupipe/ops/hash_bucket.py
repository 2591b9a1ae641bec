"""`gp.hash_bucket`. Trained models depend on these exact numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupipe.core import nest, random
from gpupipe.core.arguments import integer
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense, Jagged, Objects
from gpupipe.core.errors import SpecError
from gpupipe.core.jit import helper, kernel
from gpupipe.core.node import UNKNOWN_SPEC
from gpupipe.core.ragged import Ragged
from gpupipe.core.spec import TensorSpec
from gpupipe.devices.cpu.byte_access import byte_at
from gpupipe.devices.cpu.crew import on_all_cores, shared
from gpupipe.devices.loading import bound_for, load_on_host
from gpupipe.ops.text_function import TextFunction, Texts

_FNV_START = 0xCBF29CE484222325 - (1 << 64)
_FNV_PRIME = 0x100000001B3
# Hashing a byte costs about as much as copying this many.
_BYTE_WORK = 4


@helper
def _step(value: Any, data: Any, at: int) -> Any:
    return (value ^ np.uint64(byte_at(data, at))) * np.uint64(_FNV_PRIME)


@kernel(_nrt=False)
def _fnv1a_rows(arguments: Any, first: int, last: int) -> bool:
    """Each byte waits for the multiplication before it, so four texts go side by side for as long as all last."""
    data, starts, lengths, out = arguments
    for row in range(first, last, 4):
        a = b = c = d = np.uint64(_FNV_START)
        common = min(lengths[row], lengths[row + 1], lengths[row + 2], lengths[row + 3]) if row + 4 <= last else 0
        for at in range(common):
            a, b = _step(a, data, starts[row] + at), _step(b, data, starts[row + 1] + at)
            c, d = _step(c, data, starts[row + 2] + at), _step(d, data, starts[row + 3] + at)
        for lane in range(min(4, last - row)):
            value, start = (a, b, c, d)[lane], starts[row + lane]
            for at in range(start + common, start + lengths[row + lane]):
                value = _step(value, data, at)
            out[row + lane] = value
    return True


_fnv1a_shared = shared(_fnv1a_rows)


@on_all_cores
def _fnv1a(board: np.ndarray, pieces: int, count: int, arguments: Any) -> bool:
    return _fnv1a_shared(board, min(pieces, count // 4), count, arguments)


@dataclass(frozen=True)
class HashBucket(TextFunction):
    num_buckets: int

    def result_spec(self, element_spec: Any) -> Any:
        known = isinstance(element_spec, TensorSpec) and element_spec.dtype.kind in "Sbiu"
        return type(element_spec)(element_spec.shape, np.int64) if known else UNKNOWN_SPEC

    def on_texts(self, texts: Texts, rows: int) -> Sequence[Chunk]:
        return [Chunk.of(Dense(self._of_texts(texts).reshape(rows, *texts.group)))]

    def on_other(self, chunk: Chunk) -> Sequence[Chunk]:
        try:
            if chunk.structure != nest.LEAF:
                raise SpecError("hash_bucket takes one component; use map(gp.hash_bucket(n), on=key)")
            (column,) = load_on_host(chunk).columns
            if isinstance(column, Dense):
                column = Dense(self._of_value(column.array))
            elif isinstance(column, Jagged):
                column = column.trimmed()
                column = Jagged(self._of_value(column.values), column.offsets)
            else:
                column = Objects(list(map(self._of_value, column.values_by_row())))
        except SpecError as error:
            return [Chunk.failure(SpecError(*error.args)) for _ in range(chunk.rows)]
        return [Chunk.of(bound_for(column, chunk.columns[0].device))]

    def _of_value(self, value: Any) -> Any:
        if isinstance(value, Ragged):
            return Ragged.unchecked(self._of_value(value.values), value.offsets)
        kind = value.dtype.kind if hasattr(value, "dtype") else "?"
        if kind not in "Obiu":
            raise SpecError(f"hash_bucket takes text or integers, not {getattr(value, 'dtype', type(value).__name__)}")
        buckets = self._of_texts(Texts.joined(value)) if kind == "O" else self._of_integers(value.ravel())
        return buckets.reshape(value.shape)[()]

    def _of_texts(self, texts: Texts) -> np.ndarray:
        hashes = np.empty(len(texts.starts), np.uint64)
        in_bounds = _fnv1a(len(hashes), _BYTE_WORK * texts.lengths.sum(), (*texts[:3], hashes))
        assert in_bounds  # checked under NUMBA_BOUNDSCHECK
        return self._of_integers(hashes)

    def _of_integers(self, values: np.ndarray) -> np.ndarray:
        return (random.bits(0, values) % np.uint64(self.num_buckets)).view(np.int64)


def hash_bucket(num_buckets: int) -> HashBucket:
    """A map function from text or integers to int64 in [0, num_buckets), the same in every process."""
    count = integer("hash_bucket", "num_buckets", num_buckets, minimum=1)
    if count > 1 << 63:
        raise ValueError(f"hash_bucket: num_buckets must be at most 2**63, not {count}")
    return HashBucket(count)
