"""`rejection_resample`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpupipe.core import random
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.errors import SpecError
from gpupipe.core.node import UNKNOWN_SPEC, Node
from gpupipe.core.random import Stream
from gpupipe.devices.loading import bound_for
from gpupipe.ops.failures import isolating_failures
from gpupipe.ops.filter import keep
from gpupipe.ops.function import explain_function, is_pure, result_spec
from gpupipe.ops.judging import JudgingCursor

# The estimate of the input's distribution starts from this many elements of each class.
_PRIOR_COUNT = 10
# It is renewed at fixed positions, so that the size of chunks makes no difference.
_ESTIMATE_EVERY = 256


class RejectionResample(Node):
    source: Node
    class_function: Callable[..., Any]
    target: tuple[float, ...]
    initial: tuple[float, ...] | None
    stream: Stream

    def is_pure(self) -> bool:
        return is_pure(self.class_function)

    def infer_spec(self, *input_specs: Any) -> Any:
        classes = result_spec(self.class_function, input_specs[0])
        return UNKNOWN_SPEC if classes is UNKNOWN_SPEC else (classes, input_specs[0])

    def explain(self, *input_specs: Any) -> str:
        return explain_function(self.class_function, input_specs[0])

    def open(self, context: Context, state: State) -> Cursor:
        return _ResampleCursor(self, context, state)


class _ResampleCursor(JudgingCursor[RejectionResample]):
    def __init__(self, node: RejectionResample, context: Context, state: State) -> None:
        super().__init__(node, context, state, node.class_function, "iub", "one integer")
        self._key = random.derive(context.key(node.stream), *node.lane)
        self._target = np.array(node.target)
        self._counts = state.get("counts", np.full(len(node.target), _PRIOR_COUNT))
        self._chances = state.get("chances", self._chances_given(np.array(node.initial or self._counts)))
        self._classified: int = state.get("classified", 0)

    def _chances_given(self, frequencies: np.ndarray) -> np.ndarray:
        ratios = np.divide(self._target, frequencies, out=np.zeros(len(frequencies)), where=frequencies > 0)
        return ratios / ratios.max()

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        position = self.position
        judged = self.next_judged(max_rows)
        if judged is None:
            return None
        produced: list[Chunk] = []
        for part, classes in judged:
            if classes is None:
                produced.append(part)
            else:
                labelled = Chunk.of((Dense(classes), part.nested))
                produced += isolating_failures(self._sample, labelled, position, self.node.label)
            position += part.rows
        return produced

    def _sample(self, chunk: Chunk, position: int) -> list[Chunk]:
        column, elements = chunk.nested
        classes = column.array
        if classes.min() < 0 or classes.max() >= len(self._target):
            raise SpecError(
                f"{self.node.label}: class {classes[0]} is not among the {len(self._target)} of target_dist"
            )
        draws = random.uniform(self._key, np.arange(self._classified, self._classified + chunk.rows))
        labelled = Chunk.of((bound_for(column, self.node.device), elements))
        return keep(labelled, draws < self._chances_of(classes.astype(np.int64)))

    def _chances_of(self, classes: np.ndarray) -> np.ndarray:
        first = -self._classified % _ESTIMATE_EVERY or _ESTIMATE_EVERY
        edges = () if self.node.initial else range(first, len(classes), _ESTIMATE_EVERY)
        chances = []
        for part in np.split(classes, edges):
            chances.append(self._chances[part])
            self._classified += len(part)
            self._counts = self._counts + np.bincount(part, minlength=len(self._counts))
            if not self.node.initial and self._classified % _ESTIMATE_EVERY == 0:
                self._chances = self._chances_given(self._counts)
        return np.concatenate(chances)

    def progress(self) -> State:
        own = {"counts": self._counts, "chances": self._chances, "classified": self._classified}
        return {**super().progress(), **own}
