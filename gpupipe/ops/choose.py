"""`choose_from_datasets` and `sample_from_datasets`: each element comes from one of several inputs."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from gpupipe.core import nest, random
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, StagedCursor, State
from gpupipe.core.errors import SpecError
from gpupipe.core.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Node
from gpupipe.core.random import Stream
from gpupipe.core.spec import common_spec
from gpupipe.devices.joining import concatenate
from gpupipe.devices.loading import load_on_host
from gpupipe.ops.reader import Reader

_MOST_ROWS = 1 << 16
_SKIP = -1


class _Choosing(Node):
    sources: tuple[Node, ...]
    stop_on_empty: bool

    def infer_spec(self, *input_specs: Any) -> Any:
        return reduce(lambda a, b: common_spec(self.label, a, b), input_specs[: len(self.sources)])

    def open(self, context: Context, state: State) -> Cursor:
        return _ChooseCursor(self, context, state)

    @abstractmethod
    def choices(self, guide: np.ndarray | None, draws: np.ndarray, live: np.ndarray) -> np.ndarray | None:
        """The input of each step, or `_SKIP`; None if nothing more can be chosen. Raises `SpecError`."""


class ChooseFromDatasets(_Choosing):
    guide: Node

    def choices(self, guide: np.ndarray | None, draws: np.ndarray, live: np.ndarray) -> np.ndarray | None:
        assert guide is not None
        if guide.ndim != 1 or guide.dtype.kind not in "iu" or guide.min() < 0 or guide.max() >= len(live):
            raise SpecError(f"{self.label}: each choice must be one integer below {len(live)}, not {guide[0]!r}")
        return np.where(live[guide], guide.astype(np.int64), _SKIP) if live.any() else None


class SampleFromDatasets(_Choosing):
    stream: Stream
    # The same for every step, or a dataset with a vector for each.
    weights: tuple[float, ...] | Node

    @property
    def cardinality(self) -> int:
        if isinstance(self.weights, Node):
            return UNKNOWN_CARDINALITY
        counts = [source.cardinality for source, weight in zip(self.sources, self.weights, strict=True) if weight]
        if len(counts) == 1:
            return counts[0]
        endless = [count == INFINITE_CARDINALITY for count in counts]
        return INFINITE_CARDINALITY if (all if self.stop_on_empty else any)(endless) else UNKNOWN_CARDINALITY

    def choices(self, guide: np.ndarray | None, draws: np.ndarray, live: np.ndarray) -> np.ndarray | None:
        if guide is None:
            edges = np.cumsum(live * self.weights)
            if not edges[-1]:
                return None
            return np.minimum(np.searchsorted(edges, draws * edges[-1], side="right"), edges.argmax())
        if guide.shape[1:] != live.shape or guide.dtype.kind not in "iuf" or not (guide >= 0).all():
            raise SpecError(f"{self.label}: each element of weights must be {len(live)} numbers, none negative")
        edges = np.cumsum(guide * live, axis=1, dtype=np.float64)
        picked = np.minimum((edges <= draws[:, None] * edges[:, -1:]).sum(axis=1), edges.argmax(axis=1))
        return np.where(edges[:, -1] > 0, picked, _SKIP) if live.any() else None


class _ChooseCursor(StagedCursor):
    def __init__(self, node: _Choosing, context: Context, state: State) -> None:
        super().__init__(context.pure(node), state)
        self._node = node
        states = state.get("inputs", [{}] * len(node.inputs))
        self._readers = [
            Reader(source, context.child("choose", index), at, ahead=True)
            for index, (source, at) in enumerate(zip(node.inputs, states, strict=True))
        ]
        self._guide = self._readers[-1] if len(node.inputs) > len(node.sources) else None
        self._key = random.derive(context.key(node.streams[0]), *node.lane) if node.streams else None
        self._live = np.array(state.get("live", [True] * len(node.sources)))
        self._steps: int = state.get("steps", 0)

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        count, guide = min(max_rows, _MOST_ROWS), None
        if self._guide is not None:
            chunk = self._guide.peek(count)
            if chunk is None or chunk.error:
                return None if chunk is None else self._fail(chunk)
            guide = _as_numbers(chunk)
            count = len(guide)
        steps = np.arange(self._steps, self._steps + count)
        draws = steps if self._key is None else random.uniform(self._key, steps)
        try:
            choices = self._node.choices(guide, draws, self._live)
        except SpecError as error:
            return self.produce(count // 2) if count > 1 else self._fail(Chunk.failure(error))
        return None if choices is None else self._follow(choices)

    def _fail(self, failure: Chunk) -> Sequence[Chunk]:
        self._step(1)
        return (failure,)

    def _step(self, count: int) -> None:
        self._steps += count
        if self._guide is not None:
            self._guide.advance(count)

    def _follow(self, choices: np.ndarray) -> Sequence[Chunk]:
        """Follow the choices for as long as each input has rows ready."""
        count = len(choices)
        ready: list[tuple[Reader, Chunk, np.ndarray]] = []
        for index in np.flatnonzero(np.bincount(choices + 1)[1:]).tolist():
            steps = np.flatnonzero(choices[:count] == index)
            if not len(steps):
                continue
            reader = self._readers[index]
            chunk = reader.peek(len(steps))
            rows = 0 if chunk is None or chunk.error else chunk.rows
            if rows == 0 and steps[0] == 0:
                return self._stumble(index, chunk)
            count = int(steps[rows]) if rows < len(steps) else count
            if chunk is not None and rows:
                ready.append((reader, chunk, steps))
        parts, places = [], []
        for reader, chunk, steps in ready:
            if rows := int(np.searchsorted(steps, count)):
                reader.advance(rows)
                parts.append(chunk.slice(0, rows))
                places.append(steps[:rows])
        self._step(count)
        if len(parts) < 2:
            return parts
        return (concatenate(parts).take(np.argsort(np.concatenate(places), kind="stable")),)

    def _stumble(self, index: int, failure: Chunk | None) -> Sequence[Chunk]:
        """The chosen input has failed or ended."""
        if failure is not None:
            self._readers[index].advance(1)
            return self._fail(failure)
        self._live[slice(None) if self._node.stop_on_empty else index] = False
        self._step(1)
        return ()

    def progress(self) -> State:
        inputs = [reader.state() for reader in self._readers]
        return {"inputs": inputs, "live": self._live.tolist(), "steps": self._steps}

    def close(self) -> None:
        for reader in self._readers:
            reader.close()


def _as_numbers(chunk: Chunk) -> np.ndarray:
    """The chunk's values as one array; only the first if they are not alike."""
    if chunk.structure != nest.LEAF:
        return np.array([nest.outline(chunk.structure)])
    column = load_on_host(chunk).columns[0]
    return column.array if isinstance(column, Dense) else np.array(column.values_by_row()[:1])
