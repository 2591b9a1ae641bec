"""The source of `from_image_folder`: the paths and labels of a folder with one subfolder for each class."""

import os
import unicodedata

import numpy as np
import xxhash

from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense
from gpupipe.core.node import data
from gpupipe.core.text import text_array
from gpupipe.sources.file_list import describe_paths
from gpupipe.sources.table import Table
from gpupipe.storage import filesystem

EXTENSIONS = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm")
# What macOS and Synology put beside photographs, with the same extensions.
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir"}


class ImageFolder(Table):
    paths: tuple[str, ...] = data()
    labels: tuple[int, ...] = data()

    @property
    def label(self) -> str:
        return "from_image_folder"

    def build_table(self) -> Chunk:
        paths = text_array(list(map(os.fsencode, self.paths)))
        return Chunk.of({"image": Dense(paths), "label": Dense(np.array(self.labels, np.int64))})

    def signature(self) -> str:
        labels = xxhash.xxh3_64_hexdigest(np.array(self.labels, "<i8").tobytes())
        return f"{self.op} of {describe_paths(self.paths)} (labels {labels})"


def scan(folder: str, class_names: list[str] | None, name: str | None) -> tuple[ImageFolder, list[str]]:
    """Names are compared with their accents composed, because macOS stores them apart."""
    found = sorted(
        (unicodedata.normalize("NFC", path).split("/"), path)
        for path in filesystem.walk(folder)
        if path.lower().endswith(EXTENSIONS)
        and not any(part.startswith(".") or part in _SYSTEM_FOLDERS for part in path.split("/"))
    )
    # A picture beside the class folders belongs to none of them.
    files = [(parts[0], path) for parts, path in found if len(parts) > 1]
    if not files:
        hint = "; for images without classes, use list_files and gp.read_file" if found else ""
        raise FileNotFoundError(
            f"from_image_folder: {folder} has no subfolder with {', '.join(EXTENSIONS)} files{hint}"
        )
    present = sorted({kind for kind, _ in files})
    classes = present if class_names is None else class_names
    labels = {unicodedata.normalize("NFC", kind): label for label, kind in enumerate(classes)}
    if len(labels) < len(classes):
        raise ValueError("from_image_folder: class_names has a name twice")
    if unknown := [kind for kind in present if kind not in labels]:
        raise ValueError(f"from_image_folder: {folder} has classes that class_names lacks: {unknown}")
    paths = tuple(filesystem.join(folder, path) for _, path in files)
    return ImageFolder(paths, tuple(labels[kind] for kind, _ in files), name=name), classes
