"""Lifting a function that builds a dataset: all the datasets of a chunk at once, without building any.

The function is called with placeholders. If what it builds is one of a few shapes, such as
`from_tensor_slices(x)` or `window.batch(n)`, the same steps are applied to whole columns.
"""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Rows
from gpupipe.core.context import Context
from gpupipe.core.cursor import State
from gpupipe.core.errors import SpecError
from gpupipe.core.nest import Structure
from gpupipe.core.node import UNKNOWN_SPEC, Node, walk
from gpupipe.core.ragged import offsets_of
from gpupipe.core.spec import DatasetSpec
from gpupipe.core.values import NestedDataset, Placeholder, PlaceholderUsed
from gpupipe.ops.batch import Batch
from gpupipe.ops.padded_batch import PaddedBatch
from gpupipe.ops.repeat import Repeat
from gpupipe.ops.select import Skip, Take
from gpupipe.ops.unbatch import unbatched, unbatched_spec
from gpupipe.ops.windows import Windows, runs
from gpupipe.ops.zip import Zip
from gpupipe.sources.arrays import Tensor, TensorSlice

_MOST_REPEATS = 1 << 12


class _Irregular(Exception):
    """This chunk's datasets must be run one by one."""


class _WindowPlaceholder(Node):
    index: int

    @property
    def cardinality(self) -> int:
        raise PlaceholderUsed

    def open(self, context: Context, state: State) -> NoReturn:
        raise PlaceholderUsed

    def infer_spec(self, *input_specs: Any) -> Any:
        raise PlaceholderUsed


def sketch(function: Callable[..., Any], structure: Structure, are_datasets: Sequence[bool]) -> Node | None:
    """What a pure `function` builds for any element, if that can run on whole chunks."""
    element = structure.unflatten(
        NestedDataset.of(_WindowPlaceholder(index)) if is_dataset else Placeholder(index)
        for index, is_dataset in enumerate(are_datasets)
    )
    try:
        root = (function(*element) if nest.is_spread(structure) else function(element)).node
        return root if all(map(_is_supported, walk(root, captured=False))) else None
    except Exception:
        return None


def _is_supported(node: Node) -> bool:
    if isinstance(node, Tensor | TensorSlice):
        leaves = nest.flatten(node.tensors)[0]
        return all(isinstance(leaf, Placeholder) for leaf in leaves)
    if isinstance(node, Repeat):
        return node.count is not None and node.count <= _MOST_REPEATS
    return type(node) in (_WindowPlaceholder, Batch, PaddedBatch, Zip, Take, Skip)


def are_windows(chunk: Chunk) -> tuple[bool, ...]:
    return tuple(isinstance(column, Rows) and isinstance(column.base, Windows) for column in chunk.columns)


def sketched_spec(function: Callable[..., Any], element_spec: Any) -> Any:
    specs, structure = nest.flatten(element_spec)

    def spec_of(node: Node) -> Any:
        if isinstance(node, _WindowPlaceholder):
            return specs[node.index].element_spec
        if isinstance(node, Tensor | TensorSlice):
            whole = nest.map_leaves(lambda leaf: specs[leaf.index], node.tensors)
            return whole if isinstance(node, Tensor) else unbatched_spec(whole)
        return node.infer_spec(*map(spec_of, node.inputs))

    root = sketch(function, structure, [isinstance(spec, DatasetSpec) for spec in specs])
    return UNKNOWN_SPEC if root is None else spec_of(root)


def expand(root: Node, chunk: Chunk) -> tuple[Chunk, np.ndarray] | None:
    """The elements of all the chunk's datasets end to end, perhaps none, and how many each has."""
    try:
        return _expand(root, chunk)
    except (_Irregular, SpecError):
        return None


def _expand(node: Node, chunk: Chunk) -> tuple[Chunk, np.ndarray]:
    if isinstance(node, _WindowPlaceholder):
        column: Any = chunk.columns[node.index]
        return column.base.flattened(column.ids)
    if isinstance(node, Tensor | TensorSlice):
        # Through ids, so that a component used twice is two arrays and the chunk is left as it is.
        picked = nest.map_leaves(lambda leaf: chunk.columns[leaf.index].take(range(chunk.rows)), node.tensors)
        return (
            (Chunk.of(picked), np.ones(chunk.rows, np.int64)) if type(node) is Tensor else unbatched(Chunk.of(picked))
        )
    parts = [_expand(before, chunk) for before in node.inputs]
    flat, lengths = parts[0]
    if isinstance(node, Zip):
        if any((other != lengths).any() for _, other in parts):
            raise _Irregular
        return Chunk.of(node.structure.unflatten(part.nested for part, _ in parts), flat.rows), lengths
    if isinstance(node, Batch):
        return _batched(node, flat, lengths)
    starts = offsets_of(lengths)[:-1]
    if isinstance(node, Repeat):
        assert node.count is not None
        return flat.take(runs(starts.repeat(node.count), lengths.repeat(node.count))), lengths * node.count
    assert isinstance(node, Take | Skip)
    head = np.minimum(lengths, node.count)
    starts, lengths = (starts, head) if isinstance(node, Take) else (starts + head, lengths - head)
    return flat.take(runs(starts, lengths)), lengths


def _batched(node: Batch, flat: Chunk, lengths: np.ndarray) -> tuple[Chunk, np.ndarray]:
    size = node.batch_size
    if not node.drop_remainder and 0 < lengths[0] < size and (lengths == lengths[0]).all():
        size = int(lengths[0])
    if (spare := lengths % size).any():
        if not node.drop_remainder:
            raise _Irregular
        flat = flat.take(runs(offsets_of(lengths)[:-1], lengths - spare))
    if not flat.rows:
        return flat, lengths // size
    return flat.with_columns(node.join_columns(flat, size), flat.rows // size), lengths // size
