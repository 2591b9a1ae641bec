"""Seeing a pipeline run."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from gpupipe.core import arguments
from gpupipe.core.cursor import ALL_ROWS
from gpupipe.dataset.base import DatasetBase
from gpupipe.ops.progress import Progress

if TYPE_CHECKING:
    from gpupipe.profiling.report import Profile


class Inspection(DatasetBase):
    def profile(
        self, elements: int | None = None, *, seconds: float = 5.0, step: Callable[[Any], object] | None = None
    ) -> "Profile":
        """Time each stage over one pass, or until `elements` or `seconds` run out. It does not count as a pass.

        `step` is called with each element, and is timed beside the pipeline.
        """
        from gpupipe.profiling.run import profile

        limit = ALL_ROWS if elements is None else arguments.integer("profile", "elements", elements, minimum=1)
        if not seconds > 0:
            raise ValueError(f"profile: seconds must be above 0, not {seconds}")
        return profile(self.node, limit, seconds, None if step is None else arguments.function("profile", "step", step))

    def progress(self, desc: str | None = None, *, name: str | None = None, **options: Any) -> Self:
        """Show a bar that counts the elements passing this point. `options` go to tqdm."""
        return self._of(Progress(self.node, options if desc is None else {"desc": desc, **options}, name=name))
