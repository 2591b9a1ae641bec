"""`from_parquet`: row groups are decoded as they are needed, so files may be larger than memory."""

import bisect
import itertools
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from gpupipe.core import nest
from gpupipe.core.chunk import Chunk
from gpupipe.core.context import Context
from gpupipe.core.cursor import Cursor, State
from gpupipe.core.errors import DataLossError, SpecError
from gpupipe.core.forking import cached_property
from gpupipe.core.node import Node, data
from gpupipe.sources import arrow
from gpupipe.sources.file_list import describe_paths
from gpupipe.sources.parquet_files import Footer, is_damage, opened, read_footer
from gpupipe.sources.tabular import check_unique
from gpupipe.storage import filesystem

# PyArrow decodes a column fastest in batches that stay in the cache, but each column of a batch has its cost in Python.
_COLUMN_BYTES, _BATCH_BYTES = 1 << 20, 8 << 20
_MOST_BATCH_ROWS = 1 << 16
_SAMPLE_ROWS = 128
_PANDAS_INDEX = "__index_level_"


class Parquet(Node):
    paths: tuple[str, ...] = data()
    # Columns that are in folders' names: a value for each file.
    partitions: dict[str, list[Any]] = data()
    fill_nulls: Any = data()
    columns: tuple[str, ...] | None = None

    @property
    def label(self) -> str:
        return "from_parquet" + (f" {self.name!r}" if self.name else "")

    @cached_property
    def footers(self) -> list[Footer]:
        return filesystem.for_each(read_footer, self.paths)

    @cached_property
    def starts(self) -> list[int]:
        """The position of each file's first row, then the number of rows."""
        return [0, *itertools.accumulate(sum(rows for rows, _ in footer.groups) for footer in self.footers)]

    @cached_property
    def _partition_values(self) -> dict[str, Any]:
        return {name: pa.array(values) for name, values in self.partitions.items()}

    @cached_property
    def types(self) -> dict[str, Any]:
        """The Arrow type of each column that is read."""
        names = self.columns
        if names is None:
            stored = (name for footer in self.footers for name in footer.schema.names)
            names = (*(name for name in dict.fromkeys(stored) if not name.startswith(_PANDAS_INDEX)), *self.partitions)
        if not names:
            raise SpecError(f"{self.label} needs at least one column")
        return {name: self._common_type(name) for name in names}

    def _common_type(self, name: str) -> Any:
        first_with: dict[Any, str] = {}
        for path, footer in zip(self.paths, self.footers, strict=True):
            if indices := footer.schema.get_all_field_indices(name):
                check_unique([name] * len(indices))
                first_with.setdefault(footer.schema.field(name).type, path)
            elif name in self.partitions:
                first_with.setdefault(self._partition_values[name].type, path)
            else:
                raise SpecError(
                    f"{self.label}: {path} has no column {name!r}; choose columns from {footer.schema.names}"
                )
        first, *others = [kind for kind in first_with if not _is_untyped(kind)] or first_with
        for other in others:
            if _spec_of(other, name, arrow.Fill()) != _spec_of(first, name, arrow.Fill()):
                found = f"{first} in {first_with[first]} but {other} in {first_with[other]}"
                raise SpecError(f"{self.label}: column {name!r} is {found}; read them apart and cast one with map")
        return first

    @cached_property
    def spec(self) -> Any:
        fills = arrow.Fill(self.fill_nulls).of_fields(list(self.types), "the columns read")
        return {name: _spec_of(kind, name, fill) for (name, kind), fill in zip(self.types.items(), fills, strict=True)}

    def infer_spec(self, *input_specs: Any) -> Any:
        return self.spec

    @property
    def cardinality(self) -> int:
        return self.starts[-1]

    def signature(self) -> str:
        files = describe_paths(self.paths, [footer.size for footer in self.footers])
        return f"{self.op}({', '.join(self.types)}) of {self.cardinality} rows in {files}"

    def explain(self, *input_specs: Any) -> str:
        return (
            f"{self.cardinality} rows of {len(self.types)} columns, decoded from {len(self.paths)} files on each pass"
        )

    def open(self, context: Context, state: State) -> Cursor:
        return _ParquetCursor(self, state.get("position", 0))

    def chunks_from(self, position: int) -> Generator[Chunk, None, None]:
        for index in range(bisect.bisect_right(self.starts, position) - 1, len(self.paths)):
            path, footer = self.paths[index], self.footers[index]
            if filesystem.size(path) != footer.size:
                raise DataLossError(f"{path} has changed since from_parquet was called; build the dataset again")
            first = max(position - self.starts[index], 0)
            with opened(path) as file:
                start = 0
                for group, (rows, _) in enumerate(footer.groups):
                    if start + rows > first and rows:
                        yield from self._read_group(file, index, group, start, first)
                    start += rows

    def _stored(self, index: int) -> list[str]:
        names = set(self.footers[index].schema.names)
        return [name for name in self.types if name in names]

    @cached_property
    def _row_bytes(self) -> float:
        """The decoded size of the first rows. A footer's sizes are far smaller when long values repeat."""
        index = bisect.bisect_right(self.starts, 0) - 1
        group = next(group for group, (rows, _) in enumerate(self.footers[index].groups) if rows)
        try:
            with opened(self.paths[index]) as file:
                sample = next(file.iter_batches(_SAMPLE_ROWS, [group], self._stored(index)), None)
        except Exception as error:
            if not is_damage(error):
                raise
            return 0  # reported when those rows are read
        return sum(map(_decoded_bytes, sample.columns)) / sample.num_rows if sample else 0

    def _read_group(self, file: Any, index: int, group: int, start: int, first: int) -> Iterator[Chunk]:
        """The rows from `first` on, of a group that begins at row `start` of its file."""
        rows, size = self.footers[index].groups[group]
        stop, problem = start + rows, "it has fewer rows than the footer says"
        batch_bytes = min(_COLUMN_BYTES * len(self.types), _BATCH_BYTES)
        batch_rows = min(int(batch_bytes / max(size / rows, self._row_bytes, 1)) + 1, _MOST_BATCH_ROWS)
        try:
            for batch in file.iter_batches(batch_rows, [group], self._stored(index)):
                wanted = batch.slice(0, stop - start).slice(max(first - start, 0))
                if wanted.num_rows:
                    yield from self._converted(wanted, index, max(first, start))
                start = min(start + batch.num_rows, stop)
        except Exception as error:
            if not is_damage(error):
                raise
            problem = str(error)
        # One failure for each lost row, so that the length and every later position stay true.
        for row in range(max(first, start), stop):
            yield Chunk.failure(
                DataLossError(f"{self.paths[index]}, row {row}: row group {group} is damaged: {problem}")
            )

    def _converted(self, batch: Any, index: int, start: int) -> Iterator[Chunk]:
        arrays, rows = [], batch.num_rows
        for name, kind in self.types.items():
            stored = batch.schema.get_field_index(name) >= 0
            array = batch.column(name) if stored else pa.repeat(self._partition_values[name][index], rows)
            arrays.append(array.cast(kind) if _is_untyped(array.type) else array)
        columns, nulls = arrow.convert_fields(list(self.types), arrays, arrow.Fill(self.fill_nulls))
        chunk, good = Chunk.of(columns, rows), 0
        for row in np.flatnonzero(np.any(list(nulls.values()), axis=0)).tolist():
            if row > good:
                yield chunk.take(range(good, row))
            label = next(label for label, mask in nulls.items() if mask[row])
            message = f"{self.label}: {label} has a null in row {start + row} of {self.paths[index]}; pass fill_nulls"
            yield Chunk.failure(SpecError(message))
            good = row + 1
        if good < rows:
            yield chunk.take(range(good, rows))


def _decoded_bytes(array: Any) -> int:
    return (array.dictionary_decode() if pa.types.is_dictionary(array.type) else array).nbytes


def _is_untyped(kind: Any) -> bool:
    """Writers give the null type to a column, or to its items, when a file has no value for it."""
    return _is_untyped(kind.value_type) if hasattr(kind, "value_field") else pa.types.is_null(kind)


def _spec_of(kind: Any, name: str, fill: arrow.Fill) -> Any:
    return nest.map_leaves(arrow.spec_of_column, arrow.convert(pa.nulls(0, kind), f"column {name!r}", fill).columns)


class _ParquetCursor(Cursor):
    def __init__(self, node: Parquet, position: int) -> None:
        self._position = position
        self._chunks = node.chunks_from(position)
        self._rest: Chunk | None = None

    def read(self, max_rows: int) -> Chunk | None:
        whole = self._rest or next(self._chunks, None)
        if whole is None:
            return None
        chunk = whole.slice(0, max_rows)
        self._rest = whole.slice(max_rows, whole.rows) if max_rows < whole.rows else None
        self._position += chunk.rows
        return chunk

    def state(self) -> State:
        return {"position": self._position}

    def close(self) -> None:
        self._chunks.close()
