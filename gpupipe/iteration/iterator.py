"""The iterator that users hold."""

import weakref
from collections.abc import Iterator
from operator import length_hint
from typing import Any, Self

from gpupipe.core.context import Context
from gpupipe.core.cursor import State
from gpupipe.core.errors import CheckpointError
from gpupipe.core.node import Node, walk
from gpupipe.iteration.codec import StateCodec
from gpupipe.ops.reader import Reader
from gpupipe.plan.passes import Passes
from gpupipe.plan.rewrite import Planner, plan_nested

STATE_FORMAT = "gpupipe.iterator"
STATE_VERSION = 1
_NOTHING: Iterator[Any] = iter(())
# More elements than this are never unpacked at once: each is a Python object.
_MOST_UNPACKED = 4096


class DatasetIterator:
    """One pass over a dataset. It starts at the first `next`, and can be saved and restored anywhere."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._passes = Passes(node)
        self._context: Context | None = None
        self._reader: Reader | None = None
        self._elements = _NOTHING
        # Rows of the reader's current chunk that `_elements` was made from.
        self._unpacked = 0
        self._finished = False
        self._closed = False
        self._failure: BaseException | None = None
        self._last_state: State | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        for element in self._elements:
            return element
        return self._next_chunk()

    def _next_chunk(self) -> Any:
        if self._finished or self._closed:
            raise StopIteration
        if self._failure is not None:
            self._recover()
        reader = self._reader or self._start(Planner(), {})
        self._settle()
        try:
            if reader.pure:
                self._last_state = reader.state()
            chunk = reader.peek_beyond(1, _MOST_UNPACKED)
            if chunk is not None and not chunk.error:
                self._elements, self._unpacked = iter(chunk.elements()), chunk.rows
                return next(self._elements)
        except BaseException as error:
            if not (reader.interruptible and isinstance(error, KeyboardInterrupt)):
                self._failure = error
            raise
        if chunk is None:
            self._finished = True
            self._release()
            raise StopIteration
        reader.advance(1)
        raise chunk.error  # type: ignore[misc]

    def _settle(self) -> None:
        """Tell the reader how many elements the user has taken."""
        left = length_hint(self._elements)
        if self._reader is not None and self._unpacked > left:
            self._reader.advance(self._unpacked - left)
            self._unpacked = left

    def _start(self, planner: Planner, state: State) -> Reader:
        self._planned, self._choices = planner(self._node), planner.choices
        self._context = Context(self._passes.claim(), plan_nested)
        return self._open(state)

    def _open(self, state: State) -> Reader:
        assert self._context is not None
        self._reader = Reader(self._planned, self._context, state, ahead=True, loaded=True)
        self._finalizer = weakref.finalize(self, self._reader.close)
        return self._reader

    def _recover(self) -> None:
        """After an error that no single element is to blame for, or Ctrl-C, a pure pass tries again."""
        if self._last_state is None:
            assert self._failure is not None
            if isinstance(self._failure, Exception):
                raise self._failure
            raise RuntimeError("this iterator was interrupted in the middle of an element; start or restore another")
        self._release()
        self._open(self._last_state)
        self._failure = None

    def _release(self) -> None:
        if self._reader is not None:
            self._finalizer()
        self._reader, self._elements, self._unpacked = None, _NOTHING, 0

    def close(self) -> None:
        """Stop threads and close generators now, rather than when the iterator is dropped."""
        if self._reader is not None and self._reader.pure and self._failure is None:
            self._last_state = self._cursor_state()
        self._closed = True
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def get_next(self) -> Any:
        return next(self)

    def _cursor_state(self) -> State:
        if self._reader is not None and self._failure is None:
            self._settle()
            return self._reader.state()
        if self._last_state is None:
            what = "closed" if self._failure is None else "interrupted in the middle of an element"
            raise CheckpointError(f"this iterator was {what}, so its position is no longer known")
        return self._last_state

    def _pipeline(self) -> list[str]:
        return [text for node in walk(self._node) if (text := node.signature()) is not None]

    def _codec(self) -> StateCodec:
        return StateCodec([table for node in walk(self._node) for table in node.tables])

    def state_dict(self) -> dict[str, Any]:
        """Everything needed to give the remaining elements, and the same later passes, as plain data."""
        state: dict[str, Any] = {
            "format": STATE_FORMAT,
            "version": STATE_VERSION,
            "pipeline": self._pipeline(),
        }
        if self._context is None:
            return state | {"stage": "new", "passes": Passes.describe(self._passes.upcoming())}
        state["passes"] = Passes.describe(self._context.draws)
        if self._finished:
            return state | {"stage": "finished"}
        cursor = self._codec().encode(self._cursor_state())
        return state | {"stage": "running", "plan": list(self._choices), "cursor": cursor}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from where `state_dict` was called, on the same pipeline."""
        self._check(state)
        try:
            stage, passes = state["stage"], [(int(seed), int(index)) for seed, index in state["passes"]]
            cursor = self._codec().decode(state["cursor"]) if stage == "running" else {}
            planner = Planner(list(state["plan"]) if stage == "running" else None)
            if stage not in ("new", "running", "finished") or len(passes) != len(self._passes):
                raise ValueError("it does not describe this pipeline's pass")
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise CheckpointError(f"the iterator state is damaged: {error!r}") from error
        self._release()
        self._passes.rewind(passes)
        self._context = self._failure = self._last_state = None
        self._finished, self._closed = stage == "finished", False
        if stage == "running":
            self._start(planner, cursor)
        elif self._finished:
            self._context = Context(self._passes.claim(), plan_nested)

    def _check(self, state: Any) -> None:
        if not isinstance(state, dict) or state.get("format") != STATE_FORMAT:
            raise CheckpointError("this is not the state of a gpupipe iterator")
        if state.get("version") != STATE_VERSION:
            raise CheckpointError(f"the state has format version {state.get('version')}; upgrade gpupipe to read it")
        saved, ours = list(state.get("pipeline", ())), self._pipeline()
        for theirs, mine in zip([*saved, "nothing more"], [*ours, "nothing more"], strict=False):
            if theirs != mine:
                raise CheckpointError(f"the state is from another pipeline: it has {theirs} where this has {mine}")
