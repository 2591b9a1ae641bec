"""Puts a recorder around the cursors of one run, and around its gathers and compiles.

Most stages pass on row ids, and the values are gathered inside whichever stage first needs them. So each gather
is timed apart, and named after the stage that the rows came from.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from numba.core import event

from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Rows
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.node import Node, walk
from gpupipe.devices.registry import get_device
from gpupipe.graph.names import UniqueNames
from gpupipe.profiling.recorder import Kind, Recorder, Stage


class Observer:
    def __init__(self, root: Node, recorder: Recorder) -> None:
        self.recorder = recorder
        order, names = walk(root, captured=False), UniqueNames()
        self.operations = {node: Stage(names.take(node.label), "operation", node.device) for node in order}
        self.compiling = Stage("compile kernels", "setup")
        self._consumers: dict[Node, list[Stage]] = defaultdict(list)
        for node in order:
            for before in node.inputs:
                self._consumers[before].append(self.operations[node])
        self._makers: WeakKeyDictionary[Column, Stage] = WeakKeyDictionary()
        self._gathers: dict[tuple[Kind, str, tuple[Stage, ...]], Stage] = {}
        # Which of the sources' columns each node passed on as ids, and which were seen to be gathered.
        self._passed_on: dict[Node, set[Column]] = {node: set() for node in order}
        self._gathered: set[Column] = set()
        self._tables = {table for node in order for table in node.tables}

    def observe(self, node: Node, cursor: Cursor) -> Cursor:
        # A dataset that a function builds during the pass counts towards the operation that runs it.
        return _TimedCursor(self, node, cursor) if node in self.operations else cursor

    def read(self, node: Node, cursor: Cursor, max_rows: int) -> Chunk | None:
        stage, feeders = self.operations[node], self.recorder.feeders
        with self.recorder.span(stage) as span:
            if span.parent is None:
                for consumer in self._consumers[node]:
                    if span.lane not in feeders.get(consumer, ()):
                        feeders[consumer] = (*feeders.get(consumer, ()), span.lane)
            chunk = cursor.read(max_rows)
            if chunk is not None:
                span.rows = chunk.rows
                for column in chunk.columns:
                    if isinstance(column, Rows):
                        self._makers.setdefault(column.base.origin, stage)
                        if column.base.origin in self._tables:
                            self._passed_on[node].add(column.base.origin)
        return chunk

    def _gather(self, device: str, gather: Callable[..., list[Column]], columns: Sequence[Rows]) -> list[Column]:
        bases = [column.base.origin for column in columns]
        makers = tuple(dict.fromkeys(filter(None, map(self._makers.get, bases))))
        lane = self.recorder.lane
        # Another pipeline's gather, a stage's gather from its own scratch memory, or part of a gather.
        if lane is None or not makers or (lane.current and lane.current.stage.kind in ("gather", "copy")):
            return gather(columns)
        self._gathered.update(self._tables.intersection(bases))
        kind: Kind = "gather" if all(column.base.device == device for column in columns) else "copy"
        action = "gather" if kind == "gather" else f"copy to {device}"
        name = f"{action} from {', '.join(maker.name for maker in makers)}"
        with self.recorder.span(self._gathers.setdefault((kind, device, makers), Stage(name, kind, device))) as span:
            span.rows = len(columns[0].ids)
            return gather(columns)

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Shadows each device's `gather` for the length of the run, so that the engine needs no hook."""
        with ExitStack() as undo:
            for name in {HOST, *(node.device for node in self.operations)}:
                device = get_device(name)
                vars(device)["gather"] = functools.partial(self._gather, name, device.gather)
                undo.callback(vars(device).pop, "gather", None)
            undo.enter_context(event.install_listener("numba:compiler_lock", _CompileListener(self)))
            yield

    def stages(self) -> list[Stage]:
        """In the pipeline's order, each gather after the stage whose rows it reads."""
        ordered = []
        for node, stage in self.operations.items():
            received = set().union(*(self._passed_on[before] for before in node.inputs))
            if received - self._passed_on[node] - self._gathered:
                stage.note = "includes gathering its input"
            ordered += [stage, *(gather for key, gather in self._gathers.items() if key[2][-1] is stage)]
        return ordered


class _TimedCursor(Cursor):
    def __init__(self, observer: Observer, node: Node, cursor: Cursor) -> None:
        self._observer, self._node, self._cursor = observer, node, cursor
        self.interruptible = cursor.interruptible

    def read(self, max_rows: int) -> Chunk | None:
        return self._observer.read(self._node, self._cursor, max_rows)

    def state(self) -> State:
        return self._cursor.state()

    def close(self) -> None:
        self._cursor.close()


class _CompileListener(event.Listener):
    """Numba holds this lock while it compiles a kernel or loads one from its cache."""

    def __init__(self, observer: Observer) -> None:
        self._recorder, self._stage = observer.recorder, observer.compiling
        # The lock is re-entrant: for each thread, how often it holds it, and the span of the outermost hold.
        self._held: dict[Any, tuple[int, ExitStack]] = {}

    def on_start(self, _: Any) -> None:
        if (lane := self._recorder.lane) is not None:
            depth, span = self._held.get(lane, (0, ExitStack()))
            if not depth:
                span.enter_context(self._recorder.span(self._stage))
            self._held[lane] = (depth + 1, span)

    def on_end(self, _: Any) -> None:
        if (lane := self._recorder.lane) in self._held:
            depth, span = self._held.pop(lane)
            if depth == 1:
                span.close()
            else:
                self._held[lane] = (depth - 1, span)
