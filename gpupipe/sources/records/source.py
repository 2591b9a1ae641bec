"""The node that every record format shares, and its cursor over several files."""

from abc import abstractmethod
from typing import Any, TypeAlias

import numpy as np

from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Jagged
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.errors import SpecError
from gpupipe.core.forking import cached_property
from gpupipe.core.node import Node, data, tuning
from gpupipe.core.ragged import offsets_of
from gpupipe.core.spec import TEXT, TensorSpec
from gpupipe.devices.joining import concatenate
from gpupipe.ops.reader import Reader
from gpupipe.sources.file_list import describe_paths
from gpupipe.sources.records.file import RecordFile
from gpupipe.storage import filesystem

BLOCK_BYTES = 1 << 20
# Records, and where each ends in the block that they were found in.
Found: TypeAlias = tuple[Jagged, np.ndarray]


class RecordSource(Node):
    """Reads `paths`, or else the files that the dataset `names` yields, `cycle_length` at a time."""

    paths: tuple[str, ...] = data()
    names: Node | None = None
    compression: str = ""
    cycle_length: int = 1
    block_bytes: int = tuning(default=BLOCK_BYTES)

    @property
    def overhead(self) -> int:
        """The bytes of a file that `begin` must see beyond the usual."""
        return 0

    @abstractmethod
    def begin(self, head: bytes, size: int | None) -> tuple[int, int]:
        """From a file's first bytes and its size if known: where its records start, and a style for `split`."""

    @abstractmethod
    def split(self, block: np.ndarray, final: bool, style: int) -> Found | None:
        """The good records at the front of `block`, which may be overwritten. Raises `Damage` if the first is bad."""

    def name_record(self, index: int) -> str:
        return f"record {index}"

    @property
    def label(self) -> str:
        return self.op + (f" {self.name!r}" if self.name else "")

    @property
    def device(self) -> str:
        return HOST

    def infer_spec(self, *input_specs: Any) -> Any:
        return TensorSpec((), TEXT)

    @cached_property
    def _files(self) -> str:
        return describe_paths(self.paths, filesystem.for_each(_size_if_any, self.paths))

    def signature(self) -> str:
        return f"{super().signature()} of {self._files}"

    def explain(self, *input_specs: Any) -> str:
        files = "files" if self.names else f"{len(self.paths)} files"
        return f"{files}, {self.cycle_length} at a time, in blocks of {self.block_bytes} bytes"

    def open(self, context: Context, state: State) -> Cursor:
        return _CycleCursor(self, context, state)


def _size_if_any(path: str) -> int | None:
    try:
        return filesystem.size(path)
    except FileNotFoundError:
        return None


class _CycleCursor(Cursor):
    """Open files take turns to give one record. A slot whose file has ended gets the next on its next turn."""

    def __init__(self, node: RecordSource, context: Context, state: State) -> None:
        self._node = node
        self._turn: int = state.get("turn", 0)
        self._opened: int = state.get("opened", 0)
        self._no_more: bool = state.get("no_more", False)
        # A file goes by its index in `paths` where it can, so that its folder may move.
        self._slots: dict[int, tuple[int | str, RecordFile]] = {}
        for slot, key, file_state in state.get("slots", ()):
            self._start(slot, key, file_state)
        self._names = Reader.of(node, context, state, loaded=True) if node.names else None
        self._look_ahead()

    def _start(self, slot: int, key: int | str, state: State) -> None:
        self._slots[slot] = key, RecordFile(self._node, key if isinstance(key, str) else self._node.paths[key], state)

    def read(self, max_rows: int) -> Chunk | None:
        while self._find_turn():
            if self._turn not in self._slots:
                return self._bad_name()
            file = self._slots[self._turn][1]
            if (chunk := file.peek()) is not None:
                chunk = self._take_turns(chunk, max_rows)
                self._look_ahead()
                return chunk
            self._end_turn()
        return None

    def _look_ahead(self) -> None:
        """Open the next file early, so that a state from before its first record has its size to check."""
        if self._names is None or self._names.pure:
            self._find_turn()

    def _find_turn(self) -> bool:
        """Go on to a file that may have records, or to a bad name. False at the end."""
        while self._slots or not self._no_more:
            if self._turn in self._slots:
                if not self._slots[self._turn][1].has_ended():
                    return True
            elif not self._no_more:
                if not self._open_next():
                    return True
                continue
            self._end_turn()
        return False

    def _end_turn(self) -> None:
        if self._turn in self._slots:
            self._slots.pop(self._turn)[1].close()
        self._turn = (self._turn + 1) % self._node.cycle_length

    def _open_next(self) -> bool:
        """False if the next name is not a path."""
        key: int | str = self._opened
        if self._names is None:
            self._no_more = self._opened == len(self._node.paths)
        elif (chunk := self._names.peek(1)) is None:
            self._no_more = True
        elif not chunk.error and isinstance(name := chunk.elements()[0], bytes):
            key = filesystem.as_path(name)
            self._names.advance(1)
        else:
            return False
        if not self._no_more:
            self._start(self._turn, key, {})
            self._opened += 1
        return True

    def _bad_name(self) -> Chunk:
        chunk = self._names.read(1) if self._names else None
        if chunk is not None and chunk.error:
            return chunk
        return Chunk.failure(SpecError(f"{self._node.label}: each element of filenames must be one path"))

    def _take_turns(self, first: Chunk, max_rows: int) -> Chunk:
        """As many turns as the records at hand allow, as one chunk."""
        cycle = self._node.cycle_length
        ready, rounds = ({self._turn: first}, 1) if first.error or cycle == 1 else self._ready(max_rows)
        rows = min(max_rows, first.rows if cycle == 1 else rounds * len(ready))
        width = len(ready)
        parts = []
        for place, (slot, chunk) in enumerate(ready.items()):
            parts.append(chunk.slice(0, len(range(place, rows, width))))
            self._slots[slot][1].advance(parts[-1].rows)
        self._turn = (list(ready)[(rows - 1) % width] + 1) % cycle
        if width == 1:
            return parts[0]
        rounds_before, places = np.divmod(np.arange(rows), width)
        return concatenate(parts).take(offsets_of([part.rows for part in parts])[places] + rounds_before)

    def _ready(self, max_rows: int) -> tuple[dict[int, Chunk], int]:
        """The records of the slots that come next, and how many rounds they are good for."""
        ready: dict[int, Chunk] = {}
        for step in range(self._node.cycle_length):
            slot = (self._turn + step) % self._node.cycle_length
            if slot not in self._slots and self._no_more:
                continue
            chunk = self._slots[slot][1].peek() if slot in self._slots and len(ready) < max_rows else None
            if chunk is None or chunk.error:
                return ready, 1
            ready[slot] = chunk
        return ready, min(chunk.rows for chunk in ready.values())

    def state(self) -> State:
        slots = [[slot, key, file.state()] for slot, (key, file) in self._slots.items()]
        state = {"turn": self._turn, "opened": self._opened, "no_more": self._no_more, "slots": slots}
        return state if self._names is None else {**state, "input": self._names.state()}

    def close(self) -> None:
        for _, file in self._slots.values():
            file.close()
        if self._names is not None:
            self._names.close()
