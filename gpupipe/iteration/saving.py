"""`save`: one pass over a dataset, chunk by chunk, into a new generation of its folder."""

import json
import operator
import warnings
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from gpupipe.core.arguments import integer
from gpupipe.core.context import Context
from gpupipe.core.cursor import ALL_ROWS, State
from gpupipe.core.errors import CheckpointError, DataLossError, SpecError
from gpupipe.core.node import INFINITE_CARDINALITY, UNKNOWN_SPEC, Node
from gpupipe.devices.registry import get_device
from gpupipe.iteration.saved import Saved, read_state, write_state
from gpupipe.ops.file_cache import FileCache
from gpupipe.ops.reader import Reader
from gpupipe.ops.shard_ids import ShardIds
from gpupipe.plan.passes import Passes
from gpupipe.plan.rewrite import Planner, plan_nested
from gpupipe.plan.specs import element_spec, static_spec
from gpupipe.storage.blocks.compression import codec_for
from gpupipe.storage.checkpoints.files import open_checkpoint
from gpupipe.storage.checkpoints.rotation import Rotation
from gpupipe.storage.checkpoints.tree import Encoder
from gpupipe.storage.datasets.generations import Generations, is_generation
from gpupipe.storage.datasets.writer import DatasetWriter
from gpupipe.storage.durable import local_path
from gpupipe.storage.fingerprint.digest import identify
from gpupipe.storage.fingerprint.journal import append_reads, check_reads
from gpupipe.storage.fingerprint.watch import Watch
from gpupipe.storage.libraries import library_of
from gpupipe.storage.manifest import count, distrusting
from gpupipe.storage.progress import progress_bar

# Chunks are written this many of a device's chunks at a time, which is enough to share between cores.
_CHUNKS_AT_ONCE = 4


class Checkpointing:
    """The `checkpoint_args` of `save`."""

    def __init__(
        self, directory: Any, max_to_keep: int | None = 5, checkpoint_interval: int = 1, step_counter: Any = None
    ) -> None:
        self.rotation = Rotation(local_path("checkpoint_args", directory), max_to_keep, "checkpoint_args", "ckpt")
        self.interval = integer("checkpoint_args", "checkpoint_interval", checkpoint_interval, minimum=1)
        self.counter = np.zeros((), np.int64) if step_counter is None else step_counter
        if library_of(self.counter) != "numpy" or self.counter.shape != ():
            raise TypeError("checkpoint_args: step_counter must be a 0-d integer array, such as np.zeros((), np.int64)")
        if self.counter.dtype.kind not in "iu":
            raise TypeError(f"checkpoint_args: step_counter must hold an integer, not {self.counter.dtype}")
        self.step = int(self.counter)

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Checkpointing":
        known = "directory", "max_to_keep", "checkpoint_interval", "step_counter"
        if "directory" not in arguments or not set(arguments) <= set(known):
            raise TypeError(f"checkpoint_args takes {', '.join(known)}, and needs the first; got {list(arguments)}")
        return cls(**arguments)

    def advance(self, rows: int) -> None:
        self.step += rows
        self.counter[...] = self.counter.dtype.type(self.step)

    @property
    def rows_until_due(self) -> int:
        return self.interval - self.step % self.interval


class _Save:
    def __init__(
        self,
        node: Node,
        folder: Path,
        compression: str | None,
        shard_func: Callable[..., Any] | None,
        checkpointing: Checkpointing | None,
    ) -> None:
        self._node, self._compression, self._checkpointing = node, compression, checkpointing
        self._shard_ids = ShardIds(shard_func)
        self._passes = Passes(node)
        # A generation that a checkpoint refers to, and that a failed save therefore leaves in place.
        self._resumable: Path | None = None
        self._watch, self._reads_size = Watch(), 0
        inside: tuple[str, ...] = ()
        if checkpointing is not None:
            self._identity = identify(FileCache(node, shard_func=shard_func), [str(folder), compression], lenient=True)
            self._watch.covered = self._identity.covered
            if (directory := checkpointing.rotation.folder) == folder:
                raise ValueError("checkpoint_args: directory must not be the dataset's own folder; use one inside it")
            inside = directory.relative_to(folder).parts[:1] if directory.is_relative_to(folder) else ()
        self._generations = Generations(folder, inside)

    def run(self) -> None:
        self._generations.lock.acquire()
        try:
            with self._watch.running() if self._checkpointing else nullcontext():
                writer, reader = self._resume() or self._start()
                with closing(reader):
                    self._copy(reader, writer)
            self._generations.commit(writer.folder, writer.finish(self._declared_spec(writer.rows)))
        finally:
            self._generations.release(self._resumable)

    def _open(self, planner: Planner, state: State) -> Reader:
        planned, self._choices = planner(self._node), planner.choices
        self._context = Context(self._passes.claim(), plan_nested)
        with self._watch:
            return Reader(planned, self._context, state)

    def _start(self) -> tuple[DatasetWriter, Reader]:
        self._reads_size = 0
        return DatasetWriter(self._generations.begin(), self._compression), self._open(Planner(), {})

    def _copy(self, reader: Reader, writer: DatasetWriter) -> None:
        total, checkpointing = self._node.cardinality, self._checkpointing
        target, rows = get_device("cpu").chunk_bytes * _CHUNKS_AT_ONCE, 1
        with progress_bar(self._generations.folder, total if total >= 0 else None, " elements", writer.rows) as advance:
            while True:
                with self._watch:
                    chunk = reader.read(min(rows, checkpointing.rows_until_due if checkpointing else ALL_ROWS))
                    if chunk is None:
                        return
                    if chunk.error:
                        raise chunk.error
                    shards = self._shard_ids(chunk, writer.rows)
                writer.append(chunk, shards)
                rows = min(int(target / (chunk.row_bytes + 16)) + 1, rows * 16)
                advance(chunk.rows)
                if checkpointing:
                    checkpointing.advance(chunk.rows)
                    if checkpointing.rows_until_due == checkpointing.interval:
                        self._checkpoint(checkpointing, reader, writer)

    def _declared_spec(self, rows: int) -> Any:
        if rows:
            return static_spec(self._node)
        try:
            return element_spec(self._node)
        except SpecError:
            return UNKNOWN_SPEC

    def _checkpoint(self, checkpointing: Checkpointing, reader: Reader, writer: DatasetWriter) -> None:
        place = Saved("running", Passes.describe(self._context.draws), list(self._choices), reader.state())
        self._reads_size = append_reads(writer.folder, self._reads_size, self._watch.take())
        saved = {
            "fingerprint": json.dumps(self._identity.record()),
            "generation": writer.folder.name,
            "reads": self._reads_size,
            "step": checkpointing.step,
            "iterator": write_state(self._node, place),
            "writer": writer.progress(),
        }
        encoder = Encoder()
        tree = encoder.encode({"save": saved}, "")
        self._resumable = writer.folder
        checkpointing.rotation.save(checkpointing.step, tree, encoder.arrays)

    def _resume(self) -> tuple[DatasetWriter, Reader] | None:
        if self._checkpointing is None:
            return None
        for prefix in self._checkpointing.rotation.prefixes()[-1:]:
            try:
                return self._resume_from(prefix, self._checkpointing)
            except (DataLossError, FileNotFoundError, CheckpointError) as error:
                self._resumable = None
                warnings.warn(f"save starts again from the first element, because {error}", stacklevel=5)
        return None

    def _resume_from(self, prefix: Path, checkpointing: Checkpointing) -> tuple[DatasetWriter, Reader] | None:
        decoder = open_checkpoint(prefix, as_numpy=True)
        if "save/generation" not in decoder.nodes:
            raise FileExistsError(f"{prefix.parent} holds other checkpoints; give checkpoint_args a folder of its own")
        with distrusting(decoder.name):
            saved = decoder.decode(decoder.nodes["save"])
            generation = self._generations.folder / saved["generation"]
            if not is_generation(saved["generation"]) or not generation.is_dir():
                return None
            if generation.name == self._generations.current():  # that save finished
                return None
            if not self._identity.matches(json.loads(saved["fingerprint"])):
                raise CheckpointError(f"{prefix} is from another pipeline, or its functions or inputs have changed")
            self._reads_size = count(saved.get("reads", 0))
            check_reads(generation, self._reads_size)
            self._resumable = generation
            writer = DatasetWriter(generation, self._compression)
            writer.resume(saved["writer"])
            place, step = read_state(self._node, saved["iterator"], len(self._passes)), operator.index(saved["step"])
        self._passes.rewind(place.passes)
        reader = self._open(Planner(place.plan), place.cursor or {})
        checkpointing.advance(step - checkpointing.step)
        return writer, reader


def save(
    node: Node,
    path: Any,
    compression: str | None,
    shard_func: Callable[..., Any] | None,
    checkpoint_args: Mapping[str, Any] | None,
) -> None:
    checkpointing = Checkpointing.of(checkpoint_args) if checkpoint_args else None
    if node.cardinality == INFINITE_CARDINALITY:
        raise ValueError("save: the dataset is infinite; cut it with take, or save it before repeat")
    codec_for(compression)  # a missing extra is reported before anything is written
    with get_device(node.device).scope():
        _Save(node, local_path("save", path), compression, shard_func, checkpointing).run()
