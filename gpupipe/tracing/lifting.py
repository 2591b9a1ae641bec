"""Running a pure per-element function on whole chunks."""

from collections.abc import Callable
from typing import Any

from gpupipe.core.chunk import Chunk
from gpupipe.core.node import UNKNOWN_SPEC


class Lifter:
    """A function that is proven pure, for one pass."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def apply(self, chunk: Chunk) -> Chunk | None:
        """The result for every element, or None if this chunk, left unchanged, must run per element."""
        return None

    def result_spec(self, element_spec: Any) -> Any:
        return UNKNOWN_SPEC

    def obstacle(self, element_spec: Any) -> str | None:
        """Why elements like these would run one by one."""
        return "not traced"
