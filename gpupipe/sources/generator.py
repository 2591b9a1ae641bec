"""`from_generator`."""

import copy
import io
import itertools
import time
from collections.abc import Callable, Sequence
from types import GeneratorType
from typing import Any

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, StagedCursor, State
from gpupipe.core.errors import CheckpointError, with_position
from gpupipe.core.node import Node, data
from gpupipe.core.signals import check_cancelled
from gpupipe.core.text import comparable
from gpupipe.core.values import owned
from gpupipe.ops.collector import Collector
from gpupipe.ops.parallel.tuning import patient_stride
from gpupipe.sources.conforming import Signature
from gpupipe.sources.digest import Digest

_REPLAY_BYTES = 1 << 21


class Generator(Node):
    generator: Callable[..., Any]
    output_signature: Any
    args: tuple[Any, ...] = data()
    finalize: Callable[[], Any] | None = None

    @property
    def label(self) -> str:
        return "from_" + super().label

    def is_pure(self) -> bool:
        return False

    def infer_spec(self, *input_specs: Any) -> Any:
        return self.output_signature

    def signature(self) -> str:
        specs, structure = nest.flatten(self.output_signature)
        return f"{self.op}({', '.join(map('{} {}'.format, nest.labels(structure), specs))})"

    def explain(self, *input_specs: Any) -> str:
        return "per element, on demand"

    def open(self, context: Context, state: State) -> Cursor:
        return _GeneratorCursor(self, state)


class _GeneratorCursor(StagedCursor):
    """The generator starts at the first read, so that it runs on one thread from start to end."""

    _iterator: Any = None
    _elements: Any = None

    def __init__(self, node: Generator, state: State) -> None:
        super().__init__(False, state)
        self._node, self._label = node, node.label
        self._signature = Signature(self._label, node.output_signature)
        self._collector = Collector(self._label, declared=self._signature.structure, iterates=True)
        self._digest: Digest | None = None
        self._stride = patient_stride()
        self._position = 0
        self._ended: bool = state.get("ended", False)
        # Where to resume, until that is done.
        self._saved: State = {key: state[key] for key in ("position", "digest", "own") if key in state}

    def _start(self) -> None:
        try:
            self._iterator = iter(self._node.generator(*(comparable(owned(arg)) for arg in self._node.args)))
        except Exception as error:
            raise with_position(error, self._label, 0)  # noqa: B904 - it is the same error
        # The collector calls `iter` for each chunk, and a class's own `__iter__` may rewind it.
        plain = type(self._iterator) is GeneratorType
        self._elements = self._iterator if plain else map(next, itertools.repeat(self._iterator))
        resumable = hasattr(self._iterator, "state_dict") and hasattr(self._iterator, "load_state_dict")
        self._digest = None if resumable else Digest(self._signature.specs)
        if "own" in self._saved and resumable:
            self._iterator.load_state_dict(copy.deepcopy(self._saved["own"]))
            self._position = self._saved["position"]
        elif "own" in self._saved:
            raise CheckpointError(f"{self._label}: the state is from an iterator with a state_dict; this one has none")
        elif self._saved:
            self._replay(self._saved["position"], self._saved["digest"])
            self._digest = None if resumable else self._digest
        self._saved = {}

    def _replay(self, position: int, expected: str) -> None:
        self._digest, rows = Digest(self._signature.specs), 1
        while self._position < position and not self._ended:
            check_cancelled()
            for chunk in self.produce(min(rows, position - self._position)) or ():
                rows = min(int(_REPLAY_BYTES / (chunk.row_bytes + 64)) + 1, rows * 16)
        if self._position < position or self._digest.text() != expected:
            found = f"only {self._position} elements" if self._position < position else "other elements"
            raise CheckpointError(
                f"{self._label}: replayed to element {position}, the generator gave {found} than when the state "
                "was saved; make it deterministic, or return an iterator with state_dict and load_state_dict"
            )

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        if self._iterator is None and not self._ended:
            self._start()
        if self._ended:
            return None
        first, count, started = self._position, 1, 0.0
        if max_rows > 1:
            check_cancelled()
            count, started = min(max_rows, self._stride.rows), time.perf_counter()
        made, rows, error = self._collector.until_error(self._elements, range(first, first + count))
        if started and rows:
            self._stride.record(rows, time.perf_counter() - started)
        chunks = self._signature.conform(made, first)
        if error is not None:
            # A generator cannot go on after it has raised, so this error must not be dropped with its element.
            vars(error)["ends_input"] = getattr(self._iterator, "gi_frame", True) is None
            chunks.append(Chunk.failure(with_position(error, self._label, first + rows)))
        elif rows < count:
            self.close()
        for chunk in chunks:
            if self._digest is not None:
                self._digest.add(chunk, self._position)
            self._position += chunk.rows
        return chunks

    def progress(self) -> State:
        if self._ended:
            return {"ended": True}
        if self._iterator is None or self._saved:
            return self._saved
        if self._digest is None:
            return {"position": self._position, "own": copy.deepcopy(self._iterator.state_dict())}
        return {"position": self._position, "digest": self._digest.text()}

    def close(self) -> None:
        iterator, self._iterator, self._elements, self._ended = self._iterator, None, None, True
        if iterator is None:
            return
        try:
            # A file may be the user's to close, such as standard input.
            if hasattr(iterator, "close") and not isinstance(iterator, io.IOBase):
                iterator.close()
        finally:
            del iterator
            if self._node.finalize is not None:
                self._node.finalize()
