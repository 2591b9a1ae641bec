"""`gp.parse_example`."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import HOST
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects, Rows
from gpupipe.core.errors import DataLossError, SpecError
from gpupipe.core.forking import cached_property
from gpupipe.core.node import UNKNOWN_SPEC
from gpupipe.core.ragged import Ragged, offsets_of
from gpupipe.core.spec import TensorSpec
from gpupipe.core.text import encode, text_array
from gpupipe.devices.registry import CPU
from gpupipe.ops import example_kernels as kernels
from gpupipe.ops.example_features import Feature, FixedLenFeature, VarLenFeature
from gpupipe.ops.text_function import TextFunction, Texts

__all__ = ["FixedLenFeature", "VarLenFeature", "parse_example"]

_INT64 = np.dtype(np.int64)
_NO_NUMBERS, _NO_BYTES = np.empty(0, np.int64), np.empty(0, np.uint8)
# Finding a feature costs about as much as copying this many bytes.
_FEATURE_WORK = 384


@dataclass(frozen=True, eq=False)
class ParseExample(TextFunction):
    specs: dict[Any, Any]

    def __post_init__(self) -> None:
        if len({encode(feature.name) for feature in self._features}) < len(self.specs):
            raise SpecError("parse_example: a feature is named twice, as str and as bytes")

    @cached_property
    def _structure(self) -> nest.Structure:
        return nest.flatten(dict.fromkeys(self.specs, 0))[1]

    @cached_property
    def _features(self) -> list[Feature]:
        return nest.flatten({name: Feature(name, spec) for name, spec in self.specs.items()})[0]

    @cached_property
    def _wanted(self) -> tuple[np.ndarray, ...]:
        """The features' names, a hash table of them, and their kinds."""
        names = [encode(feature.name) for feature in self._features]
        table = np.frombuffer(b"".join(names), np.uint8), offsets_of(list(map(len, names)))
        slots = np.full(4 << len(names).bit_length(), -1)
        kernels.fill_slots(*table, slots)
        return *table, slots, np.array([feature.kind for feature in self._features])

    def result_spec(self, element_spec: Any) -> Any:
        if type(element_spec) is not TensorSpec or not element_spec.is_text or element_spec.shape is None:
            return UNKNOWN_SPEC
        return self._structure.unflatten(feature.result_spec(element_spec.shape) for feature in self._features)

    def on_other(self, chunk: Chunk) -> Sequence[Chunk]:
        message = "parse_example takes one record or a vector of them, as bytes; for one component, use on=key"
        return [Chunk.failure(SpecError(message)) for _ in range(chunk.rows)]

    def on_texts(self, texts: Texts, rows: int) -> Sequence[Chunk]:
        if len(texts.group) > 1 or 0 in texts.group:
            return self.on_other(Chunk(nest.LEAF, (), rows))
        count, features = len(texts.starts), self._features
        counts = np.full((len(features), count), kernels.MISSING)
        spans = CPU.empty((*counts.shape, 2), _INT64)
        malformed = np.empty(count, bool)
        arguments = *texts[:3], self._wanted, counts, spans, malformed
        in_bounds = kernels.survey(count, counts.size * _FEATURE_WORK, arguments)
        assert in_bounds  # checked under NUMBA_BOUNDSCHECK
        columns = [_column(*each, texts, malformed) for each in zip(features, counts, spans, strict=True)]
        chunk = Chunk(self._structure, columns, rows)
        refused = np.array([_refused(*each) for each in zip(features, counts, strict=True)])
        width, start = math.prod(texts.group), 0
        results = []
        for record in np.flatnonzero(malformed | refused.any(axis=0)).tolist():
            row = record // width
            if row >= start:
                index = int(refused[:, record].argmax())
                error = _error(None if malformed[record] else features[index], int(counts[index, record]))
                if texts.group:
                    error.add_note(f"gpupipe: in record {record % width} of the batch")
                results += [chunk.slice(start, row)] * (row > start) + [Chunk.failure(error)]
                start = row + 1
        return results + [chunk.slice(start, rows)] * (rows > start)


def _refused(feature: Feature, counts: np.ndarray) -> np.ndarray:
    if feature.size is None:
        return counts == kernels.WRONG_KIND
    wrong = counts != feature.size
    return wrong if feature.default is None else wrong & (counts != kernels.MISSING)


def _error(feature: Feature | None, count: int) -> Exception:
    if feature is None:
        return DataLossError("parse_example: the record is not a valid tf.Example")
    if count == kernels.MISSING:
        problem = "is missing; give its FixedLenFeature a default_value if it is optional"
    elif count == kernels.WRONG_KIND:
        problem = f"is not stored as {'bytes' if feature.spec.is_text else feature.spec.dtype}; check its dtype"
    else:
        problem = f"has {count} values, but shape {feature.shape} needs {feature.size}; VarLenFeature takes any number"
    return SpecError(f"parse_example: feature {feature.name!r} {problem}")


def _column(feature: Feature, counts: np.ndarray, spans: np.ndarray, texts: Texts, malformed: np.ndarray) -> Column:
    """One feature of every element. Rows that are refused hold anything."""
    records, kind = len(counts), feature.kind
    offsets = offsets_of(np.maximum(counts, 0)) if feature.size is None else np.arange(records + 1) * feature.size
    total = int(offsets[-1])
    values: Any = np.zeros(2 * total, np.int64) if kind == kernels.BYTES else CPU.empty((total,), feature.spec.dtype)
    outputs = (_NO_NUMBERS, values.view(np.uint8)) if kind == kernels.FLOATS else (values, _NO_BYTES)
    arguments = texts.data, kind, counts, spans, offsets, *outputs, malformed
    in_bounds = kernels.decode(records, records * _FEATURE_WORK + values.nbytes, arguments)
    assert in_bounds
    missing = _NO_NUMBERS if feature.default is None else np.flatnonzero(counts == kernels.MISSING)
    if kind == kernels.BYTES:
        found = _gather_texts(texts.data, values[::2].copy(), values[1::2].copy(), feature.default, missing)
        if feature.size is not None:
            group = texts.group + feature.shape
            return Rows(found, range(total), group, HOST) if group else found
        values = text_array(found.values_by_row())
    elif feature.size is not None:
        if len(missing):
            values.reshape(records, -1)[missing] = feature.default
        return Dense(values.reshape(-1, *texts.group, *feature.shape))
    if not texts.group:
        return Jagged(values, offsets)
    bounds = itertools.pairwise(range(0, records + 1, texts.group[0]))
    return Objects(
        [Ragged.unchecked(values[offsets[a] : offsets[b]], offsets[a : b + 1] - offsets[a]) for a, b in bounds]
    )


def _gather_texts(
    data: np.ndarray, starts: np.ndarray, lengths: np.ndarray, default: Any, missing: np.ndarray
) -> Jagged:
    """The texts end to end, with the texts of `default` for the records that are `missing`."""
    room = lengths
    if len(missing):
        room = lengths.copy()
        room.reshape(-1, len(default))[missing] = list(map(len, default))
    offsets = offsets_of(room)
    values = CPU.pad(Jagged(data, offsets), starts, lengths, offsets, 0 if len(missing) else None)
    if len(missing):
        filler = np.frombuffer(b"".join(default), np.uint8)
        values[offsets[missing * len(default), None] + np.arange(len(filler))] = filler
    return Jagged(values, offsets, text=True)


def parse_example(specs: Mapping[str, FixedLenFeature | VarLenFeature | TensorSpec]) -> ParseExample:
    """A map function from serialised `tf.Example`s, one or a batch, to a dict of the features in `specs`."""
    if not isinstance(specs, Mapping) or not specs:
        raise TypeError("parse_example needs a dict from at least one feature's name to its spec")
    return ParseExample(dict(specs))
