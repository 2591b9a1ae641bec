"""`Checkpoint`."""

from pathlib import Path
from typing import Any, Self

from gpupipe.checkpoint.capture import Capture
from gpupipe.checkpoint.restore import Restore
from gpupipe.core.errors import CheckpointError
from gpupipe.storage.checkpoints.files import open_checkpoint, prefix_of, write_checkpoint
from gpupipe.storage.checkpoints.tree import Tree

_MOST_LISTED = 10


class Status:
    """What a `read` left over."""

    def __init__(self, prefix: Path, unused: list[str], missing: list[str]) -> None:
        self._prefix = prefix
        # Keys that only the checkpoint has, and keys that only the program has.
        self.unused, self.missing = unused, missing

    def assert_consumed(self) -> Self:
        """Raise `CheckpointError` unless every saved value was restored and every object found its value."""
        self._refuse(self.unused, "has values that nothing in the program takes")
        return self.assert_existing_objects_matched()

    def assert_existing_objects_matched(self) -> Self:
        """Like `assert_consumed`, but the checkpoint may hold more than the program does."""
        self._refuse(self.missing, "has no value for")
        return self

    def expect_partial(self) -> Self:
        """For programs written for TensorFlow, where it silences a warning."""
        return self

    def _refuse(self, keys: list[str], problem: str) -> None:
        if keys:
            more = f" and {len(keys) - _MOST_LISTED} more" if len(keys) > _MOST_LISTED else ""
            raise CheckpointError(f"{self._prefix} {problem}: {', '.join(map(repr, keys[:_MOST_LISTED]))}{more}")


class Checkpoint:
    """Named objects, and the parts of `root`, to write and read together. The names are also attributes."""

    def __init__(self, root: Any = None, **objects: Any) -> None:
        self._root = root
        for name, value in objects.items():
            if hasattr(self, name):
                raise ValueError(f"Checkpoint uses the name {name!r} itself; choose another")
            setattr(self, name, value)

    def write(self, path: Any) -> str:
        """Write `PATH.index` and a safetensors file beside it, replacing an earlier checkpoint in one step."""
        prefix = prefix_of("Checkpoint.write", path)
        write_checkpoint(prefix, *capture(self))
        return str(prefix)

    def read(self, path: Any) -> Status:
        """Restore the objects; arrays in place. If anything does not fit, nothing is changed."""
        return restore(self, prefix_of("Checkpoint.read", path), strict=False)


def _named(checkpoint: Checkpoint) -> dict[str, Any]:
    return {name: value for name, value in vars(checkpoint).items() if name != "_root"}


def capture(checkpoint: Checkpoint) -> tuple[Tree, dict[str, Any]]:
    captured = Capture()
    return captured.top(checkpoint._root, _named(checkpoint)), captured.encoder.arrays


def restore(checkpoint: Checkpoint, prefix: Path, strict: bool) -> Status:
    """With `strict`, anything left over is an error, before anything is changed."""
    planned = Restore(open_checkpoint(prefix))
    objects = _named(checkpoint)
    planned.plan(checkpoint._root, objects)
    status = Status(prefix, planned.unused(), planned.missing)
    if strict:
        status.assert_consumed()
    planned.apply()
    vars(checkpoint).update(objects)
    return status
