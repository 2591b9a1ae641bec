"""A checkpoint on disk: `PREFIX.index`, a manifest with the tree, and the tensor file that it names."""

import errno
import glob
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from gpupipe.core.errors import DataLossError
from gpupipe.storage.checkpoints.tree import Decoder, Tree
from gpupipe.storage.durable import WriterLock, draft_of, local_path, make_folder, new_token, sync
from gpupipe.storage.manifest import distrusting, file_name, open_current, read_manifest, write_manifest
from gpupipe.storage.tensor_file import TensorFile, write_tensor_file

INDEX_SUFFIX = ".index"


def prefix_of(operation: str, path: Any) -> Path:
    """A checkpoint may also be named by its index file."""
    prefix = local_path(operation, path)
    return prefix.with_suffix("") if prefix.suffix == INDEX_SUFFIX else prefix


def index_of(prefix: Path) -> Path:
    return prefix.with_name(prefix.name + INDEX_SUFFIX)


def _data_files(prefix: Path) -> list[Path]:
    return list(prefix.parent.glob(f"{glob.escape(prefix.name)}.data-{'[0-9a-f]' * 16}.safetensors"))


def write_checkpoint(prefix: Path, tree: Tree, arrays: Mapping[str, Any]) -> None:
    """Replace the checkpoint at `prefix` in one step."""
    index = index_of(prefix)
    make_folder(prefix.parent)
    with WriterLock(index):
        _refuse_foreign(index)
        _sweep(prefix)
        data = prefix.with_name(f"{prefix.name}.data-{new_token()}.safetensors")
        try:
            digest = write_tensor_file(data, arrays)
            sync(prefix.parent)
            write_manifest(index, "checkpoint", {"data": data.name, "data_checksum": digest, "tree": tree})
        finally:
            _sweep(prefix)


def _refuse_foreign(index: Path) -> None:
    """TensorFlow's checkpoints have such a file too."""
    if index.exists() and not _data_files(index.with_suffix("")):
        try:
            read_manifest(index, "checkpoint")
        except DataLossError:
            raise FileExistsError(errno.EEXIST, "this is not gpupipe's; choose another path", str(index)) from None


def _sweep(prefix: Path) -> None:
    try:
        current = read_manifest(index_of(prefix), "checkpoint").get("data")
    except FileNotFoundError:
        current = None
    except DataLossError:
        return
    for path in _data_files(prefix):
        if path.name != current:
            path.unlink(missing_ok=True)


def remove_checkpoint(prefix: Path) -> None:
    index = index_of(prefix)
    with WriterLock(index):
        for path in (index, draft_of(index), *_data_files(prefix)):
            path.unlink(missing_ok=True)


def open_checkpoint(prefix: Path, as_numpy: bool = False) -> Decoder:
    index = index_of(prefix)

    def open_files(manifest: dict[str, Any]) -> Decoder:
        with distrusting(index):
            file = TensorFile(index.with_name(file_name(manifest["data"])))
            if file.checksum is None or file.checksum != manifest["data_checksum"]:
                raise DataLossError(f"{file.path} is not the file that {index} was written with")
            return Decoder(manifest["tree"], file, index, as_numpy)

    try:
        return open_current(partial(read_manifest, index, "checkpoint"), open_files)
    except FileNotFoundError:
        raise FileNotFoundError(errno.ENOENT, "there is no checkpoint here", str(index)) from None
