"""`cache()` in memory, on the device that the elements are on."""

from typing import Any

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, as_rows
from gpupipe.core.context import Context
from gpupipe.core.cursor import ALL_ROWS, Cursor, State
from gpupipe.core.errors import CheckpointError
from gpupipe.core.node import Node, runtime, walk
from gpupipe.devices.joining import Joined
from gpupipe.devices.loading import load_on_host
from gpupipe.devices.pile import Pile
from gpupipe.ops.reader import Reader
from gpupipe.sources.digest import Digest

_DIGEST_ROWS = 1024


class Shelf:
    """What a cache holds once a pass has filled it."""

    def __init__(self) -> None:
        self.table: Chunk | None = None
        self._digest: str | None = None

    def put(self, pile: Pile) -> None:
        table = pile.all() or Chunk(nest.LEAF, (), 0)
        for column in table.columns:
            base = as_rows(column).base
            # Rows of a source stay ids into it.
            base.private, base.lasting = base.private or not (base.lasting or isinstance(base, Joined)), True
        self.table = table

    def digest(self) -> str:
        if self._digest is None:
            assert self.table is not None
            digest = Digest([None] * len(self.table.columns))
            for start in range(0, self.table.rows, _DIGEST_ROWS):
                digest.add(load_on_host(self.table.slice(start, start + _DIGEST_ROWS)), start)
            self._digest = digest.text()
        return self._digest


class Cache(Node):
    """Everything before it draws as on its first pass, so a new process fills it with the same elements."""

    source: Node
    shelf: Shelf = runtime(default_factory=Shelf)

    @property
    def cardinality(self) -> int:
        return self.source.cardinality

    def is_stored(self) -> bool:
        return self.shelf.table is not None

    def owns(self, column: Column) -> bool:
        table = self.shelf.table
        return table is not None and any(as_rows(each).base is column for each in table.columns)

    def open(self, context: Context, state: State) -> Cursor:
        return _CacheCursor(self, context, state)

    def explain(self, *input_specs: Any) -> str:
        return "filled; emits row ids" if self.is_stored() else "fills on the first whole pass"


class _CacheCursor(Cursor):
    """A state holds a position, never the cache: where that is empty, it is filled again."""

    def __init__(self, node: Cache, context: Context, state: State) -> None:
        self._node = node
        upstream = walk(node.source)
        self._context = context.frozen(stream for before in upstream for stream in before.streams)
        self._position: int = state.get("position", 0)
        self._expected_digest: str | None = state.get("digest")
        # A generator may not give the same elements twice.
        self._checked = any(not before.inputs and not before.is_pure() for before in upstream)
        self._shelf = node.shelf
        self._input: Reader | None = None
        # What has passed so far, while this pass may still fill the shelf.
        self._pile: Pile | None = None
        if "input" in state or not (state or node.is_stored()):
            self._start_input(state.get("input", {}), filling=not self._position)

    def _start_input(self, state: State, filling: bool) -> None:
        self._input = Reader(self._node.source, self._context, state, loaded=True)
        self._pile = Pile(max(self._node.cardinality, 0)) if filling else None
        if self._context.trial:
            self._shelf = Shelf()

    def read(self, max_rows: int) -> Chunk | None:
        chunk = self._read_stored(max_rows) if self._input is None else self._read_input(max_rows)
        if chunk is not None:
            self._position += chunk.rows
        return chunk

    def _read_input(self, max_rows: int) -> Chunk | None:
        assert self._input is not None
        chunk = self._input.read(max_rows)
        if chunk is not None and chunk.error:
            # The cause may pass, and a cache without that element would hide it for good.
            self._pile = None
        if self._pile is not None:
            if chunk is not None:
                self._pile.append(chunk)
            if chunk is None or self._pile.rows == self._node.cardinality:
                self._shelf.put(self._pile)
                self._pile = None
        return chunk

    def _read_stored(self, max_rows: int) -> Chunk | None:
        if self._shelf.table is None:
            self._refill()
        table = self._shelf.table
        assert table is not None
        if self._expected_digest not in (None, self._checked and self._shelf.digest()):
            raise CheckpointError("cache: the generator before it gave other elements than when the state was saved")
        return table.slice(self._position, self._position + max_rows) if self._position < table.rows else None

    def _refill(self) -> None:
        self._start_input({}, filling=True)
        while (chunk := self._read_input(ALL_ROWS)) is not None:
            if chunk.error:
                raise chunk.error
        self.close()
        self._input = None

    def state(self) -> State:
        if self._input is not None:
            return {"position": self._position, "input": self._input.state()}
        if self._expected_digest is None and self._checked and self._shelf.table is not None:
            self._expected_digest = self._shelf.digest()
        return {"position": self._position, "digest": self._expected_digest}

    def close(self) -> None:
        if self._input is not None:
            self._input.close()
