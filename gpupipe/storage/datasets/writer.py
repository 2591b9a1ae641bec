"""Writing chunks as a saved dataset."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Rows
from gpupipe.core.errors import SpecError
from gpupipe.core.node import UNKNOWN_SPEC
from gpupipe.core.spec import TensorSpec
from gpupipe.devices.cpu.device import regroup
from gpupipe.devices.joining import check_structure
from gpupipe.devices.loading import load_in_place
from gpupipe.storage.blocks.buffer_file import BufferWriter
from gpupipe.storage.blocks.compression import codec_for
from gpupipe.storage.datasets.column_writer import ColumnWriter
from gpupipe.storage.durable import Syncer, sync
from gpupipe.storage.fingerprint.journal import READS_JOURNAL
from gpupipe.storage.forms import spec_to_json
from gpupipe.storage.manifest import count


def covers(claim: Any, found: TensorSpec | None) -> bool:
    """Whether every row that `found` describes fits `claim`."""
    if found is None or type(claim) is not type(found) or claim.dtype != found.dtype:
        return False
    if claim.shape is None or found.shape is None:
        return claim.shape is None
    sizes = zip(claim.shape, found.shape, strict=False)
    return len(claim.shape) == len(found.shape) and all(ours in (None, theirs) for ours, theirs in sizes)


def _structure_to_json(structure: Any) -> Any:
    nest.remember_named_tuples(structure)
    try:
        described = json.loads(json.dumps(nest.to_json(structure), allow_nan=False))
        nest.from_json(described)
    except (TypeError, ValueError):
        raise SpecError(f"cannot save {nest.outline(structure)}: dict keys must be strings or numbers") from None
    return described


class DatasetWriter:
    """Fills the folder of one generation."""

    def __init__(self, folder: Path, compression: str | None) -> None:
        self.folder = folder
        self._compression, self._codec = compression, codec_for(compression)
        self._syncer = Syncer()
        self._template: Chunk | None = None
        self._structure: Any = None
        self._columns: list[ColumnWriter] = []
        self._runs: BufferWriter | None = None
        self._stems: set[str] = set()
        self.rows = 0

    def _buffer(self, column: int | str, role: str, row_bytes: int) -> BufferWriter:
        self._stems.add(f"{column}.{role}")
        return BufferWriter(self.folder / f"{column}.{role}.safetensors", self._codec, self._syncer, row_bytes)

    def _start(self, structure: Any) -> None:
        self._template, self._structure = Chunk(structure, (), 0), _structure_to_json(structure)
        self._columns = [ColumnWriter(partial(self._buffer, index)) for index in range(structure.num_leaves)]

    def append(self, chunk: Chunk, shards: np.ndarray | None = None) -> None:
        """`shards` has each element's shard id. The chunk is left as it is, and not used after this returns."""
        if self._template is None:
            self._start(chunk.structure)
        check_structure(self._template or chunk, chunk)
        if shards is not None:
            # Each shard's rows go together, so that reading one shard skips the blocks of the others.
            if (shards[1:] < shards[:-1]).any():
                chunk = chunk.take(np.argsort(shards, kind="stable"))
            self._runs = self._runs or self._buffer("shards", "runs", 16)
            self._runs.append(np.stack(np.unique(shards, return_counts=True), axis=1).astype(np.int64))
        for label, writer, column in zip(nest.labels(chunk.structure), self._columns, chunk.columns, strict=True):
            try:
                writer.append(_readable(column))
            except SpecError as error:
                raise SpecError(f"save: {label}: {error}") from None
        self.rows += chunk.rows

    def finish(self, declared: Any = UNKNOWN_SPEC) -> dict[str, Any]:
        """Complete and sync the files, and return the manifest. `declared` is the dataset's `element_spec`."""
        specs = [column.spec for column in self._columns]
        if declared is not UNKNOWN_SPEC:
            claims, structure = nest.flatten(declared)
            if self._template is None and all(isinstance(claim, TensorSpec) for claim in claims):
                self._structure, specs = _structure_to_json(structure), claims
            elif self._template is not None and self._template.structure == structure:
                specs = [claim if covers(claim, found) else found for claim, found in zip(claims, specs, strict=True)]
        content = {
            "elements": self.rows,
            "compression": self._compression,
            "structure": self._structure,
            "specs": None if self._structure is None and not self.rows else list(map(spec_to_json, specs)),
            "columns": [column.finish() for column in self._columns],
            "shards": self._runs and self._runs.finish("int64", (self._runs.size // 16, 2)),
        }
        self._syncer.finish()
        return content

    def progress(self) -> dict[str, Any]:
        """Sync what has been written, and return what `resume` needs."""
        progress = {
            "elements": self.rows,
            "structure": json.dumps(self._structure),
            "columns": [column.progress() for column in self._columns],
            "shards": self._runs and self._runs.progress(),
        }
        self._syncer.finish()
        sync(self.folder)
        return progress

    def resume(self, progress: dict[str, Any]) -> None:
        self.rows = count(progress["elements"])
        self._start(nest.from_json(json.loads(progress["structure"])))
        for column, described in zip(self._columns, progress["columns"], strict=True):
            column.resume(described, self.rows)
        if progress["shards"]:
            self._runs = self._buffer("shards", "runs", 16)
            self._runs.resume(progress["shards"])
        for path in list(self.folder.iterdir()):
            if path.stem not in self._stems and path.name != READS_JOURNAL:  # begun after the checkpoint
                path.unlink()


def _readable(column: Column) -> Column:
    """The values where they are now. Consecutive rows of an array are written straight from it."""
    if type(column) is Rows and isinstance(column.ids, range) and column.ids.step == 1:
        base, ids = column.base.resolve(column.ids)
        sliceable = isinstance(base, Dense) or (isinstance(base, Jagged) and not column.group)
        if sliceable and isinstance(ids, range) and ids.step == 1:
            return regroup(base.slice(ids.start, ids.stop), column.group)
        column = Rows(base, ids, column.group, base.device)
    return load_in_place(column)
