"""Seeing a pipeline run."""

from gpupipe.dataset.base import DatasetBase


class Inspection(DatasetBase):
    pass
