"""Datasets from files that other programs wrote."""

from gpupipe.dataset.base import DatasetBase


class Files(DatasetBase):
    pass
