"""A bar for long writes, shown only at a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

DELAY_SECONDS = 1.0


@contextmanager
def progress_bar(path: Path, total: int | None, unit: str, initial: int = 0) -> Iterator[Callable[[int], object]]:
    """Gives a function that takes how much more has been written."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda amount: None
        return
    from tqdm import tqdm

    with tqdm(
        desc=f"saving {path.name}", total=total, initial=initial, unit=unit, unit_scale=True, delay=DELAY_SECONDS
    ) as bar:
        yield bar.update
