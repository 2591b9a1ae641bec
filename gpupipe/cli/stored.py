"""`gpupipe inspect` and `gpupipe verify`, for saved datasets, caches, snapshots, checkpoints and array files."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from gpupipe.checkpoint.reader import CheckpointReader
from gpupipe.core import nest
from gpupipe.core.errors import DataLossError
from gpupipe.core.node import UNKNOWN_SPEC
from gpupipe.storage import filesystem
from gpupipe.storage.checkpoints.files import index_of, prefix_of
from gpupipe.storage.checkpoints.rotation import LISTING, Rotation
from gpupipe.storage.datasets.generations import MANIFEST
from gpupipe.storage.datasets.reader import SavedDataset, location_of, open_dataset
from gpupipe.storage.tensor_file import TensorFile

Stored = SavedDataset | CheckpointReader | TensorFile


def add_commands(commands: Any) -> None:
    for name, summary, report in (
        ("inspect", "describe a saved dataset, checkpoint or array file", _describe),
        ("verify", "check every byte of a saved dataset, checkpoint or array file", _verify),
    ):
        parser = commands.add_parser(name, help=summary)
        parser.add_argument("path", metavar="PATH")
        parser.set_defaults(run=partial(_run, report))


def _run(report: Callable[[Stored], Iterator[str]], arguments: Any) -> int:
    """0 if all is well, 1 if anything is damaged or cannot be read."""
    status = 0
    try:
        found = _find(location_of(arguments.path))
    except (DataLossError, OSError, ValueError) as error:
        return _fail(error)
    for name, open_stored in found.items():
        try:
            print(f"{_printable(name)}: " + "\n  ".join(map(_printable, report(open_stored()))))
        except (DataLossError, OSError, ImportError) as error:
            status = _fail(error)
    return status


def _fail(error: Exception) -> int:
    print(f"gpupipe: {_printable(str(error))}", file=sys.stderr)
    return 1


def _printable(text: str) -> str:
    """Names come from the file, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _find(location: str) -> dict[str, Callable[[], Stored]]:
    """Everything at a path, with how to open it."""
    if filesystem.is_remote(location):
        return {location: partial(open_dataset, location)}
    path = Path(location)
    path = path.parent if path.name in (MANIFEST, LISTING) and path.is_file() else path
    prefix = prefix_of("inspect", path)
    if index_of(prefix).is_file():
        return {str(prefix): partial(CheckpointReader, prefix)}
    if path.is_file():
        return {location: partial(TensorFile, path)}
    manifests = [*path.glob(MANIFEST), *sorted(path.glob(f"*/{MANIFEST}"))]
    found: dict[str, Callable[[], Stored]] = {
        str(each.parent): partial(open_dataset, str(each.parent)) for each in manifests
    }
    if path.is_dir():
        listed = Rotation(path, None, "inspect").prefixes() if (path / LISTING).is_file() else []
        for each in (*listed, *(prefix_of("inspect", index) for index in sorted(path.glob("*.index")))):
            found[str(each)] = partial(CheckpointReader, each)
    if not found:
        raise FileNotFoundError(f"there is no saved dataset, checkpoint or array file at {location}")
    return found


def _verify(stored: Stored) -> Iterator[str]:
    stored.verify()
    unchecked = isinstance(stored, TensorFile) and stored.checksum is None
    yield "sizes are right; another program wrote it, so it has no checksums" if unchecked else "ok"


def _describe(stored: Stored) -> Iterator[str]:
    if isinstance(stored, CheckpointReader):
        yield f"checkpoint of {len(stored.shapes)} values"
        yield from (f"{key}: {_dtype(stored.dtypes[key])} {shape}" for key, shape in stored.shapes.items())
    elif isinstance(stored, TensorFile):
        yield f"safetensors file of {len(stored.specs)} arrays"
        yield from (f"{name}: {_dtype(spec.dtype)} {spec.shape}" for name, spec in sorted(stored.specs.items()))
    else:
        kind = "cache" if "fingerprint" in stored.manifest else "dataset"
        yield f"{kind} of {stored.rows} elements, format version {stored.manifest['version']}"
        yield f"shards: {stored.shard_count}"
        yield f"compression: {stored.compression or 'none'}"
        on_disk, whole = sum(each.file.size for each in stored.blocks), sum(each.size for each in stored.blocks)
        yield f"bytes: {on_disk} on disk, {whole} loaded"
        if stored.element_spec is not UNKNOWN_SPEC:
            specs, structure = nest.flatten(stored.element_spec)
            yield from (f"{label}: {spec}" for label, spec in zip(nest.labels(structure), specs, strict=True))


def _dtype(dtype: Any) -> str:
    return {"S": "text", "O": "value"}.get(dtype.kind, str(dtype))
