"""Datasets of images."""

from gpupipe.dataset.base import DatasetBase


class Images(DatasetBase):
    pass
