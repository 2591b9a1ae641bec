"""Lightning fetches a batch ahead of a loader that has no length.

It saves the loader's state all the same, and on a resume it fetches before it calls `set_epoch`. It offers no way to
ask about either, so the loader looks for Lightning among its callers.
"""

import inspect
import weakref
from typing import Any

_MOST_CALLERS = 12


class Lookahead:
    def __init__(self, fetcher: Any, epoch: int | None) -> None:
        self._fetcher = weakref.ref(fetcher)
        # The epoch that a fit is about to begin with, if this is its first fetch.
        self.epoch = epoch

    @classmethod
    def of_caller(cls) -> "Lookahead | None":
        fetcher = _caller(".loops.fetchers")
        if not hasattr(fetcher, "batches") or fetcher.length is not None:
            return None
        loop = _caller(".loops.fit_loop")
        return cls(fetcher, None if loop is None else loop.epoch_progress.current.processed)

    @property
    def holds_batch(self) -> bool:
        """Whether the last batch that the loader gave has not been trained on yet."""
        fetcher = self._fetcher()
        return fetcher is not None and bool(fetcher.batches)


def _caller(module: str) -> Any:
    """`self` in the nearest calling method from a module whose name ends so."""
    frame = inspect.currentframe()
    for _ in range(_MOST_CALLERS):
        frame = frame and frame.f_back
        if frame is not None and frame.f_globals.get("__name__", "").endswith(module):
            return frame.f_locals.get("self")
    return None
