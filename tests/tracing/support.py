"""Holding a lifted function to a Python loop."""

import numpy as np

import gpupipe as gp
from gpupipe.core import nest
from gpupipe.core.arrays import to_host
from gpupipe.core.chunk import Chunk
from gpupipe.core.columns import Dense, Jagged
from gpupipe.core.text import text_array
from gpupipe.devices.loading import load
from gpupipe.devices.registry import get_device
from gpupipe.tracing.inference import obstacle
from gpupipe.tracing.lifting import Lifter
from gpupipe.tracing.purity import impurity

TOLERANCES = {2: 4e-3, 4: 1e-5, 8: 1e-12}


def where(function):
    """A test id for a lambda."""
    return f"line{function.__code__.co_firstlineno}" if hasattr(function, "__code__") else None


def column_of(values):
    if isinstance(values, Jagged):
        return values
    if isinstance(values, gp.Ragged):
        return Jagged(values.values, values.offsets)
    return Dense(text_array(values) if isinstance(values, list) else values)


def chunk_of(data, device="cpu", ids=None):
    """Lazy rows of a nest of arrays, as a source emits them."""
    chunk = Chunk.of(nest.map_leaves(column_of, data))
    for column in chunk.columns:
        column.lasting = True
    chunk = chunk.take(range(chunk.rows) if ids is None else ids)
    return chunk.with_columns([get_device(device).admit(column, "", None) for column in chunk.columns])


def looped(function, chunk):
    spread = nest.is_spread(chunk.structure)
    return [function(*element) if spread else function(element) for element in load(chunk).arguments()]


def on_host(chunk):
    return [nest.map_leaves(to_host, element) for element in load(chunk).elements()]


def assert_equal_elements(found, expected):
    assert len(found) == len(expected)
    for ours, theirs in zip(found, expected, strict=True):
        (leaves, structure), (wanted, wanted_structure) = nest.flatten(ours), nest.flatten(theirs)
        assert structure == wanted_structure
        for a, b in zip(leaves, wanted, strict=True):
            if isinstance(b, str | bytes):
                assert a == (b.encode() if isinstance(b, str) else b)
                continue
            a, b = np.asarray(a), np.asarray(b)
            assert (a.shape, a.dtype) == (b.shape, b.dtype)
            if b.dtype.kind == "f":
                tolerance = TOLERANCES[b.itemsize]
                np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance)
            else:
                assert a.tobytes() == b.tobytes(), f"{a} is not {b}"


def assert_lifts(function, data, device="cpu", ids=None):
    assert impurity(function) is None
    chunk = chunk_of(data, device, ids)
    with np.errstate(all="ignore"):
        lifted = Lifter(function).apply(chunk)
        assert lifted is not None, obstacle(function, chunk.structure.unflatten(each.spec for each in chunk.columns))
        assert_equal_elements(on_host(lifted), looped(function, chunk_of(data, "cpu", ids)))
    return lifted
