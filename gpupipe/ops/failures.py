"""Finding the elements that are to blame when work on a whole chunk fails."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter

from gpupipe.core.chunk import Chunk
from gpupipe.core.errors import DataLossError, SpecError, with_position


def isolating_failures(
    work: Callable[[Chunk, int], Sequence[Chunk]],
    chunk: Chunk,
    position: int,
    operation: str,
    together: int = 1,
    samples: Callable[[Chunk], int] = attrgetter("rows"),
) -> Iterator[Chunk]:
    """The results of `work(chunk, position)`, with a failure for each `together` rows that it refuses.

    Halving leaves the good rows in long runs. `samples` is how many positions a chunk takes up.
    """
    try:
        results: Sequence[Chunk] | None = work(chunk, position)
    except (SpecError, DataLossError) as error:
        results = [Chunk.failure(with_position(error, operation, position))] if chunk.rows <= together else None
    if results is not None:
        yield from results
        return
    half = chunk.rows // together // 2 * together
    first, second = chunk.slice(0, half), chunk.slice(half, chunk.rows)
    yield from isolating_failures(work, first, position, operation, together, samples)
    yield from isolating_failures(work, second, position + samples(first), operation, together, samples)
