"""The CUDA C++ sources. A wheel has them in this folder; a checkout has them in `kernels/` at the top."""

import functools
from pathlib import Path

_HERE = Path(__file__).parent
DIRECTORY = _HERE if any(_HERE.glob("*.cu")) else _HERE.parents[1] / "kernels"
_INCLUDE_COMMON = '#include "common.cuh"'
# Multiply-adds stay two roundings, as in NumPy; these kernels wait for memory anyway.
OPTIONS = ("--std=c++17", "--fmad=false")


@functools.cache
def source(file_name: str) -> str:
    return (DIRECTORY / file_name).read_text(encoding="utf-8")


def standalone(code: str) -> str:
    """`code` with the shared header pasted in, so that a cache of compiled kernels sees edits to it."""
    return code.replace(_INCLUDE_COMMON, source("common.cuh"), 1).replace(_INCLUDE_COMMON, "")
