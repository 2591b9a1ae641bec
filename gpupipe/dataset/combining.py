"""Operations over several datasets."""

from typing import Any, Self

from gpupipe.core import nest
from gpupipe.dataset.base import DatasetBase, node_of
from gpupipe.ops.repeat import Concatenate
from gpupipe.ops.zip import Zip
from gpupipe.plan.specs import static_spec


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
        node = Concatenate((self.node, node_of("concatenate", dataset)), name=name)
        static_spec(node)  # refuses elements that do not go together
        return self._of(node)
