"""`flat_map` and `interleave`: a dataset for each element, read in turns."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, StagedCursor, State
from gpupipe.core.errors import CheckpointError, with_position
from gpupipe.core.node import UNKNOWN_SPEC, Node, tuning, walk
from gpupipe.core.random import Stream
from gpupipe.core.values import NestedDataset
from gpupipe.devices.joining import concatenate
from gpupipe.devices.loading import load
from gpupipe.ops import expansion
from gpupipe.ops.calls import calls
from gpupipe.ops.prefetch import Prefetch
from gpupipe.ops.reader import Reader
from gpupipe.sources.table import Table, copies_tables
from gpupipe.tracing.purity import captured_datasets, impurity

# What `cycle_length=None` means. tf.data uses the core count, which makes the order depend on the machine.
DEFAULT_CYCLE_LENGTH = 16


class Interleave(Node):
    source: Node
    function: Callable[..., Any]
    scope: Stream
    cycle_length: int = 1
    block_length: int = 1
    num_parallel_calls: int | None = tuning(default=None)

    @property
    def captured(self) -> Sequence[Node]:
        return [dataset.node for dataset in captured_datasets(self.function)]

    def is_pure(self) -> bool:
        if impurity(self.function, builds_datasets=True):
            return False
        # Datasets that arrive as elements are run here too.
        reachable = (*self.captured, *(nested for node in walk(self.source) for nested in node.held_datasets))
        return all(node.is_pure() for root in reachable for node in walk(root))

    def infer_spec(self, *input_specs: Any) -> Any:
        if impurity(self.function, builds_datasets=True):
            return UNKNOWN_SPEC
        return expansion.sketched_spec(self.function, input_specs[0])

    def explain(self, *input_specs: Any) -> str:
        if reason := impurity(self.function, builds_datasets=True):
            return f"a dataset for each element, on demand: {reason}"
        if input_specs[0] is not UNKNOWN_SPEC and self.infer_spec(*input_specs) is not UNKNOWN_SPEC:
            return "lifted to whole chunks"
        return "a dataset for each element"

    def open(self, context: Context, state: State) -> Cursor:
        return _InterleaveCursor(self, context, state)


class FlatMap(Interleave):
    pass


class _Run:
    """The dataset of one element. It is built again from the element on restore."""

    def __init__(self, element: Chunk, position: int, cursor: StagedCursor) -> None:
        self.element, self.position, self.cursor = element, position, cursor

    def state(self) -> State:
        return {"element": self.element, "position": self.position, "input": self.cursor.state()}


class _InterleaveCursor(StagedCursor):
    def __init__(self, node: Interleave, context: Context, state: State) -> None:
        super().__init__(context.pure(node), state)
        self._node, self._context = node, context
        self._input = Reader(node.source, context, state.get("input", {}), ahead=True)
        self._position: int = state.get("position", 0)
        self._turn: int = state.get("turn", 0)
        self._used: int = state.get("used", 0)
        self._input_ended = False
        self._liftable = not impurity(node.function, builds_datasets=True)
        self._may_refill = not self._liftable
        self._slots = [run and self._resume(run) for run in state.get("slots", [None] * node.cycle_length)]
        # Opened early, so that they work in parallel. A failure waits here for its turn too.
        self._next: deque[_Run | Chunk] = deque(
            run if isinstance(run, Chunk) else self._resume(run) for run in state.get("next", ())
        )
        self._sketches: dict[Any, Node | None] = {}
        self._rows_each = 0
        self._lift_from = 0

    def _resume(self, state: State) -> _Run:
        run = self._build(state["element"], state["position"], state["input"])
        if isinstance(run, Chunk):
            raise CheckpointError(f"{self._node.label}: an open dataset could not be built again") from run.error
        return run

    def _build(self, element: Chunk, position: int, state: State) -> _Run | Chunk:
        node = self._node
        token = copies_tables.set(self._may_refill)
        try:
            dataset = calls(node.function, load(element.take(range(1))))()
            if not isinstance(dataset, NestedDataset):
                raise TypeError(f"{node.label}: the function must return a Dataset, not {type(dataset).__name__}")
        except Exception as error:
            return Chunk.failure(with_position(error, node.label, position))
        finally:
            copies_tables.reset(token)
        stride, offset = node.lane
        context = self._context.nested(node.scope, position * stride + offset, dataset.node)
        planned = context.plan(dataset.node)
        if node.num_parallel_calls in (None, 1) or isinstance(planned, Table):
            return _Run(element, position, Reader(planned, context, state, ahead=node.cycle_length > 1))
        # A prefetch's state has the form of a reader's, so either resumes the other.
        cursor: Any = context.open(Prefetch(planned, 2 * node.block_length), state)
        cursor.start()
        return _Run(element, position, cursor)

    def _open_next(self) -> bool:
        element = None if self._input_ended else self._input.read(1)
        if element is None:
            self._input_ended = True
            return False
        self._next.append(element if element.error else self._build(element, self._position, {}))
        self._position += 1
        return True

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        idle = not any(self._slots) and not self._next
        if idle and self._liftable and self._position >= self._lift_from and (lifted := self._lifted(max_rows)):
            return lifted if lifted[0].rows else ()
        if self._node.num_parallel_calls not in (None, 1):
            while len(self._next) < self._slots.count(None) and self._open_next():
                pass
        run = self._slots[self._turn]
        if run is None:
            if self._next or self._open_next():
                opened = self._next.popleft()
                if isinstance(opened, Chunk):
                    return (opened,)
                run = self._slots[self._turn] = opened
            elif not any(self._slots):
                return None
            else:
                self._next_turn()
                return ()
        return self._rounds(max_rows) or self._step(run, max_rows)

    def _next_turn(self) -> None:
        self._turn, self._used = (self._turn + 1) % len(self._slots), 0

    def _step(self, run: _Run, max_rows: int) -> Sequence[Chunk]:
        left = self._node.block_length - self._used
        chunk = run.cursor.read(max_rows if len(self._slots) == 1 else min(max_rows, left))
        if chunk is None:
            run.cursor.close()
            self._slots[self._turn] = None
            self._next_turn()
            return ()
        # As in tf.data, an error does not use up the turn.
        self._used += 0 if chunk.error else chunk.rows
        if self._used >= self._node.block_length:
            self._next_turn()
        return (chunk,)

    def _rounds(self, max_rows: int) -> Sequence[Chunk]:
        """As many whole rounds of the cycle as every open dataset has ready, in one chunk."""
        block = self._node.block_length
        if self._used or len(self._slots) == 1 or (None in self._slots and (self._next or not self._input_ended)):
            return ()
        cursors = [run.cursor for run in (*self._slots[self._turn :], *self._slots[: self._turn]) if run]
        # Impure datasets that run on this thread could tell that they were not read in turns.
        if any(isinstance(cursor, Reader) and not cursor.pure for cursor in cursors):
            return ()
        rows = -(-max_rows // (len(cursors) * block)) * block if self.pure else max_rows // len(cursors)
        parts = []
        for cursor in cursors:
            rows -= rows % block
            part = cursor.peek(rows) if rows else None
            if part is None or part.error or part.rows < block:
                return ()
            parts.append(part)
            rows = part.rows
        rows -= rows % block
        for cursor in cursors:
            cursor.advance(rows)
        joined = concatenate([part.slice(0, rows) for part in parts])
        return (joined if rows == block else joined.take(_in_turns(1, len(parts), rows, block)),)

    def _lifted(self, max_rows: int) -> list[Chunk]:
        """The datasets of a whole chunk of elements, if the function can be lifted; one chunk, perhaps empty."""
        cycle, block = self._node.cycle_length, self._node.block_length
        rounds = -(-max_rows // (self._rows_each * cycle)) if self._rows_each and self._input.pure else 1
        chunk = self._input.peek(rounds * cycle if self._input.pure else 1)
        if chunk is None or chunk.error or chunk.rows < cycle:
            return []
        key = chunk.structure, expansion.are_windows(chunk)
        if key not in self._sketches:
            self._sketches[key] = expansion.sketch(self._node.function, *key)
        if (root := self._sketches[key]) is None:
            self._liftable = False
            return []
        count = chunk.rows - chunk.rows % cycle
        while (expanded := expansion.expand(root, chunk.slice(0, count))) is None or (
            cycle > 1 and (expanded[1] != expanded[1][0]).any()
        ):
            if count == cycle:
                self._lift_from = self._position + min(chunk.rows, 64)
                return []
            count = max(count // 2 // cycle, 1) * cycle
        flat, lengths = expanded
        self._input.advance(count)
        self._position += count
        self._rows_each = flat.rows // count or 1
        if cycle > 1 and flat.rows:
            flat = flat.take(_in_turns(count // cycle, cycle, int(lengths[0]), block))
        return [flat]

    def progress(self) -> State:
        return {
            "input": self._input.state(),
            "position": self._position,
            "turn": self._turn,
            "used": self._used,
            "slots": [run and run.state() for run in self._slots],
            "next": [run if isinstance(run, Chunk) else run.state() for run in self._next],
        }

    def close(self) -> None:
        for run in (*self._slots, *self._next):
            if isinstance(run, _Run):
                run.cursor.close()
        self._input.close()


def _in_turns(groups: int, cycle: int, length: int, block: int) -> np.ndarray:
    """The order in which to read `groups` lots of `cycle` datasets of one `length`, given end to end."""
    rows = np.arange(groups * cycle * length).reshape(groups, cycle, length)
    whole = length - length % block
    blocks = rows[:, :, :whole].reshape(groups, cycle, whole // block, block).transpose(0, 2, 1, 3)
    return np.hstack([blocks.reshape(groups, -1), rows[:, :, whole:].reshape(groups, -1)]).ravel()
