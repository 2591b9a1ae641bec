"""What a pure function may use: names of modules, functions, methods and attributes."""

import builtins
import functools
import math
import sys
import types
from typing import Any, NamedTuple

import numpy as np

from gpupipe.core.arrays import array_module
from gpupipe.core.ragged import Ragged

ANY = sys.maxsize


class Library(NamedTuple):
    """A function or method whose only possible effect is on its arguments."""

    name: str
    # Positional arguments from this one on may be `out`.
    inputs: int = ANY
    # The result shares no memory with an argument, unless `copy=` is given.
    fresh: bool = False
    writes_receiver: bool = False
    takes_datasets: bool = False


class Module(NamedTuple):
    name: str


def _table(names: str, inputs: int = ANY, **traits: bool) -> dict[str, Library]:
    return {name: Library(name, inputs, **traits) for name in names.split()}


_SCALAR_TYPES = "bool bool_ int8 int16 int32 int64 intp int_ uint8 uint16 uint32 uint64 float16 float32 float64"
_NUMPY = {
    **_table(f"{_SCALAR_TYPES} half single double complex64 complex128"),
    **_table("asarray asanyarray ascontiguousarray atleast_1d atleast_2d atleast_3d broadcast_to frombuffer real imag"),
    **_table("reshape ravel transpose permute_dims swapaxes moveaxis expand_dims squeeze flip fliplr flipud rot90"),
    **_table("split array_split unstack diag diagonal diff trim_zeros einsum meshgrid histogram"),
    **_table("array astype copy zeros ones full zeros_like ones_like full_like arange linspace eye", fresh=True),
    **_table("identity where select pad roll tile repeat sort argsort unique append delete insert", fresh=True),
    **_table("hstack vstack dstack column_stack tril triu nonzero flatnonzero argwhere count_nonzero", fresh=True),
    **_table("searchsorted digitize bincount interp isin isclose allclose array_equal", fresh=True),
    **_table("take_along_axis convolve correlate cross tensordot inner vdot kron polyval average", fresh=True),
    **_table("packbits unpackbits hanning hamming shape ndim size dtype iinfo finfo issubdtype", fresh=True),
    **_table("sum prod mean std var min max amin amax ptp any all argmin argmax cumsum cumprod", 2, fresh=True),
    **_table("nansum nanmean nanstd nanvar nanmin nanmax trace dot outer take round around", 2, fresh=True),
    **_table("stack concatenate concat", 2, fresh=True),
    **_table("clip", 3, fresh=True),
    **_table("median percentile quantile nan_to_num", 0, fresh=True),
}
_BUILTINS = {
    **_table("abs all any bool bytes chr divmod float format int isinstance len ord pow range round str", fresh=True),
    **_table("bytearray complex", fresh=True),
    **_table("dict enumerate filter list map max min reversed slice sorted sum tuple zip"),
}
_MODULES: dict[str, dict[str, Any]] = {
    "numpy": {
        **_NUMPY,
        **dict.fromkeys(["pi", "e", "inf", "nan", "newaxis", "ndarray", "generic", "floating", "integer", "number"]),
        "linalg": Module("numpy.linalg"),
        "fft": Module("numpy.fft"),
    },
    "numpy.linalg": _table("norm inv det solve", fresh=True),
    "numpy.fft": _table("fft ifft rfft irfft fft2 ifft2 fftshift", 2, fresh=True),
    "math": _table(" ".join(name for name in dir(math) if name[0] != "_"), fresh=True) | _table("prod"),
    "gpupipe": _table("array_module Ragged TensorSpec"),
    "gpupipe.Dataset": {},
    "ml_dtypes": _table("bfloat16"),
}
FILE_DATASETS = _table("TFRecordDataset TextLineDataset FixedLengthRecordDataset", takes_datasets=True)
_DATASET_MODULES: dict[str, dict[str, Any]] = {
    "gpupipe": {
        **FILE_DATASETS,
        **_table("read_file parse_example hash_bucket FixedLenFeature VarLenFeature vectorized"),
        "AUTOTUNE": None,
        "Dataset": Module("gpupipe.Dataset"),
    },
    "gpupipe.Dataset": _table(
        "range counter random from_tensors from_tensor_slices from_list from_parquet zip choose_from_datasets "
        "sample_from_datasets",
        takes_datasets=True,
    ),
}

_METHODS = {
    **_table("reshape ravel transpose swapaxes squeeze view diagonal get items keys values"),
    **_table("astype copy flatten repeat nonzero argsort searchsorted item tolist tobytes", fresh=True),
    **_table("sum prod mean std var min max any all argmin argmax cumsum cumprod round dot take", 1, fresh=True),
    **_table("clip", 2, fresh=True),
    **_table("decode encode split rsplit splitlines rpartition strip lstrip rstrip lower upper title", fresh=True),
    **_table("startswith endswith replace removeprefix removesuffix join zfill find rfind count index", fresh=True),
    **_table("isdigit isalpha isalnum isspace capitalize row_lengths to_list", fresh=True),
    **_table("append extend insert pop update setdefault reverse sort fill partition", writes_receiver=True),
    **_table("_replace _asdict"),
}
_DATASET_METHODS = _table(
    "map filter batch padded_batch ragged_batch unbatch rebatch shuffle repeat take skip take_while shard enumerate "
    "concatenate flat_map interleave window group_by_window bucket_by_sequence_length scan unique pack prefetch "
    "assert_cardinality",
    takes_datasets=True,
)
DESCRIPTIVE_ATTRIBUTES = frozenset({"shape", "ndim", "size", "dtype", "itemsize", "nbytes", "kind"})
_VIEW_ATTRIBUTES = frozenset({"T", "mT", "real", "imag", "offsets"})
_VALUE_TYPES = (np.memmap, np.float64, np.dtype, Ragged, bytearray, str, int, dict, list, set, slice)
_BUILT_IN_ATTRIBUTES = frozenset(name for kind in (*_VALUE_TYPES, types.GeneratorType) for name in dir(kind))


def of_ufunc(ufunc: np.ufunc) -> Library | None:
    """`np.frompyfunc` makes ufuncs too, and those run any code."""
    return Library(ufunc.__name__, ufunc.nin, fresh=True) if vars(np).get(ufunc.__name__) is ufunc else None


@functools.cache
def functions_by_id() -> dict[int, Library]:
    """For functions that are captured themselves, as after `from numpy import clip`."""
    found = {id(array_module): Library("array_module"), id(Ragged): Library("Ragged")}
    for module, table in ((np, _NUMPY), (math, _MODULES["math"]), (builtins, _BUILTINS)):
        found |= {id(vars(module)[name]): entry for name, entry in table.items() if name in vars(module)}
    return found


@functools.cache
def module_named(name: str) -> Module | None:
    name = "numpy" + name.removeprefix("cupy") if name.partition(".")[0] == "cupy" else name
    return Module(name) if name in _MODULES else None


def member(module: Module, name: str, builds_datasets: bool) -> Library | Module | None:
    """None for a constant. Raises `KeyError` if the name is not allowed."""
    if module.name == "numpy" and type(vars(np).get(name)) is np.ufunc:
        return of_ufunc(vars(np)[name])
    if builds_datasets and name in _DATASET_MODULES.get(module.name, ()):
        return _DATASET_MODULES[module.name][name]
    return _MODULES[module.name][name]


def attribute(name: str, builds_datasets: bool) -> Library | None:
    """The method of that name, or None for plain data. Raises `KeyError` if the name is not allowed."""
    if name in _METHODS:
        return _METHODS[name]._replace(takes_datasets=builds_datasets and name in _DATASET_METHODS)
    if builds_datasets and name in _DATASET_METHODS:
        return _DATASET_METHODS[name]
    # A name that no built-in type has can only be a field of a named tuple, and calling one is never allowed.
    if (
        name in _VIEW_ATTRIBUTES
        or name in DESCRIPTIVE_ATTRIBUTES
        or not (name in _BUILT_IN_ATTRIBUTES or name.startswith("_"))
    ):
        return None
    raise KeyError(name)
