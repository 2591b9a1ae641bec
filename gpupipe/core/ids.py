"""Row ids: a range, a stretch of a permutation, or an int64 array. The first two take no memory."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from gpupipe.core.permutation import Permutation


class Shuffled:
    """`start + step * permutation[position]` for each of `positions`."""

    __slots__ = ("permutation", "positions", "start", "step")

    def __init__(self, permutation: Permutation, positions: range, start: int = 0, step: int = 1) -> None:
        self.permutation = permutation
        self.positions = positions
        self.start = start
        self.step = step

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, rows: slice) -> "Shuffled":
        return Shuffled(self.permutation, self.positions[rows], self.start, self.step)


Ids: TypeAlias = range | Shuffled | np.ndarray


def _scale(ids: np.ndarray, start: int, step: int) -> np.ndarray:
    return ids if start == 0 and step == 1 else ids * step + start


def as_array(ids: Ids) -> np.ndarray:
    """The ids on the host. The result may be shared: do not write to it."""
    if isinstance(ids, range):
        return _scale(np.arange(len(ids)), ids.start, ids.step)
    if isinstance(ids, Shuffled):
        return _scale(ids.permutation.over(ids.positions), ids.start, ids.step)
    return ids


def as_slice(rows: range) -> slice:
    return slice(rows.start, rows.stop if rows.stop >= 0 else None, rows.step)


def select(ids: Ids, rows: Ids) -> Ids:
    """`ids[rows]`, symbolic where it can be."""
    if isinstance(rows, range):
        return ids[as_slice(rows)]
    if isinstance(ids, np.ndarray):
        return ids[as_array(rows)]
    if isinstance(ids, Shuffled):
        positions = as_array(select(ids.positions, rows))
        return _scale(ids.permutation.at(positions), ids.start, ids.step)
    if isinstance(rows, Shuffled):
        return Shuffled(rows.permutation, rows.positions, ids.start + ids.step * rows.start, ids.step * rows.step)
    return _scale(rows, ids.start, ids.step)


def spread(rows: Ids, width: int) -> Ids:
    """The ids of the items of `rows`, where every row has `width` of them."""
    if isinstance(rows, range) and rows.step == 1:
        return range(rows.start * width, (rows.start + len(rows)) * width)
    return (as_array(rows)[:, None] * width + np.arange(width)).ravel()


def join(parts: Sequence[Ids]) -> Ids:
    """The parts end to end, symbolic where each continues the one before."""
    joined = parts[0]
    for part in parts[1:]:
        longer = _continued(joined, part)
        if longer is None:
            return np.concatenate([as_array(part) for part in parts])
        joined = longer
    return joined


def _continued(first: Ids, second: Ids) -> range | Shuffled | None:
    if isinstance(first, range) and isinstance(second, range):
        whole = range(first.start, first.start + (len(first) + len(second)) * first.step, first.step)
        return whole if whole[len(first) :] == second else None
    if isinstance(first, Shuffled) and isinstance(second, Shuffled):
        positions = _continued(first.positions, second.positions)
        same = (first.permutation, first.start, first.step) == (second.permutation, second.start, second.step)
        if same and isinstance(positions, range):
            return Shuffled(first.permutation, positions, first.start, first.step)
    return None
