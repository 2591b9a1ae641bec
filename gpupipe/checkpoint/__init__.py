"""Saving and restoring a program's objects: iterators, arrays, models and optimisers."""

from gpupipe.checkpoint.checkpoint import Checkpoint
from gpupipe.checkpoint.manager import CheckpointManager
from gpupipe.checkpoint.objects import checkpoint_name
from gpupipe.checkpoint.reader import read_checkpoint

__all__ = ["Checkpoint", "CheckpointManager", "checkpoint_name", "read_checkpoint"]
