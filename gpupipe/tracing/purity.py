"""Proving that a function has no effects and no hidden inputs."""

import functools
from collections.abc import Callable
from typing import Any

from gpupipe.tracing.captures import Captures, Scope, Value
from gpupipe.tracing.effects import Effects, Unproven


def impurity(function: Callable[..., Any], builds_datasets: bool = False) -> str | None:
    """Why `function` is not proven pure, with the values that it captures now; None if it is.

    With `builds_datasets` it may also make datasets and build on captured ones, whose nodes the caller checks.
    """
    captures = Captures(function)
    if captures.datasets and not builds_datasets:
        return captures.refusal or "it uses a captured dataset"
    return captures.refusal or _effect(captures.root, tuple(captures.scopes), builds_datasets)


def captured_datasets(function: Callable[..., Any]) -> list[Any]:
    """The datasets that `function` and its helpers refer to, each once."""
    return list({id(dataset): dataset for dataset in Captures(function).datasets}.values())


@functools.lru_cache(maxsize=1024)
def _effect(root: Value, scopes: tuple[Scope, ...], builds_datasets: bool) -> str | None:
    try:
        Effects(scopes, builds_datasets).check(root)
    except Unproven as reason:
        return str(reason)
    return None
