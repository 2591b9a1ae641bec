"""Where each shard's rows are. Rows are stored as they came, in runs that belong to one shard."""

import numpy as np

from gpupipe.core.forking import cached_property
from gpupipe.core.ragged import offsets_of


class Shards:
    def __init__(self, runs: np.ndarray, rows: int) -> None:
        """`runs` has a shard id and a length for each run, in stored order."""
        ids, lengths = runs.T
        stored = offsets_of(lengths)
        if (lengths < 1).any() or (lengths > rows).any() or stored.min() < 0 or stored[-1] != rows:
            raise ValueError("its shards do not add up to its elements")
        order = np.argsort(ids, kind="stable")
        # Counted as if shard came after shard.
        self._run_starts = offsets_of(lengths[order])
        self._shifts = stored[order] - self._run_starts[:-1]
        self.ids, first_runs = np.unique(ids[order], return_index=True)
        self._starts = self._run_starts[first_runs]
        self.sizes = np.diff(self._starts, append=rows)

    def __len__(self) -> int:
        return len(self.ids)

    def rows_of(self, shard: int | np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The stored rows at these positions of the `shard`th shard."""
        counted = self._starts[shard] + positions
        return counted + self._shifts[np.searchsorted(self._run_starts, counted, "right") - 1]

    @cached_property
    def _stages(self) -> tuple[np.ndarray, ...]:
        """Between one shard running out and the next, the same shards take turns."""
        ends = np.unique(self.sizes)
        members = [np.flatnonzero(self.sizes >= end) for end in ends]
        widths, first_rounds = np.array(list(map(len, members))), np.append(0, ends[:-1])
        starts = offsets_of((ends - first_rounds) * widths)
        return starts, widths, first_rounds, offsets_of(widths), np.concatenate(members)

    def round_robin(self, positions: np.ndarray) -> np.ndarray:
        """The stored rows at these positions of one element from each shard in turn."""
        starts, widths, first_rounds, member_starts, members = self._stages
        stage = np.searchsorted(starts, positions, "right") - 1
        rounds, turn = np.divmod(positions - starts[stage], widths[stage])
        return self.rows_of(members[member_starts[stage] + turn], first_rounds[stage] + rounds)
