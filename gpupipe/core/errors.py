"""The errors that gpupipe raises itself."""


class SpecError(ValueError, TypeError):
    """An element's structure, shape or dtype is not what an operation needs."""


class DataLossError(Exception):
    """Stored data is truncated, altered or missing."""


class CheckpointError(Exception):
    """A state or checkpoint does not fit what it is restored into."""


class DeviceError(RuntimeError):
    """A device is missing, unusable or out of memory, or cannot hold a component."""


def with_position(error: Exception, operation: str, position: int) -> Exception:
    """`error`, ready to stand in for the element at `position`."""
    if isinstance(error, StopIteration):
        # Raised as it is, it would end the user's loop early without a word.
        cause, error = error, RuntimeError(f"StopIteration escaped from the function given to {operation}")
        error.__cause__ = cause
    error.add_note(f"gpupipe: raised in {operation} at element {position}")
    return error
