"""A folder of the latest few checkpoints, listed in its file `checkpoint`."""

import glob
import itertools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from gpupipe.core.arguments import integer
from gpupipe.core.errors import DataLossError
from gpupipe.storage.checkpoints.files import INDEX_SUFFIX, remove_checkpoint, write_checkpoint
from gpupipe.storage.checkpoints.tree import Tree
from gpupipe.storage.durable import WriterLock, make_folder
from gpupipe.storage.manifest import count, distrusting, file_name, read_manifest, write_manifest

LISTING = "checkpoint"
T = TypeVar("T")


class Rotation:
    """The series `STEM-NUMBER`, or with no `stem` all of a folder's. Only what the listing has named is removed."""

    def __init__(self, folder: Path, max_to_keep: int | None, operation: str, stem: str | None = None) -> None:
        self.folder, self._listing, self._stem = folder, folder / LISTING, file_name("ckpt" if stem is None else stem)
        self._names = re.compile(".*" if stem is None else re.escape(stem) + r"--?\d+", re.DOTALL)
        self._most = None if max_to_keep is None else integer(operation, "max_to_keep", max_to_keep, minimum=1)

    def _read(self) -> tuple[dict[str, int], set[str]]:
        """The kept checkpoints with their turns, and those that were being written or removed."""
        try:
            listing = read_manifest(self._listing, "checkpoints")
        except FileNotFoundError:
            # The listing is written before any checkpoint, so without it a run would start over and overwrite them.
            if any(self.folder.glob(f"{glob.escape(self._stem)}-*{INDEX_SUFFIX}")) and not self._listing.exists():
                raise DataLossError(
                    f"{self._listing} is missing, but there are checkpoints beside it; read one with Checkpoint.read"
                ) from None
            return {}, set()
        with distrusting(self._listing):
            kept = {file_name(name): count(turn) for name, turn in listing["kept"]}
            return kept, set(map(file_name, listing["unsettled"]))

    def _write(self, kept: dict[str, int], unsettled: set[str]) -> None:
        write_manifest(self._listing, "checkpoints", {"kept": list(kept.items()), "unsettled": sorted(unsettled)})

    def _own(self, kept: dict[str, int]) -> dict[str, int]:
        return {name: turn for name, turn in kept.items() if self._names.fullmatch(name)}

    def prefixes(self) -> list[Path]:
        """Oldest first."""
        return [self.folder / name for name in self._own(self._read()[0])]

    def latest(self, use: Callable[[Path], T]) -> T | None:
        """`use` of the newest checkpoint, or of a newer one if a writer removes that meanwhile."""
        while newest := self.prefixes()[-1:]:
            try:
                return use(newest[0])
            except (FileNotFoundError, DataLossError):
                if self.prefixes()[-1:] == newest:
                    raise
        return None

    def turn_of(self, prefix: Path) -> int:
        return self._read()[0].get(prefix.name, 0)

    def last_turn(self) -> int:
        return max(self._own(self._read()[0]).values(), default=0)

    def save(self, number: int | None, tree: Tree, arrays: Mapping[str, Any], turn: int | None = None) -> Path:
        """Add `STEM-NUMBER`. Writers that pass the same `turn` make one checkpoint, and a late one displaces none."""
        make_folder(self.folder)
        with WriterLock(self._listing):
            listed, unsettled = self._read()
            kept = self._own(listed)
            turn = max(kept.values(), default=0) + 1 if turn is None else turn
            name = file_name(self._free_name(kept, turn) if number is None else f"{self._stem}-{number}")
            after = dict(sorted({**kept, name: turn}.items(), key=lambda item: item[1])[-(self._most or 0) :])
            if kept.get(name) == turn or name not in after:
                return self.folder / name
            self._remove(unsettled - listed.keys())
            # Said first, so that after a crash the next save knows that these files are its own to remove.
            self._write(listed, {name})
            write_checkpoint(self.folder / name, tree, arrays)
            dropped = kept.keys() - after.keys()
            self._write({other: listed[other] for other in listed if other not in kept} | after, dropped)
            self._remove(dropped)
        return self.folder / name

    def _free_name(self, kept: dict[str, int], turn: int) -> str:
        """By the turn, unless a caller gave that number to another checkpoint."""
        names = (f"{self._stem}-{number}" for number in itertools.count(turn))
        return next(name for name in names if kept.get(name, turn) == turn)

    def _remove(self, names: set[str]) -> None:
        for name in names:
            remove_checkpoint(self.folder / name)
