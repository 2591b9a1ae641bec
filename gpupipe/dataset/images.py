"""Datasets of images."""

from collections.abc import Iterable
from typing import Any, Self

from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.map import Map


class Images(DatasetBase):
    # Only on what `from_image_folder` returns: the name of each label.
    class_names: list[str]

    @classmethod
    def from_image_folder(cls, folder: Any, class_names: Iterable[str] | None = None, name: str | None = None) -> Self:
        """`{"image": bytes, "label": int64}` for each image file in `folder/<class>/`, in sorted order.

        Labels number the sorted classes, or `class_names`, which lets a folder that lacks some agree with another.
        """
        from gpupipe.image.folder import scan
        from gpupipe.ops.read_file import read_file
        from gpupipe.storage.filesystem import as_path

        node, classes = scan(as_path(folder), None if class_names is None else list(class_names), name)
        dataset = cls._of(Map(node, read_file, on="image"))
        dataset.class_names = classes
        return dataset
