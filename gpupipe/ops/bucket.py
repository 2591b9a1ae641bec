"""The second half of `bucket_by_sequence_length`: each window becomes one padded batch."""

from collections.abc import Sequence
from typing import Any

from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.errors import SpecError
from gpupipe.core.node import Node
from gpupipe.core.spec import as_shape
from gpupipe.devices.loading import load_column
from gpupipe.ops.batch import Batch
from gpupipe.ops.padded_batch import PaddedBatch, per_component
from gpupipe.ops.unary import ReadingCursor
from gpupipe.ops.windows import window_tables


class BucketBatch(Node):
    source: Node
    boundaries: tuple[int, ...]
    batch_sizes: tuple[int, ...]
    padded_shapes: Any
    padding_values: Any
    pad_to_boundary: bool
    no_padding: bool
    drop_remainder: bool

    @property
    def cardinality(self) -> int:
        return self.source.cardinality

    def batcher(self, shapes: Any) -> Batch:
        if self.no_padding:
            return Batch(self.source, 1, name=self.name)
        return PaddedBatch(self.source, 1, False, shapes, self.padding_values, name=self.name)

    def infer_spec(self, *input_specs: Any) -> Any:
        return self.batcher(self.padded_shapes).infer_spec(input_specs[0][1].element_spec)

    def open(self, context: Context, state: State) -> Cursor:
        return _BucketCursor(self, context, state)


class _BucketCursor(ReadingCursor[BucketBatch]):
    def __init__(self, node: BucketBatch, context: Context, state: State) -> None:
        super().__init__(node, context, state)
        self._batchers: dict[int, Batch] = {}

    def produce(self, max_rows: int) -> Sequence[Chunk] | None:
        position = self.position
        chunk = self.next_chunk(max_rows)
        if chunk is None or chunk.error:
            return None if chunk is None else (chunk,)
        keys = load_column(chunk.columns[0]).values_by_row()
        batches = []
        for key, window in zip(map(int, keys), window_tables(chunk.columns[1]), strict=True):
            if window.rows == self.node.batch_sizes[key] or not self.node.drop_remainder:
                batches += self._batch(key, window, position)
            position += 1
        return batches

    def _batch(self, key: int, window: Chunk, position: int) -> list[Chunk]:
        node = self.node
        if node.pad_to_boundary and key == len(node.boundaries):
            error = SpecError(
                f"bucket_by_sequence_length: with pad_to_bucket_boundary, every element must be shorter than the "
                f"last boundary, {node.boundaries[-1]}; add a larger one"
            )
            return [Chunk.failure(error)]
        if key not in self._batchers:
            shapes = _up_to(node.boundaries[key] - 1, node.padded_shapes, window) if node.pad_to_boundary else None
            self._batchers[key] = node.batcher(node.padded_shapes if shapes is None else shapes)
        return self._batchers[key].batches(window, window.rows, position)


def _up_to(limit: int, padded_shapes: Any, window: Chunk) -> Any:
    """`padded_shapes` with `limit` for every size that is open; where none are given, for the first axis."""
    shapes = []
    given = per_component(window.structure, padded_shapes, "padded_shapes")
    for column, shape in zip(window.columns, map(as_shape, given), strict=True):
        if shape is None:
            sample = getattr(load_column(column.take(range(1))).values_by_row()[0], "shape", ())
            shape = (None, *sample[1:]) if sample else ()
        shapes.append([limit if size is None else size for size in shape])
    return window.structure.unflatten(shapes)
