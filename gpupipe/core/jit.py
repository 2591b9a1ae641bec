"""Numba kernels. Modules that use this are imported on first use, because Numba is slow to import."""

from collections.abc import Callable
from typing import Any

import numba


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a serial function that releases the GIL, cached on disk where a folder is writable.

    Numba's cache misses edits to helpers in other files: keep a kernel's helpers beside it.
    """
    if function is None:
        return lambda function: kernel(function, **options)
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)
