"""`flat_map` and `interleave`: a dataset for each element, read in turns."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, StagedCursor, State
from gpupipe.core.errors import CheckpointError
from gpupipe.core.node import UNKNOWN_SPEC, Node, tuning, walk
from gpupipe.core.random import Stream
from gpupipe.ops import expansion
from gpupipe.ops.inner import Opener, Run
from gpupipe.ops.reader import Reader
from gpupipe.ops.turns import in_turns, order_of_turns
from gpupipe.tracing.purity import captured_datasets, impurity

# What `cycle_length=None` means. tf.data uses the core count, which makes the order depend on the machine.
DEFAULT_CYCLE_LENGTH = 16
# A pure pass takes up to this many steps at once, because it notes the state of every open dataset before each lot.
_MOST_STEPS = 64
_SMALL_CHUNK_BYTES = 1 << 16


class Interleave(Node):
    source: Node
    function: Callable[..., Any]
    scope: Stream
    cycle_length: int = 1
    block_length: int = 1
    num_parallel_calls: int | None = tuning(default=None)

    @property
    def is_parallel(self) -> bool:
        return self.num_parallel_calls not in (None, 1)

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


class _InterleaveCursor(StagedCursor):
    def __init__(self, node: Interleave, context: Context, state: State) -> None:
        super().__init__(context.pure(node), state)
        self._node = node
        self._input = Reader(node.source, context, state.get("input", {}))
        # Only whole cycles can be lifted.
        self._input.together = node.cycle_length
        self._position: int = state.get("position", 0)
        self._turn: int = state.get("turn", 0)
        self._used: int = state.get("used", 0)
        self._input_ended = False
        self._liftable = not impurity(node.function, builds_datasets=True)
        self._opener = Opener(node, context, self._liftable)
        self._sketches: dict[Any, Node | None] = {}
        self._rows_each = 0
        self._lift_from = 0
        # What ended the pass after the staged elements, and the state just before it.
        self._failure: tuple[Exception, State] | None = None
        self._slots: list[Run | None] = [None] * node.cycle_length
        # Opened early, so that they work in parallel. A failure waits here for its turn too.
        self._next: deque[Run | Chunk] = deque()
        try:
            for slot, run in enumerate(state.get("slots", ())):
                self._slots[slot] = run and self._resume(run)
            self._next.extend(run if isinstance(run, Chunk) else self._resume(run) for run in state.get("next", ()))
        except BaseException:
            self.close()
            raise

    def _resume(self, state: State) -> Run:
        run = self._opener.open(state["element"], state["position"], state["input"])
        if isinstance(run, Chunk):
            raise CheckpointError(f"{self._node.label}: an open dataset could not be built again") from run.error
        return run

    def _peek_input(self, rows: int) -> Chunk | None:
        cycle = self._node.cycle_length
        return self._input.peek_beyond(-(-self._input.ample(rows) // cycle) * cycle if self._input.pure else 1, rows)

    def _open_next(self) -> bool:
        element = None if self._input_ended else self._peek_input(1)
        if element is None:
            self._input_ended = True
            return False
        self._input.advance(1)
        self._next.append(element if element.error else self._opener.open(element, self._position, {}))
        self._position += 1
        return True

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        if self._failure is not None:
            raise self._failure[0]
        if not self.pure:
            return self._go_on(max_rows)
        produced: list[Chunk] = []
        for _ in range(_MOST_STEPS):
            try:
                chunks = self._go_on(max_rows)
            except Exception as error:
                if not produced:
                    raise
                self._failure = error, {**(self._mark or {}), "served": sum(chunk.rows for chunk in produced)}
                break
            if chunks is None:
                return produced or None
            for chunk in chunks:
                produced.append(chunk)
                max_rows -= chunk.rows
            # A large chunk repays a state of its own, and several would take much memory.
            if max_rows <= 0 or (chunks and chunk.rows * chunk.row_bytes >= _SMALL_CHUNK_BYTES):
                break
        return produced

    def _go_on(self, max_rows: int) -> Sequence[Chunk] | None:
        idle = self._liftable and not self._next and not any(self._slots)
        if idle and self._position >= self._lift_from and (lifted := self._lifted(max_rows)):
            return lifted if lifted[0].rows else ()
        if self._node.is_parallel:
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

    def _step(self, run: Run, max_rows: int) -> Sequence[Chunk]:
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
        runs = [run for run in (*self._slots[self._turn :], *self._slots[: self._turn]) if run]
        if any(run.keeps_turns for run in runs):
            return ()
        rows = -(-max_rows // (len(runs) * block)) * block if self.pure else max_rows // len(runs)
        parts: list[Chunk] = []
        for run in runs:
            rows -= rows % block
            part = run.cursor.peek(rows) if rows else None
            if part is None or part.error or part.rows < block or (parts and part.structure != parts[0].structure):
                return ()
            parts.append(part)
            rows = part.rows
        rows -= rows % block
        for run in runs:
            run.cursor.advance(rows)
        return (in_turns(parts, rows, block),)

    def _lifted(self, max_rows: int) -> list[Chunk]:
        """The datasets of a whole chunk of elements, if the function can be lifted; one chunk, perhaps empty."""
        cycle, block = self._node.cycle_length, self._node.block_length
        rounds = -(-max_rows // (self._rows_each * cycle)) if self._rows_each and self._input.pure else 1
        chunk = self._peek_input(rounds * cycle if self._input.pure else 1)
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
            flat = flat.take(order_of_turns(count // cycle, cycle, int(lengths[0]), block))
        return [flat]

    def progress(self) -> State:
        if self._failure is not None:
            return self._failure[1]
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
            if isinstance(run, Run):
                run.cursor.close()
        self._input.close()
