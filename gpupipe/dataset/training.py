"""Feeding training loops, on one rank or many."""

from gpupipe.dataset.base import DatasetBase


class Training(DatasetBase):
    pass
