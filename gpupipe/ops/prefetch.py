"""`prefetch`: a thread that works ahead of its consumer."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from gpupipe.core.arguments import AUTOTUNE
from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, StagedCursor, State
from gpupipe.core.node import Node, tuning
from gpupipe.devices.loading import load
from gpupipe.devices.registry import get_device
from gpupipe.ops.parallel.feeder import Feeder
from gpupipe.ops.parallel.tuning import Allowance
from gpupipe.ops.reader import Pace

_LEAST_DEPTH = 2
# A state holds an impure input's buffered elements, so there must not be too many.
_MOST_TUNED_ROWS = 256
_MOST_TUNED_CHUNKS = 4


class Prefetch(Node):
    source: Node
    buffer_size: int = tuning(default=AUTOTUNE)

    one_to_one = True

    def open(self, context: Context, state: State) -> Cursor:
        return PrefetchCursor(self, context, state)


class _Item(NamedTuple):
    parcel: Any
    rows: int
    # For a pure input, its state just after this chunk.
    state_after: State | None


class _Prefetcher(Feeder[_Item]):
    """Has no reference to the consumer, which can thus be dropped."""

    def __init__(self, node: Prefetch, context: Context, input_state: State, pure: bool) -> None:
        self.relay = get_device(node.device).relay()
        with self.relay.producing():
            super().__init__(context.open(node.source, input_state), "gpupipe-prefetch")
        self._pure = pure
        self._pace = Pace(node.source)
        self._allowance = Allowance() if node.buffer_size == AUTOTUNE else None
        self._least_rows = _LEAST_DEPTH if node.buffer_size == AUTOTUNE else node.buffer_size
        # Counts chunks of a pure input, which are double-buffered however few elements were asked for; else rows.
        self._depth = _LEAST_DEPTH if pure else 0
        self._unit_bytes = 0.0

    def producing(self) -> AbstractContextManager[Any]:
        return self.relay.producing()

    def has_room(self) -> bool:
        held = self.made - self.taken
        if held < self._least_rows:
            return True
        return len(self.items) < self._depth if self._pure else held < self._depth or self.made < self.demanded

    def make(self) -> _Item | None:
        # Beyond what the consumer is waiting for, an impure element is handed over as soon as it exists.
        rows = self._pace.rows if self._pure else min(self.demanded - self.made, self._pace.most_rows)
        if self._pure or rows > 1:
            chunk = self._pace.read(self.input, rows, loaded=True)
        elif (chunk := self.input.read(1)) is not None:
            chunk = load(chunk)
        if chunk is None:
            return None
        if self._allowance is not None and not chunk.error:
            self._unit_bytes = chunk.row_bytes * (chunk.rows if self._pure else 1)
            if self._depth > _LEAST_DEPTH and not self._allowance.grow_to(self._depth * self._unit_bytes):
                self._depth //= 2
        # The state first: it may copy GPU arrays, and the consumer waits only for work queued before `send`.
        state = self.input.state() if self._pure else None
        return _Item(self.relay.send(chunk), chunk.rows, state)

    def starved(self) -> None:
        """The consumer has to wait. If the buffer was full meanwhile, a deeper one would have spared it that."""
        if self.was_full and self._allowance is not None:
            self.was_full = False
            depth = 2 * max(self._depth, _LEAST_DEPTH)
            most = _MOST_TUNED_CHUNKS if self._pure else _MOST_TUNED_ROWS
            if depth <= most and self._allowance.grow_to(depth * self._unit_bytes):
                self._depth = depth


class PrefetchCursor(StagedCursor):
    interruptible = True

    def __init__(self, node: Prefetch, context: Context, state: State) -> None:
        super().__init__(context.pure(node), state)
        self._state_so_far: State = state.get("input", {})
        self._feeder = _Prefetcher(node, context, self._state_so_far, self.pure)

    def start(self) -> None:
        """Begin to fill the buffer now, rather than at the first read."""
        self._feeder.start()

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        feeder = self._feeder
        if not feeder.items:
            feeder.starved()
        item = feeder.front(max_rows)
        if item is None:
            return None
        feeder.pop()
        if item.state_after is not None:
            self._state_so_far = item.state_after
        return (feeder.relay.receive(item.parcel),)

    def progress(self) -> State:
        return {"input": self._state_so_far}

    def state(self) -> State:
        state = super().state()
        if self.pure:
            return state
        feeder = self._feeder
        with feeder.paused():
            buffered = [feeder.relay.receive(item.parcel) for item in feeder.items]
            with feeder.producing():
                input_state = feeder.input.state()
            return {**state, "input": input_state, "staged": [*state.get("staged", ()), *buffered]}

    def close(self) -> None:
        self._feeder.close()
