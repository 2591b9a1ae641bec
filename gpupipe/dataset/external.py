"""Datasets from the user's own Python objects."""

from gpupipe.dataset.base import DatasetBase


class External(DatasetBase):
    pass
