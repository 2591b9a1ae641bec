"""Proving that a function has no effects and no hidden inputs."""

from collections.abc import Callable
from typing import Any


def impurity(function: Callable[..., Any]) -> str | None:
    """Why `function` is not proven pure, with the values that it captures now; None if it is."""
    return "not analysed"
