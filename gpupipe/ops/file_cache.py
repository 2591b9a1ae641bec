"""`cache(path)` and `snapshot`: a saved dataset that the first whole pass writes and later passes read."""

import errno
import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Objects
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.errors import CheckpointError, DataLossError
from gpupipe.core.node import INFINITE_CARDINALITY, UNKNOWN_CARDINALITY, Node, runtime, tuning, walk
from gpupipe.core.random import Stream
from gpupipe.ops.reader import Reader
from gpupipe.ops.shard_ids import ShardIds
from gpupipe.ops.to_device import ToDevice
from gpupipe.sources.saved import Load, read_shards, shard_datasets
from gpupipe.sources.table import ChunkTable
from gpupipe.storage.datasets.generations import MANIFEST, Generations
from gpupipe.storage.datasets.reader import SavedDataset, open_dataset
from gpupipe.storage.datasets.writer import DatasetWriter
from gpupipe.storage.fingerprint.digest import identify
from gpupipe.storage.fingerprint.identity import Identity, reads_in
from gpupipe.storage.fingerprint.watch import Watch, inherit, unwatched
from gpupipe.storage.manifest import read_manifest


class Memo:
    """What is worked out once for a cache, and shared by every pipeline built on it."""

    def __init__(self, written: Node | None = None) -> None:
        # The input before the planner rewrote it.
        self.written = written
        self.identity: Identity | None = None
        self.saved: SavedDataset | None = None
        # Files that may or may not be stale. Only a state that was reading them goes on with them.
        self.unproven: SavedDataset | None = None
        self.served: Node | None = None
        # What `reader_func` is given, once there are files. States refer to these by their place.
        self.shards = Objects([])

    def __reduce__(self) -> Any:
        return Memo, (self.written,)


class FileCache(Node):
    """Everything before it draws as on its first pass, so the elements are the same whoever writes them."""

    source: Node
    version: Any = None
    shard_func: Callable[..., Any] | None = None
    reader_func: Callable[..., Any] | None = None
    # Keys the random operations that `reader_func` adds.
    scope: Stream | None = None
    path: str = tuning(default="")
    compression: str | None = tuning(default=None)
    memo: Memo = runtime(default_factory=Memo)

    @property
    def op(self) -> str:
        return "CacheDataset"

    @property
    def label(self) -> str:
        return super().label.removeprefix("file_")

    @property
    def cardinality(self) -> int:
        return self.source.cardinality if self.reader_func is None else UNKNOWN_CARDINALITY

    def identify(self) -> Identity:
        """The pipeline's identity as it is now. Lookups use it from then on."""
        described = FileCache(self.memo.written or self.source, shard_func=self.shard_func)
        self.memo.identity = identify(described, self.version)
        return self.memo.identity

    @property
    def identity(self) -> Identity:
        return self.memo.identity or self.identify()

    @property
    def folder(self) -> Path:
        return Path(self.path)

    def stored(self) -> SavedDataset | None:
        """The finished cache, if it is this pipeline's."""
        if self.memo.saved is None and Path(self.path).is_dir():
            found = self._open_files()
            if found is None or self.identity.is_proven_by(found.manifest["fingerprint"]):
                self.memo.saved, self.memo.unproven = found, None
            else:
                self.memo.unproven = found
        return self.memo.saved

    @unwatched()
    def _open_files(self) -> SavedDataset | None:
        try:
            manifest = read_manifest(self.folder / MANIFEST, "dataset")
        except (FileNotFoundError, NotADirectoryError):
            return None
        if "fingerprint" not in manifest:
            problem = "this is a saved dataset, which a cache must not replace; choose another path"
            raise FileExistsError(errno.EEXIST, problem, str(self.folder))
        identity = self.identity
        try:
            saved = open_dataset(str(self.folder)) if identity.matches(manifest["fingerprint"]) else None
        except DataLossError:
            return None  # it can be made again
        # Another writer may have replaced the files meanwhile.
        return saved if saved is not None and saved.manifest.get("fingerprint") == manifest["fingerprint"] else None

    def served(self, saved: SavedDataset) -> Node:
        if self.reader_func is not None:
            self.memo.served = read_shards(self.reader_func, ChunkTable(Chunk.of(self.tables[0])))
        self.memo.served = self.memo.served or Load.of(saved)
        return self.memo.served if self.device == HOST else ToDevice(self.memo.served, self.device)

    @property
    def tables(self) -> Sequence[Column]:
        if self.reader_func is None:
            return ()
        if not self.memo.shards.items and (saved := self.stored() or self.memo.unproven):
            self.memo.shards.items = shard_datasets(saved)
        return (self.memo.shards,)

    def is_pure(self) -> bool:
        return self.reader_func is None

    def is_stored(self) -> bool:
        return self.reader_func is None and self.stored() is not None

    def open(self, context: Context, state: State) -> Cursor:
        saved = None if "input" in state else self.stored()
        if saved is None and self.memo.unproven and self.memo.unproven.digest == state.get("digest"):
            saved = self.memo.saved = self.memo.unproven
        if saved is not None and state.get("digest", saved.digest) == saved.digest:
            return _ServingCursor(self, saved, context, state)
        if "digest" in state and not self._repeats(context):
            raise CheckpointError(
                f"the state was saved while reading {self.folder}, which is gone or has other elements now, "
                "and the pipeline before it would not give the same ones again; put those files back"
            )
        return _FillingCursor(self, context, state)

    def _repeats(self, context: Context) -> bool:
        streams = [stream for node in walk(self.source) for stream in node.streams]
        in_order = self.shard_func is None and self.reader_func is None
        return in_order and context.pure(self.source) and all(stream.seed is not None for stream in streams)

    def explain(self, *input_specs: Any) -> str:
        return f"in {self.path}; written by the first whole pass, then read as row ids"


class Snapshot(FileCache):
    """Each pipeline has a folder of its own under `path`."""

    @property
    def op(self) -> str:
        return "SnapshotDataset"

    @property
    def folder(self) -> Path:
        return Path(self.path) / self.identity.digest


class _ServingCursor(Cursor):
    def __init__(self, node: FileCache, saved: SavedDataset, context: Context, state: State) -> None:
        self._digest = saved.digest
        self._position: int = state.get("position", 0)
        inherit(lambda: reads_in(saved.manifest["fingerprint"]))
        root = node.served(saved)
        if node.scope is None:
            self._input = root.open(context, {"position": self._position})
        else:
            self._input = context.nested(node.scope, 0, root).open(context.plan(root), state.get("reader", {}))

    def read(self, max_rows: int) -> Chunk | None:
        chunk = self._input.read(max_rows)
        self._position += 0 if chunk is None else chunk.rows
        return chunk

    def state(self) -> State:
        return {"digest": self._digest, "position": self._position, "reader": self._input.state()}

    def close(self) -> None:
        self._input.close()


class _FillingCursor(Cursor):
    """Passes the input on. It also writes it, if it sees it from the start and nobody else is writing."""

    def __init__(self, node: FileCache, context: Context, state: State) -> None:
        self._node = node
        frozen = context.frozen(stream for before in walk(node.source) for stream in before.streams)
        self._position: int = state.get("position", 0) if "input" in state else 0
        # Where the cache that a state was reading is gone, the elements before this one are made again.
        self._resume_at: int = state.get("resume_at" if "input" in state else "position", 0)
        self._may_write = not (self._position or context.trial or node.source.cardinality == INFINITE_CARDINALITY)
        self._shard_ids = ShardIds(node.shard_func)
        self._writer: DatasetWriter | None = None
        self._watch = Watch()
        with ExitStack() as cleanup, self._watch:
            # From now, because opening the input may read files already.
            if self._may_write:
                cleanup.enter_context(self._watch.running())
            self._input = Reader(node.source, frozen, state.get("input", {}), loaded=True)
            self._cleanup = cleanup.pop_all()

    @unwatched()
    def _begin(self) -> None:
        self._may_write = False
        # Anew, because what the functions capture may have changed since an earlier pass gave up.
        self._identity = self._node.identify()
        self._watch.covered = self._identity.covered
        self._generations = Generations(self._node.folder)
        if self._generations.lock.acquire(wait=False):
            self._cleanup.callback(self._generations.release)
            if self._node.stored() is None:
                self._writer = DatasetWriter(self._generations.begin(), self._node.compression)
                if self._node.memo.unproven and self._identity.blind_spot:
                    warnings.warn(
                        f"{self._node.folder} is filled again, because files read through {self._identity.blind_spot} "
                        "could have changed without a sign; to reuse it, pass a version= that changes when they do",
                        stacklevel=1,
                    )
        if self._writer is None:
            self._stop_writing()

    def read(self, max_rows: int) -> Chunk | None:
        try:
            if self._may_write:
                self._begin()
            while self._position < self._resume_at and self._pass_on(self._resume_at - self._position):
                pass
            return self._pass_on(max_rows)
        except BaseException:
            self._stop_writing()
            raise

    def _pass_on(self, max_rows: int) -> Chunk | None:
        writer = self._writer
        with self._watch:
            chunk = self._input.read(max_rows)
        self._position += 0 if chunk is None else chunk.rows
        if writer is None:
            return chunk
        # An error's cause may pass, and a cache without that element would hide it for good.
        if (chunk is not None and chunk.error) or not self._generations.lock.held:
            self._stop_writing()
            return chunk
        if chunk is not None:
            with self._watch:
                shards = self._shard_ids(chunk, writer.rows)
            writer.append(chunk, shards)
        if chunk is None or writer.rows == self._node.source.cardinality:
            self._commit(writer)
            self._stop_writing()
        return chunk

    @unwatched()
    def _commit(self, writer: DatasetWriter) -> None:
        record, memo = self._identity.record(self._watch.reads()), self._node.memo
        self._generations.commit(writer.folder, {**writer.finish(), "fingerprint": record})
        memo.saved, memo.unproven, memo.shards.items = open_dataset(str(self._generations.folder)), None, []

    def _stop_writing(self) -> None:
        self._writer = None
        with unwatched():
            self._cleanup.close()

    def state(self) -> State:
        return {"input": self._input.state(), "position": self._position, "resume_at": self._resume_at}

    def close(self) -> None:
        self._stop_writing()
        self._input.close()
