"""Saving, loading and caching on disk."""

from gpupipe.dataset.base import DatasetBase


class Persistence(DatasetBase):
    pass
