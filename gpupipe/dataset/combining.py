"""Operations over several datasets."""

from collections.abc import Sequence
from typing import Any, Self

from gpupipe.core import arguments, nest
from gpupipe.core.node import Node
from gpupipe.core.random import Stream
from gpupipe.dataset.base import DatasetBase, node_of
from gpupipe.ops.choose import ChooseFromDatasets, SampleFromDatasets
from gpupipe.ops.repeat import Concatenate
from gpupipe.ops.zip import Zip
from gpupipe.sources.range import Counter


class Combining(DatasetBase):
    @classmethod
    def zip(cls, *args: Any, datasets: Any = None, name: str | None = None) -> Self:
        """One element from each of a nest of datasets, until the shortest ends."""
        if bool(args) == (datasets is not None):
            raise TypeError("zip takes datasets as positional arguments or as `datasets`, and not both")
        leaves, structure = nest.flatten(datasets if not args else args[0] if len(args) == 1 else args)
        if not leaves:
            raise ValueError("zip needs at least one dataset")
        return cls._of(Zip(tuple(node_of("zip", leaf) for leaf in leaves), structure, name=name))

    def concatenate(self, dataset: DatasetBase, name: str | None = None) -> Self:
        """This dataset's elements, then those of `dataset`."""
        return self._checked(Concatenate((self.node, node_of("concatenate", dataset)), name=name))

    def enumerate(self, start: int = 0, name: str | None = None) -> Self:
        """(index, element) pairs, counting from `start`."""
        start = arguments.integer("enumerate", "start", start)
        return self.zip(self._of(Counter.starting(start, 1)), self, name=name)

    @classmethod
    def sample_from_datasets(
        cls,
        datasets: Sequence[DatasetBase],
        weights: Sequence[float] | DatasetBase | None = None,
        seed: int | None = None,
        stop_on_empty_dataset: bool = False,
        rerandomize_each_iteration: bool | None = None,
        name: str | None = None,
    ) -> Self:
        """Each element from one of `datasets`, drawn by weight, anew on each pass."""
        operation = "sample_from_datasets"
        sources = _nodes(operation, datasets)
        chances: Any = weights.node if isinstance(weights, DatasetBase) else None
        if chances is None:
            given = [1] * len(sources) if weights is None else weights
            chances = arguments.weights(operation, "weights", given, len(sources))
        stream = Stream(operation, seed, "order", each_pass=rerandomize_each_iteration is not False)
        return cls._checked(SampleFromDatasets(sources, bool(stop_on_empty_dataset), stream, chances, name=name))

    @classmethod
    def choose_from_datasets(
        cls,
        datasets: Sequence[DatasetBase],
        choice_dataset: DatasetBase,
        stop_on_empty_dataset: bool = True,
        name: str | None = None,
    ) -> Self:
        """Each element from the dataset whose index `choice_dataset` gives."""
        operation = "choose_from_datasets"
        sources, guide = _nodes(operation, datasets), node_of(operation, choice_dataset)
        return cls._checked(ChooseFromDatasets(sources, bool(stop_on_empty_dataset), guide, name=name))


def _nodes(operation: str, datasets: Sequence[DatasetBase]) -> tuple[Node, ...]:
    if not isinstance(datasets, Sequence) or not datasets:
        raise ValueError(f"{operation} needs a list of at least one dataset")
    return tuple(node_of(operation, dataset) for dataset in datasets)
