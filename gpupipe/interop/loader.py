"""What `as_torch` and `as_jax` return."""

import copy
from typing import Any, Self

from gpupipe.core.arguments import integer
from gpupipe.core.errors import CheckpointError
from gpupipe.core.node import Node, length_of
from gpupipe.interop.converter import Converter
from gpupipe.interop.epoch import Epoch
from gpupipe.interop.lightning import Lookahead
from gpupipe.iteration.ranks import check_ranks, rank_shards
from gpupipe.iteration.saved import Saved, ranks_of, read_state, write_state
from gpupipe.plan.passes import Passes

STATE_FORMAT = "gpupipe.loader"


class Loader:
    """Each `iter` gives one epoch, from its first `next` on.

    An epoch that is left early is followed by the next one, but a peek at its first batch is not an epoch.
    """

    def __init__(self, node: Node, converter: Converter) -> None:
        check_ranks(node, rank_shards(node))
        self._node, self._converter = node, converter
        self._passes = Passes(node)
        self._current: Epoch | None = None
        # The epoch of `_current`, or the one to come if there is none.
        self._number = 0
        self._pinned = False
        # Set when `set_epoch` names the epoch that is under way.
        self._again = False
        # The state that epoch `_number` goes on from.
        self._restored: dict[str, Any] | None = None

    def __iter__(self) -> "LoaderIterator":
        return LoaderIterator(self)

    def __len__(self) -> int:
        return length_of(self._node, "loader")

    def __bool__(self) -> bool:
        return True

    @property
    def epoch(self) -> int:
        """The epoch under way. It advances as the last batch is given."""
        return self._number + (self._current is not None and self._current.is_over())

    def set_epoch(self, epoch: int) -> None:
        """Make the order and the random draws those of `epoch`. A place restored within that epoch is kept."""
        epoch = integer("set_epoch", "epoch", epoch, minimum=0)
        self._pinned = True
        if epoch == self._number == self.epoch:
            self._again = self._current is not None
        else:
            self._move_to(epoch)

    @property
    def sampler(self) -> Self:
        """Where Lightning, and loops written for `DataLoader`, look for `set_epoch`."""
        return self

    def _move_to(self, number: int) -> None:
        self._current, self._number, self._again, self._restored = None, number, False, None

    def _begin(self) -> Epoch:
        lookahead = Lookahead.of_caller()
        if lookahead is not None and lookahead.epoch is not None and not self._pinned:
            self.set_epoch(lookahead.epoch)
        last = self._current
        if last is not None and not last.is_peek():
            self._move_to(self.epoch if self._again else self._number + 1)
        epoch = Epoch(self._node, self._converter, self._number, self._pinned)
        if self._restored is not None:
            epoch.load_state_dict(self._restored["iterator"])
            # On other ranks the count of steps says nothing about how many are left.
            same = self._restored["ranks"] == ranks_of(self._node)
            epoch.earlier_calls = self._restored["steps"] if same else max(self._node.cardinality, 0)
        epoch.lookahead = lookahead
        self._current, self._again = epoch, False
        return epoch

    def state_dict(self) -> dict[str, Any]:
        """The epoch and the place in it, as plain data."""
        current = self._current
        if current is None and self._restored is not None:
            return copy.deepcopy(self._restored) | {"pinned": self._pinned}
        over = current is not None and current.is_over()
        if current is None or (over and not current.others_go_on()):
            iterator = write_state(self._node, Saved("new", Passes.describe(self._passes.upcoming())))
            number, steps = self._number + over, 0
        else:
            iterator, number, steps = current.state_dict(), self._number, current.steps
        if iterator["stage"] == "new":
            iterator.pop("ranks", None)  # between epochs all ranks are alike
        return {
            "format": STATE_FORMAT,
            "epoch": number,
            "pinned": self._pinned,
            "steps": steps,
            "ranks": ranks_of(self._node),
            "iterator": iterator,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Make the next `iter` go on from where `state_dict` was called."""
        fields = {"epoch": int, "pinned": bool, "steps": int, "ranks": list, "iterator": dict}
        if not isinstance(state, dict) or state.get("format") != STATE_FORMAT:
            raise CheckpointError("this is not the state of a gpupipe loader")
        if damaged := [name for name, kind in fields.items() if not isinstance(state.get(name), kind)]:
            raise CheckpointError(f"the loader state is damaged: it has no valid {damaged[0]!r}")
        saved = read_state(self._node, state["iterator"], len(self._passes))
        self._passes.rewind(saved.passes)
        self._move_to(state["epoch"])
        self._pinned = state["pinned"]
        self._restored = copy.deepcopy(state) if saved.stage == "running" else None

    def close(self) -> None:
        """Stop the threads and generators of an epoch that was left early."""
        if self._current is not None:
            self._current.close()


class LoaderIterator:
    """Frameworks call `iter` just to see that they can, so the epoch is chosen at the first `next`."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader
        self._epoch: Epoch | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._epoch is None:
            self._epoch = self._loader._begin()
        return self._epoch.step()

    def state_dict(self) -> dict[str, Any]:
        return self._loader.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._loader.load_state_dict(state)
        self._epoch = None

    def close(self) -> None:
        if self._epoch is not None:
            self._epoch.close()
