"""The iterator that users hold."""

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import length_hint
from typing import Any, NoReturn, Self

from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Rows
from gpupipe.core.context import Context
from gpupipe.core.cursor import State
from gpupipe.core.errors import CheckpointError
from gpupipe.core.node import Node, walk
from gpupipe.core.random import Draw, Stream
from gpupipe.devices.device import Scope
from gpupipe.devices.pieces import pieces
from gpupipe.devices.registry import get_device
from gpupipe.iteration.elastic import ElasticReader, is_elastic
from gpupipe.iteration.ranks import check_ranks, rank_shards
from gpupipe.iteration.saved import Saved, read_state, write_state
from gpupipe.ops.reader import Reader
from gpupipe.plan.guards import check_shards
from gpupipe.plan.passes import Passes
from gpupipe.plan.rewrite import Planner, plan_nested

_NOTHING: Iterable[Any] = iter(())
# More elements than this are never unpacked at once: each is a Python object.
_MOST_UNPACKED = 4096


class _Handed:
    """Elements on a GPU. Each is ordered against the stream that is current when it is taken."""

    def __init__(self, elements: Iterator[Any], hand_over: Callable[[Any], Any]) -> None:
        self._elements = elements
        self._handed = map(hand_over, elements)

    def __iter__(self) -> Iterator[Any]:
        return self._handed

    def __length_hint__(self) -> int:
        return length_hint(self._elements)


def _close(reader: Reader, scope: Scope) -> None:
    with scope:
        reader.close()


class DatasetIterator:
    """One pass over a dataset. It starts at the first `next`, and can be saved and restored anywhere."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._passes = Passes(node)
        shards = rank_shards(node)
        if shards:
            check_ranks(node, shards)
        self._elastic = bool(shards) and is_elastic(node)
        # Ranks must agree on the pass, so one rank's look at the first element does not use one up.
        self._forgives_peek = bool(shards)
        self._unclaimed = False
        self._context: Context | None = None
        self._reader: Reader | None = None
        # The GPU and stream that the whole pass runs on, whichever the caller makes current later.
        self._scope = Scope()
        self._elements = _NOTHING
        # The rest of the reader's current chunk, if it is gathered a little at a time.
        self._pieces: Iterator[Chunk] | None = None
        # Rows of that chunk that have been made into `_elements`, and that the reader still counts as untaken.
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
        # Taken out until the end, so that after an error or Ctrl-C the same rows come from the reader again.
        rest, self._pieces = self._pieces, None
        if rest is None or (chunk := next(rest, None)) is None:
            chunk = self._read()
            rest = pieces(chunk) if Rows in map(type, chunk.columns) else None
            chunk = chunk if rest is None else next(rest)
        if self._on_gpu:
            with self._scope:
                unpacked = chunk.error or self._unpack(chunk)
        else:
            unpacked = chunk.error or self._unpack(chunk)
        if isinstance(unpacked, Exception):
            self._unpacked += 1
            self._settle()
            raise unpacked
        elements = _Handed(iter(unpacked), self._hand_over()) if self._on_gpu else iter(unpacked)
        rest = rest if len(unpacked) == chunk.rows else None
        self._elements, self._unpacked, self._pieces = elements, self._unpacked + len(unpacked), rest
        return next(iter(elements))

    def _read(self) -> Chunk:
        if self._finished or self._closed:
            raise StopIteration
        if self._failure is not None:
            self._recover()
        if self._unclaimed:
            self._claim()
        reader = self._reader or self._start(Planner(), {}, self._draws())
        chunk = self._peek(reader, 1 if self._unclaimed else _MOST_UNPACKED)
        if chunk is None:
            self._finished = True
            self._claim()
            self._release()
            raise StopIteration
        return chunk

    def _hand_over(self) -> Callable[[Any], Any]:
        return self._scope.hand_over

    def _unpack(self, chunk: Chunk) -> Sequence[Any] | Exception:
        """What the user gets for at least the chunk's first row, or the error that takes that row's place."""
        return chunk.elements()

    def _peek(self, reader: Reader, most_rows: int) -> Chunk | None:
        self._settle()
        try:
            with self._scope:
                if reader.pure:
                    self._last_state = reader.state()
                return reader.peek_beyond(1, most_rows)
        except BaseException as error:
            if not (reader.interruptible and getattr(error, "while_waiting", False)):
                self._failure = error
            raise

    def _settle(self) -> None:
        """Tell the reader how many elements the user has taken."""
        left = length_hint(self._elements)
        if self._reader is not None and self._unpacked > left:
            self._reader.advance(self._unpacked - left)
            self._unpacked = left

    def _draws(self) -> dict[Stream, Draw]:
        check_shards(self._node, self._passes.upcoming())
        self._unclaimed = self._forgives_peek
        return self._passes.upcoming() if self._unclaimed else self._passes.claim()

    def _claim(self) -> None:
        """Count a pass that has turned out to be more than a peek."""
        if self._unclaimed and self._context is not None:
            self._passes.count(self._context.draws)
        self._unclaimed = False

    def _start(self, planner: Planner, state: State, draws: dict[Stream, Draw]) -> Reader:
        self._planned, self._choices = planner(self._node), planner.choices
        self._context = Context(draws, plan_nested)
        self._on_gpu = self._node.device != HOST
        gpus = (node.device for node in reversed(walk(self._node, captured=False)) if node.device != HOST)
        self._scope = get_device(next(gpus, HOST)).scope()
        return self._open(state)

    def _open(self, state: State) -> Reader:
        assert self._context is not None
        with self._scope:
            if self._elastic:
                self._reader = ElasticReader(self._planned, self._context, state)
            else:
                self._reader = Reader(self._planned, self._context, state, ahead=True, loaded=True)
                self._reader.in_pieces = self._reader.pure
        self._finalizer = weakref.finalize(self, _close, self._reader, self._scope)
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
        self._reader, self._pieces, self._elements, self._unpacked = None, None, _NOTHING, 0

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

    def __reduce__(self) -> NoReturn:
        raise TypeError("an iterator cannot be copied or pickled; pass its state_dict() to another's load_state_dict()")

    def get_next(self) -> Any:
        return next(self)

    def _cursor_state(self) -> State:
        if self._reader is not None and self._failure is None:
            self._settle()
            with self._scope:
                return self._reader.state()
        if self._last_state is None:
            what = "closed" if self._failure is None else "interrupted in the middle of an element"
            raise CheckpointError(f"this iterator was {what}, so its position is no longer known")
        return self._last_state

    def _saved(self) -> Saved:
        if self._context is None:
            return Saved("new", Passes.describe(self._passes.upcoming()))
        passes = Passes.describe(self._context.draws)
        if self._finished:
            return Saved("finished", passes)
        return Saved("running", passes, list(self._choices), self._cursor_state())

    def state_dict(self) -> dict[str, Any]:
        """Everything needed to give the remaining elements, and the same later passes, as plain data."""
        return self._written(self._saved())

    def _written(self, saved: Saved) -> dict[str, Any]:
        with self._scope:
            return write_state(self._node, saved)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from where `state_dict` was called, on the same pipeline."""
        saved = read_state(self._node, state, len(self._passes))
        self._release()
        self._passes.rewind(saved.passes)
        self._context = self._failure = self._last_state = None
        self._finished, self._closed, self._unclaimed = saved.stage == "finished", False, False
        if saved.cursor is not None:
            self._start(Planner(saved.plan), saved.cursor, self._passes.claim())
        elif self._finished:
            self._context = Context(self._passes.claim(), plan_nested)
