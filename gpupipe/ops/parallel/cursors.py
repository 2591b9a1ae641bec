"""Parallel calls with their order kept. Their states are those of `RowwiseCursor`, so any can restore any."""

from collections.abc import Callable, Sequence

from gpupipe.core.arguments import AUTOTUNE
from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import StagedCursor, State
from gpupipe.core.errors import with_position
from gpupipe.core.nest import Structure
from gpupipe.core.node import walk
from gpupipe.devices.device import Scope
from gpupipe.devices.registry import get_device
from gpupipe.ops.collector import structure_error
from gpupipe.ops.parallel.feeder import Feeder, refuse_state_after
from gpupipe.ops.parallel.pool import Pool, Task
from gpupipe.ops.per_element import PerElement
from gpupipe.ops.reader import Reader
from gpupipe.ops.rowwise import RowwiseCursor, on_component

_Lifted = Callable[[Chunk, int], Sequence[Chunk] | None]


class _OneStructure:
    """No worker sees every element, so their structures are compared where they come together."""

    def __init__(self, operation: str) -> None:
        self._operation = operation
        self.structure: Structure = None

    def __call__(self, results: Sequence[Chunk], position: int) -> list[Chunk]:
        checked = []
        for chunk in results:
            if not chunk.error and self.structure is None:
                self.structure = chunk.structure
            if chunk.error or chunk.structure == self.structure:
                checked.append(chunk)
            else:
                for row in range(position, position + chunk.rows):
                    error = structure_error(self._operation, self.structure, chunk.structure)
                    checked.append(Chunk.failure(with_position(error, self._operation, row)))
            position += chunk.rows
        return checked


class _Dispatcher(Feeder[Task]):
    """Reads on a thread of its own, so that an input that blocks holds back no finished element."""

    def __init__(self, node: PerElement, source: Reader, pool: Pool, position: int) -> None:
        super().__init__(source, "gpupipe-dispatch")
        self._pool = pool
        self._first_position = position
        self._pure_input = source.pure
        # A fixed number of threads declares a buffer of that many elements.
        self._fixed = node.num_parallel_calls != AUTOTUNE and not node.processes

    @property
    def position(self) -> int:
        return self._first_position + self.made

    def producing(self) -> Scope:
        return self._pool.scope

    def _limit(self) -> int:
        """How many rows may have been read by now."""
        pool, asked = self._pool, max(self.demanded, self.taken)
        if self._fixed:
            return asked + pool.lanes
        # Never further ahead than has been asked for so far, so that a short look costs little.
        return asked + max(pool.lanes, min(pool.task_rows * (pool.lanes + 1), asked))

    def has_room(self) -> bool:
        return self.made < self._limit()

    def make(self) -> Task | None:
        limit = self._limit()
        # An impure input may block after any element that nobody is waiting for yet.
        allowed = (limit if self._pure_input else self.demanded) - self.made
        share = -(-(limit - self.taken) // self._pool.lanes)
        chunk = self.input.read(max(min(allowed, share, self._pool.task_rows), 1))
        return None if chunk is None else self._pool.submit(chunk, self.position)


class ParallelCursor(StagedCursor):
    """For an impure function: calls in flight are waited for and stored in the state, never repeated."""

    interruptible = True

    def __init__(self, node: PerElement, context: Context, state: State) -> None:
        super().__init__(False, state)
        self._pool = _pool_for(node, context)
        self._checked = _OneStructure(node.label)
        self._feeder = _Dispatcher(node, Reader.of(node, context, state), self._pool, state.get("position", 0))

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        task = self._feeder.front(max_rows)
        if task is None:
            return None
        results = self._pool.deliver(task)
        self._feeder.pop()
        return self._checked(results, task.position)

    def progress(self) -> State:
        return {}

    def state(self) -> State:
        state, feeder = super().state(), self._feeder
        with feeder.paused():
            staged = list(state.get("staged", ()))
            for task in feeder.items:
                staged += self._checked(self._pool.wait(task), task.position)
                refuse_state_after(task.failure)
            return {**state, "input": feeder.input.state(), "position": feeder.position, "staged": staged}

    def close(self) -> None:
        try:
            self._feeder.close()
        finally:
            self._pool.close()


class _Spreading:
    """A transform that spreads each chunk that cannot be lifted over the workers."""

    def __init__(self, node: PerElement, context: Context, lifted: _Lifted) -> None:
        self.pool: Pool | None = None
        self._node, self._context, self._lifted = node, context, lifted
        self._checked = _OneStructure(node.label)

    def __call__(self, chunk: Chunk, position: int) -> Sequence[Chunk]:
        if (whole := self._lifted(chunk, position)) is not None:
            return whole
        pool = self.pool = self.pool or _pool_for(self._node, self._context, whole_elements=False)
        step = min(pool.task_rows, -(-chunk.rows // pool.workers))
        tasks = [pool.submit(chunk.slice(row, row + step), position + row) for row in range(0, chunk.rows, step)]
        return [result for task in tasks for result in self._checked(pool.deliver(task), task.position)]


class SpreadCursor(RowwiseCursor):
    """For a pure function, whose calls need not be stored in a state."""

    def __init__(self, node: PerElement, context: Context, state: State, lifted: _Lifted) -> None:
        self._spreading = _Spreading(node, context, lifted)
        super().__init__(node, context, state, on_component(node.on, self._spreading))

    def close(self) -> None:
        if self._spreading.pool is not None:
            self._spreading.pool.close()
        super().close()


def _pool_for(node: PerElement, context: Context, whole_elements: bool = True) -> Pool:
    on = node.on if whole_elements else None
    # The elements may still have to be fetched from a GPU, on the stream that made them.
    scope = get_device(next((each.device for each in walk(node) if each.device != HOST), HOST)).scope()
    return Pool(node.job(context), node.label, on, node.num_parallel_calls or 1, node.processes, scope)
