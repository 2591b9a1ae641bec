"""`CheckpointManager`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from gpupipe.checkpoint.checkpoint import Checkpoint, capture, restore
from gpupipe.core.arguments import integer
from gpupipe.iteration.launcher import detect_rank
from gpupipe.storage.checkpoints.rotation import Rotation
from gpupipe.storage.durable import local_path


def _one_of_several_ranks() -> bool:
    try:
        return detect_rank()[1] > 1
    except ValueError:  # half-set variables are no reason to lose a checkpoint
        return False


class CheckpointManager:
    """Numbered checkpoints in `directory`, of which the newest `max_to_keep` are kept (all, for None)."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        directory: Any,
        max_to_keep: int | None = 5,
        *,
        checkpoint_name: str = "ckpt",
        init_fn: Callable[[], object] | None = None,
    ) -> None:
        if not isinstance(checkpoint, Checkpoint):
            raise TypeError(f"CheckpointManager needs a gpupipe Checkpoint, not {type(checkpoint).__name__}")
        folder = local_path("CheckpointManager", directory)
        self.checkpoint, self.directory = checkpoint, str(folder)
        self._rotation = Rotation(folder, max_to_keep, "CheckpointManager", checkpoint_name)
        self._init_fn = init_fn
        self._turn = self._rotation.last_turn()

    @property
    def checkpoints(self) -> list[str]:
        """Oldest first."""
        return list(map(str, self._rotation.prefixes()))

    @property
    def latest_checkpoint(self) -> str | None:
        return next(reversed(self.checkpoints), None)

    def save(self, checkpoint_number: Any = None) -> str:
        """Write the next checkpoint and return its path. When every rank calls this, the first to arrive writes."""
        number = None if checkpoint_number is None else integer("save", "checkpoint_number", checkpoint_number)
        self._turn += 1
        shared_turn = self._turn if _one_of_several_ranks() else None
        return str(self._rotation.save(number, *capture(self.checkpoint), shared_turn))

    def restore_or_initialize(self) -> str | None:
        """Restore the latest checkpoint and return its path, or return None if there is none.

        Raises `CheckpointError`, and changes nothing, unless it and the objects match key for key.
        """

        def read(prefix: Path) -> str:
            turn = self._rotation.turn_of(prefix)
            restore(self.checkpoint, prefix, strict=True)
            # Or a rank's next save would be taken for one that another rank has made already.
            self._turn = max(self._turn, turn)
            return str(prefix)

        path = self._rotation.latest(read)
        if path is None and self._init_fn is not None:
            self._init_fn()
        return path
