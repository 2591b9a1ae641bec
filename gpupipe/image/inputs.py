"""Finding the images in a column, without copying them where a kernel can read them in place."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpupipe.core import nest
from gpupipe.core.arrays import HOST, Array
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Column, Dense, Jagged, Objects, Rows
from gpupipe.core.errors import SpecError
from gpupipe.core.ids import as_array
from gpupipe.devices.loading import load_column, load_in_place
from gpupipe.image.checks import check_encoded, check_image, not_one_array

# Images of one size, as rows that are not gathered yet or as an NHWC array; or a list of HWC arrays.
Images: TypeAlias = Rows | Array | list[Array]


class Found(NamedTuple):
    images: Images
    # The axes of one element that come before its images' own: () for an image, (32,) for a batch.
    leading: tuple[int, ...]
    height: Any
    width: Any
    channels: int
    dtype: np.dtype


class Unlike(SpecError):
    """These elements cannot share a kernel launch, though each may be fine."""


def only_column(operation: str, chunk: Chunk) -> Column:
    if chunk.structure != nest.LEAF:
        raise not_one_array(operation, f"elements like {nest.outline(chunk.structure)}")
    return chunk.columns[0]


def find_images(operation: str, column: Column) -> Found:
    spec = column.spec
    if spec is not None and spec.is_static:
        assert spec.shape is not None
        check_image(operation, spec.shape, spec.dtype)
        shape: Any = spec.shape
        if isinstance(column, Rows) and len(shape) == len(column.group) + 3:
            ungrouped = Rows(column.base, column.ids, (), column.device)
            return Found(ungrouped, shape[:-3], shape[-3], shape[-2], shape[-1], spec.dtype)
        loaded: Any = load_column(column)
        return _in_array(loaded.array, shape[:-3])
    arrays = _elements(column)
    for array in arrays:
        if not isinstance(array, bytes):
            _check_array(operation, array)
        check_image(operation, getattr(array, "shape", ()), getattr(array, "dtype", np.dtype(bytes)))
    first = arrays[0]
    if len(arrays) == 1 and first.ndim > 3:
        return _in_array(first, first.shape[:-3])
    if any(array.shape[2:] != first.shape[-1:] or array.dtype != first.dtype for array in arrays):
        raise Unlike
    height, width = np.array([array.shape[:2] for array in arrays]).T
    return Found(list(arrays), (), height, width, first.shape[2], first.dtype.newbyteorder("="))


def _check_array(operation: str, element: Any) -> None:
    if not hasattr(element, "ndim"):
        raise SpecError(f"{operation} takes arrays, not a {type(element).__name__}; apply it before they are grouped")


def _in_array(array: Array, leading: tuple[int, ...]) -> Found:
    height, width, channels = array.shape[-3:]
    images = array.reshape(math.prod(array.shape[:-3]), height, width, channels)
    return Found(images, leading, height, width, channels, array.dtype.newbyteorder("="))


def find_files(column: Column) -> tuple[Sequence[bytes], tuple[int, ...]]:
    """Every encoded image in flat order, and the shape of one element."""
    if (spec := column.spec) is not None:
        check_encoded(spec.dtype)
    elements = _elements(column)
    if all(isinstance(element, bytes) for element in elements):
        return elements, ()
    for element in elements:
        if not isinstance(element, bytes):
            _check_array("decode", element)
            check_encoded(element.dtype)
    if len({np.shape(element) for element in elements}) > 1:
        raise Unlike
    return [data for element in elements for data in element.flat], elements[0].shape


def count_images(chunk: Chunk, encoded: bool) -> int:
    """How many positions a chunk takes up: one for each image, or for each element that holds none."""
    if chunk.structure != nest.LEAF:
        return chunk.rows
    column, own_axes = chunk.columns[0], 0 if encoded else 3
    spec = column.spec
    if spec is not None and spec.shape is not None:
        leading: Any = spec.shape[: max(len(spec.shape) - own_axes, 0)]
        if None not in leading:
            return chunk.rows * math.prod(leading)
    shapes = (element.shape if hasattr(element, "ndim") else () for element in _elements(column))
    return sum(math.prod(shape[: max(len(shape) - own_axes, 0)]) for shape in shapes)


def _elements(column: Column) -> Sequence[Any]:
    """The value of each row, wherever it is now, and not to be written to."""
    if isinstance(column, Rows) and not column.group:
        base, ids = column.base.resolve(column.ids)
        if isinstance(base, Objects):
            return [base.items[row] for row in as_array(ids).tolist()]
        if isinstance(base, Jagged) and not base.text and base.device == HOST:
            starts, lengths = base.spans(ids)
            return [base.values[start : start + length] for start, length in zip(starts, lengths, strict=True)]
    return load_in_place(column).values_by_row()


def column_from(images: Images, rows: int, leading: tuple[int, ...], device: str) -> Column:
    """A kernel's results as a column of `rows` elements."""
    if not isinstance(images, list):
        array: Array = images
        return Dense(array.reshape(rows, *leading, *array.shape[1:]))
    assert not leading
    return Objects(images, device)
