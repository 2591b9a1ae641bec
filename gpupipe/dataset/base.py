"""What every part of the `Dataset` API builds on."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

from gpupipe.core.arrays import HOST
from gpupipe.core.node import Node, length_of
from gpupipe.core.values import NestedDataset
from gpupipe.iteration.iterator import DatasetIterator
from gpupipe.ops.to_device import ToDevice
from gpupipe.plan.explain import explain
from gpupipe.plan.specs import element_spec, static_spec

T = TypeVar("T")


class DatasetBase(NestedDataset):
    def __init__(self, node: Node) -> None:
        self.node = node

    @classmethod
    def _of(cls, node: Node) -> Self:
        """A plain `Dataset`, also when `cls` is a subclass with a constructor of its own."""
        return NestedDataset.of(node)  # type: ignore[return-value]

    @classmethod
    def _checked(cls, node: Node) -> Self:
        """Like `_of`, but refuses elements that are already known not to suit the operation."""
        static_spec(node)
        return cls._of(node)

    def __iter__(self) -> DatasetIterator:
        return DatasetIterator(self.node)

    def as_numpy_iterator(self) -> DatasetIterator:
        """An iterator whose arrays are all on the host."""
        return DatasetIterator(self.node if self.node.device == HOST else ToDevice(self.node, HOST))

    @property
    def element_spec(self) -> Any:
        """A nest of specs. After a function that cannot be traced, it is found by running one element."""
        return element_spec(self.node)

    def cardinality(self) -> int:
        """The number of elements, `INFINITE_CARDINALITY` or `UNKNOWN_CARDINALITY`."""
        return self.node.cardinality

    def __len__(self) -> int:
        return length_of(self.node, "dataset")

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<gpupipe.Dataset ending in {self.node.label}>"

    def apply(self, transformation_func: Callable[[Self], T]) -> T:
        """`transformation_func(self)`, for use in a chain."""
        return transformation_func(self)

    def explain(self) -> str:
        """Each operation as it will run, and why a function is not lifted."""
        return explain(self.node)


def node_of(operation: str, dataset: Any) -> Node:
    if not isinstance(dataset, DatasetBase):
        raise TypeError(f"{operation} needs a gpupipe Dataset, not {type(dataset).__name__}")
    return dataset.node
