"""pandas and Arrow objects as inputs of `from_tensor_slices`."""

import sys
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpupipe.core.errors import SpecError


def convert(value: Any) -> Any:
    """A table as a dict of its columns, a series as an array or a `Column`, and anything else as it is."""
    if _is_a(value, "pandas", "DataFrame"):
        check_unique(value.columns)
        return {name: _from_series(series, f"column {name!r}") for name, series in value.items()}
    if _is_a(value, "pandas", "Series", "Index"):
        return _from_series(value, "the series")
    if _is_a(value, "pyarrow", "Table", "RecordBatch"):
        check_unique(value.column_names)
        return {name: _from_arrow(value.column(name), f"column {name!r}") for name in value.column_names}
    if _is_a(value, "pyarrow", "Array", "ChunkedArray"):
        return _from_arrow(value, "the array")
    return value


def check_unique(names: Iterable[Any]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise SpecError(f"{count} columns are named {name!r}; give each its own name")


def require_pyarrow(purpose: str) -> Any:
    try:
        import pyarrow
    except ImportError:
        raise ImportError(f"{purpose} needs PyArrow: install gpupipe's 'parquet' extra") from None
    return pyarrow


def _is_a(value: Any, module: str, *classes: str) -> bool:
    # Nothing can be of a module's type before that module is imported.
    return any(isinstance(value, getattr(sys.modules.get(module), name, ())) for name in classes)


def _from_series(series: Any, label: str) -> Any:
    if isinstance(series.dtype, np.dtype) and not series.dtype.hasobject:
        return series.to_numpy()
    pyarrow = require_pyarrow(f"{label} of dtype {series.dtype}")
    try:
        if series.dtype == object and len(series) and getattr(series.array[0], "ndim", 0) > 1:
            return np.stack(series.tolist())
        # Inside a cell's own list or array, NaN is a number and not a null.
        nulls = {"mask": np.asarray(series.isna()), "from_pandas": False} if series.dtype == object else {}
        array = pyarrow.array(series, **nulls)
    except (pyarrow.ArrowException, ValueError, OverflowError) as error:
        raise SpecError(f"{label} does not hold values of one type: {error}") from None
    return _from_arrow(array, label)


def _from_arrow(array: Any, label: str) -> Any:
    from gpupipe.sources.arrow import whole_column

    return whole_column(array, label)
