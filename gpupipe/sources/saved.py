"""`load`."""

from collections.abc import Callable
from typing import Any

from gpupipe.core.chunk import Chunk
from gpupipe.core.errors import DataLossError
from gpupipe.core.forking import cached_property
from gpupipe.core.node import Node, tuning
from gpupipe.core.values import NestedDataset
from gpupipe.sources.table import Table
from gpupipe.storage.datasets.reader import SavedDataset, open_dataset


class Load(Table):
    # The elements are known by their digest, so a state still fits after the folder has moved.
    digest: str
    # One shard's place among the shards, or None for all of them in turn.
    shard: int | None = None
    location: str = tuning(default="")
    spec: Any = tuning(default=None)

    @classmethod
    def of(cls, saved: SavedDataset, shard: int | None = None, spec: Any = None, name: str | None = None) -> "Load":
        node = cls(saved.digest, shard, saved.location, spec, name=name)
        vars(node)["saved"] = saved
        return node

    @cached_property
    def saved(self) -> SavedDataset:
        """Opened anew only where the node was copied, as to another process."""
        saved = open_dataset(self.location)
        if saved.digest != self.digest:
            raise DataLossError(f"{self.location} has been saved over since it was loaded; load it again")
        return saved

    def __getstate__(self) -> dict[str, Any]:
        return self.parameters()

    def build_table(self) -> Chunk:
        return self.saved.table(self.shard)

    def infer_spec(self, *input_specs: Any) -> Any:
        return self.saved.element_spec if self.spec is None else self.spec

    def explain(self, *input_specs: Any) -> str:
        stored = f"{self.saved.compression} blocks" if self.saved.compression else "blocks"
        return f"{super().explain()}; {stored} are verified when first read"


def shard_datasets(saved: SavedDataset, spec: Any = None) -> list[NestedDataset]:
    # An empty dataset has one empty shard, which carries the spec.
    return [NestedDataset.of(Load.of(saved, shard, spec)) for shard in range(saved.shard_count or 1)]


def read_shards(reader_func: Callable[[Any], Any], shards: Node) -> Node:
    result = reader_func(NestedDataset.of(shards))
    if not isinstance(result, NestedDataset):
        raise TypeError(f"reader_func must return a gpupipe Dataset, not {type(result).__name__}")
    return result.node
