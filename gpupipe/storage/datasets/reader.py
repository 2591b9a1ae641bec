"""Opening a saved dataset."""

import errno
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.errors import SpecError
from gpupipe.core.node import UNKNOWN_SPEC
from gpupipe.core.spec import TensorSpec
from gpupipe.storage import filesystem
from gpupipe.storage.blocks.buffer_file import open_blocks
from gpupipe.storage.blocks.buffers import open_buffers
from gpupipe.storage.blocks.compression import codec_for
from gpupipe.storage.blocks.mapped import MappedFile, StoredFile
from gpupipe.storage.blocks.remote import RemoteFile, read_remote_manifest
from gpupipe.storage.datasets.column_writer import LAYOUTS
from gpupipe.storage.datasets.columns import Reordered, StoredDense, stored_column
from gpupipe.storage.datasets.generations import MANIFEST
from gpupipe.storage.datasets.shards import Shards
from gpupipe.storage.datasets.writer import covers
from gpupipe.storage.durable import local_path
from gpupipe.storage.forms import spec_from_json
from gpupipe.storage.manifest import count, distrusting, file_name, hex_checksum, open_current, read_manifest


def location_of(path: Any) -> str:
    """A URL, or an absolute local path."""
    text = filesystem.as_path(path)
    return text if filesystem.is_remote(text) else str(local_path("load", text))


def open_dataset(location: str) -> "SavedDataset":
    """Checks every file's size and table now, and its blocks when they are first read."""
    name = filesystem.join(location, MANIFEST)
    read: Callable[[], dict[str, Any]]
    open_file: Callable[[str], StoredFile]
    if filesystem.is_remote(location):
        read, open_file = partial(read_remote_manifest, name, "dataset"), RemoteFile
    else:
        read, open_file = partial(read_manifest, Path(name), "dataset"), lambda name: MappedFile(Path(name))

    def open_files(manifest: dict[str, Any]) -> SavedDataset:
        with distrusting(name):
            return SavedDataset(location, manifest, open_file)

    try:
        return open_current(read, open_files)
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(errno.ENOENT, "there is no saved dataset here, or no save has finished", name) from None


class SavedDataset:
    """One generation. A local one stays readable after it has been saved over."""

    def __init__(self, location: str, manifest: dict[str, Any], open_file: Callable[[str], StoredFile]) -> None:
        self.location, self.manifest = location, manifest
        self.rows = count(manifest["elements"])
        self.compression: str | None = manifest["compression"]
        self.structure = nest.from_json(manifest["structure"])
        self._specs = manifest["specs"] and list(map(spec_from_json, manifest["specs"]))
        self._found = [spec_from_json(column["spec"]) for column in manifest["columns"]]
        width = self.structure.num_leaves
        if len(self._specs or ()) != width or len(self._found) != (width if self.rows else 0):
            raise ValueError("its structure and its columns disagree")

        folder, codec = filesystem.join(location, file_name(manifest["generation"])), codec_for(self.compression)
        roles = [LAYOUTS[column["layout"]] for column in manifest["columns"]]
        entries = [column[role] for column, some in zip(manifest["columns"], roles, strict=True) for role in some]
        entries += [manifest["shards"]] if manifest["shards"] else []
        self.blocks = [
            open_blocks(open_file(filesystem.join(folder, file_name(each["file"]))), each, codec) for each in entries
        ]
        buffers = iter(open_buffers(self.blocks))
        self._columns = [
            stored_column(column, {role: next(buffers) for role in some}, self.rows)
            for column, some in zip(manifest["columns"], roles, strict=True)
        ]
        self.shards = None
        for runs in buffers:
            size = count(runs.blocks.size, most=16 * self.rows)
            self.shards = Shards(runs.span(0, size).view(np.int64).reshape(-1, 2), self.rows)

    @property
    def digest(self) -> str:
        """Differs between datasets with different elements."""
        return hex_checksum(
            json.dumps([self.manifest[key] for key in ("elements", "structure", "columns", "shards")]).encode()
        )

    @property
    def element_spec(self) -> Any:
        if self._specs is None or None in self._specs:
            return UNKNOWN_SPEC
        return self.structure.unflatten(self._specs)

    @property
    def shard_count(self) -> int:
        return min(self.rows, 1) if self.shards is None else len(self.shards)

    def check_spec(self, element_spec: Any) -> None:
        if self._specs is None:
            return
        claims, structure = nest.flatten(element_spec)
        if structure != self.structure:
            given, saved = nest.outline(structure), nest.outline(self.structure)
            raise SpecError(f"load: element_spec is {given}, but {self.location} holds {saved}; leave it out")
        for label, claim, found in zip(nest.labels(structure), claims, self._found or self._specs, strict=True):
            if not isinstance(claim, TensorSpec) or not (
                covers(claim, found) or (not self.rows and covers(found, claim))
            ):
                holds = found or "values of several dtypes"
                raise SpecError(f"load: element_spec has {claim} for {label}, but {self.location} holds {holds}")

    def table(self, shard: int | None = None) -> Chunk:
        """The `shard`th shard, or all shards taking turns."""
        if not self.rows:
            return Chunk(nest.flatten(())[1], (), 0)
        if self.shards is None or len(self.shards) == 1:
            return Chunk(self.structure, self._columns, self.rows)
        rows = self.rows if shard is None else int(self.shards.sizes[shard])
        locate = self.shards.round_robin if shard is None else partial(self.shards.rows_of, shard)
        return Chunk(self.structure, [Reordered(column, rows, locate) for column in self._columns], rows)

    def verify(self) -> None:
        """Check every block, then that offsets and forms describe rows that exist."""
        for blocks in self.blocks:
            blocks.verify()
        for column in self._columns:
            step = int((8 << 20) / (column.row_bytes + 1)) + 1
            for start in range(0, 0 if isinstance(column, StoredDense) else self.rows, step):
                column.resolve(range(start, min(start + step, self.rows)))
