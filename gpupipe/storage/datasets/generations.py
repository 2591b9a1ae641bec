"""A dataset's folder. Each save writes a new generation, and only the manifest says which one is the dataset."""

import errno
import re
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from gpupipe.core.errors import DataLossError
from gpupipe.storage.blocks.buffer_file import JOURNAL_SUFFIX
from gpupipe.storage.durable import WriterLock, make_folder, new_token, sync
from gpupipe.storage.manifest import read_manifest, write_manifest

MANIFEST = "gpupipe.json"
_GENERATION = re.compile(r"data-[0-9a-f]{16}")
# Ours, or left by a file manager or a file system.
_HARMLESS = {f".{MANIFEST}.lock", f".{MANIFEST}.draft", ".DS_Store", "Thumbs.db", "lost+found"}


def is_generation(name: str) -> bool:
    return _GENERATION.fullmatch(name) is not None


class Generations:
    """A writer's hold on the folder."""

    def __init__(self, folder: Path, expected: Collection[str] = ()) -> None:
        """Refuses a folder that holds anything but a dataset and the `expected` names."""
        if folder.exists():
            names = {path.name for path in folder.iterdir()} if folder.is_dir() else {folder.name}
            foreign = sorted(name for name in names - _HARMLESS - set(expected) if not is_generation(name))
            if foreign and MANIFEST not in names:
                problem = f"this is not a saved dataset (it holds {foreign[0]!r}); choose a new or empty folder"
                raise FileExistsError(errno.EEXIST, problem, str(folder))
        make_folder(folder)
        self.folder = folder
        self.lock = WriterLock(folder / MANIFEST)

    def current(self) -> str | None:
        try:
            return str(read_manifest(self.folder / MANIFEST, "dataset").get("generation"))
        except FileNotFoundError:
            return None

    def begin(self) -> Path:
        self.sweep()
        generation = self.folder / f"data-{new_token()}"
        make_folder(generation)
        return generation

    def commit(self, generation: Path, content: dict[str, Any]) -> None:
        """Make `generation`, whose files are synced, the dataset."""
        sync(generation)
        write_manifest(self.folder / MANIFEST, "dataset", {"generation": generation.name, **content})

    def sweep(self, spare: Path | None = None) -> None:
        """Remove what the manifest does not name. If it cannot be read, anything may still be wanted."""
        try:
            current = self.current()
        except DataLossError:
            return
        for path in self.folder.iterdir() if self.folder.is_dir() else ():
            if is_generation(path.name) and path.name != current and path != spare:
                shutil.rmtree(path, ignore_errors=True)
            elif path.name == current:
                for journal in path.glob(f"*{JOURNAL_SUFFIX}"):
                    journal.unlink()

    def release(self, spare: Path | None = None) -> None:
        try:
            if self.lock.held:
                self.sweep(spare)
        finally:
            self.lock.release()
