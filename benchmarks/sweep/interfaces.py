"""Delivering any contender's batches as NumPy, PyTorch or JAX arrays, and summing them up to check agreement."""

import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import optree
import xxhash

from benchmarks.harness import StartPass

INTERFACES = ("plain", "as_torch", "as_jax")
# Up to here, a compiled identity takes a batch into JAX faster than `device_put`, which goes through Python.
_SMALL_BYTES = 1 << 18
_SAMPLED_COLUMNS = 32


def _is_text(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and leaf.dtype == object


def _converted(start_pass: StartPass, convert: Callable[[Any], Any], takes_nests: bool = False) -> StartPass:
    """`convert` on each array but text, with no more Python for each batch than its structure calls for."""
    first = next(iter(start_pass()))
    leaves = optree.tree_leaves(first)
    if all(map(_is_text, leaves)):
        return start_pass
    each = convert
    if any(map(_is_text, leaves)):
        each = functools.partial(optree.tree_map, lambda leaf: leaf if _is_text(leaf) else convert(leaf))
    elif not (takes_nests or optree.tree_is_leaf(first)):
        each = functools.partial(optree.tree_map, convert)
    return lambda: map(each, start_pass())


@functools.cache
def _jax_identity() -> Callable[[Any], Any]:
    import jax

    return jax.jit(lambda batch: batch)


def deliver(library: str, pipeline: Any, interface: str) -> StartPass:
    """`pipeline` is a dataset, a DataLoader, or a function that starts a pass of NumPy arrays."""
    if callable(pipeline):
        start_pass = pipeline
    elif library == "gpupipe":
        return (pipeline if interface == "plain" else getattr(pipeline, interface)()).__iter__
    elif library == "tf.data":
        start_pass = pipeline.as_numpy_iterator
    elif interface == "as_torch":
        return pipeline.__iter__
    else:
        import torch

        start_pass = _converted(pipeline.__iter__, torch.Tensor.numpy)
    if interface == "as_torch":
        import torch

        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return _converted(start_pass, torch.from_numpy)
    if interface == "as_jax":
        import jax

        small = sum(leaf.nbytes for leaf in optree.tree_leaves(next(iter(start_pass())))) <= _SMALL_BYTES
        return _converted(start_pass, _jax_identity() if small else jax.device_put, takes_nests=True)
    return start_pass


def summarize(check: str, batches: Iterable) -> dict:
    """The kinds of array, their shapes, and as `check` says: the "bytes" in order, a "sum" in any, or "shapes" only."""
    kinds, shapes, digest, total, items = set(), xxhash.xxh3_64(), xxhash.xxh3_64(), 0.0, 0
    for batch in batches:
        leaves = [batch.values, batch.offsets] if hasattr(batch, "offsets") else optree.tree_leaves(batch)
        items += len(leaves[-1])
        for leaf in leaves:
            array = np.ascontiguousarray(leaf)
            kinds.add((type(leaf), array.dtype))
            shapes.update(repr(array.shape).encode())
            if check == "bytes":
                digest.update(b"\n".join(array) if _is_text(array) else array)
            elif check == "sum":
                rows = array.reshape(len(array), -1)
                total += float(rows[:, :: -(rows.shape[1] // _SAMPLED_COLUMNS | 1)].sum(dtype=np.float64))
    names = sorted(f"{kind.__name__} {dtype}" for kind, dtype in kinds)
    return {"items": items, "kinds": names, "shapes": shapes.hexdigest(), "bytes": digest.hexdigest(), "sum": total}
