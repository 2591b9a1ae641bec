"""Numba kernels. Modules that use this are imported on first use, because Numba is slow to import."""

import functools
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import numba
import xxhash


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Compile a serial function that releases the GIL, cached on disk where a folder is writable."""
    if function is None:
        return lambda function: kernel(function, **options)
    # Numba notices changes to the kernel's own file alone, and files its cache under this name.
    function.__qualname__ += "_" + _stamp_of_imports(function.__module__)
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


# For functions that only kernels call. They allocate nothing, so arrays need no reference counts.
helper = numba.njit(nogil=True, error_model="numpy", forceinline=True, _nrt=False)


@functools.cache
def _stamp_of_imports(name: str) -> str:
    """Changes with the helpers and the constants that a module takes from the rest of its package."""
    package = name.partition(".")[0] + "."
    names, facts = [name], []
    for reached in names:
        module = sys.modules[reached]
        if reached != name:
            status = os.stat(inspect.getfile(module))
            facts.append((status.st_mtime_ns, status.st_size))
        for called, value in list(vars(module).items()):
            origin = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
            if type(value) is int and called.isupper():
                facts.append((value, 0))
            elif isinstance(origin, str) and origin.startswith(package) and origin not in names:
                names.append(origin)
    return xxhash.xxh32_hexdigest(repr(facts).encode())
