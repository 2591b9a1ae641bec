"""Working out `element_spec`."""

from contextlib import closing
from typing import Any
from weakref import WeakKeyDictionary

from gpupipe.core import nest
from gpupipe.core.errors import SpecError
from gpupipe.core.node import UNKNOWN_SPEC, Node
from gpupipe.core.spec import TensorSpec
from gpupipe.core.values import spec_of
from gpupipe.devices.loading import load
from gpupipe.plan.passes import trial_context
from gpupipe.plan.rewrite import Planner

_MOST_FAILURES = 100
_probed: WeakKeyDictionary[Node, Any] = WeakKeyDictionary()


def static_spec(node: Node) -> Any:
    """The spec if it can be known without running anything, else `UNKNOWN_SPEC`."""
    inputs = list(map(static_spec, node.inputs))
    return UNKNOWN_SPEC if any(spec is UNKNOWN_SPEC for spec in inputs) else node.infer_spec(*inputs)


def element_spec(node: Node) -> Any:
    spec = node.infer_spec(*map(element_spec, node.inputs))
    if spec is not UNKNOWN_SPEC:
        return spec
    if node not in _probed:
        _probed[node] = _probe(node)
    return _probed[node]


def _probe(node: Node) -> Any:
    """The structure, dtypes and ranks of the first element. One element proves nothing about sizes."""
    with closing(trial_context(node).open(Planner()(node), {})) as cursor:
        failure = None
        for _ in range(_MOST_FAILURES):
            chunk = cursor.read(1)
            if chunk is None:
                break
            if not chunk.error:
                return nest.map_leaves(_loose_spec, load(chunk).elements()[0])
            failure = failure or chunk.error
    raise failure or SpecError(f"the element_spec of {node.label} is found by running it, but it has no elements")


def _loose_spec(value: Any) -> Any:
    spec = spec_of(value)
    if isinstance(spec, TensorSpec) and spec.shape:
        return type(spec)([None] * len(spec.shape), spec.dtype)
    return spec
