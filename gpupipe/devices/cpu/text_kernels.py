"""Making many `bytes` objects without a Python loop, which is most of the cost of a batch of text."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpupipe.core.jit import kernel


@intrinsic
def _put_bytes(typing: Any, slot: Any, address: Any, length: Any) -> Any:
    """Replace the object that `slot` points to with new `bytes`. False if there is no memory for them."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        python = context.get_python_api(builder)
        target = builder.inttoptr(args[0], python.pyobj.as_pointer())
        made = python.bytes_from_string_and_size(builder.inttoptr(args[1], python.cstring), args[2])
        succeeded = builder.icmp_unsigned("!=", made, ir.Constant(python.pyobj, None))
        with builder.if_else(succeeded) as (then, otherwise):
            with then:
                python.decref(builder.load(target))
                builder.store(made, target)
            with otherwise:
                python.err_clear()
        return succeeded

    return types.boolean(types.int64, types.int64, types.int64), generate


@kernel(nogil=False)
def _fill(slots: int, values: int, starts: Any, lengths: Any) -> None:
    for row in range(len(starts)):
        if not _put_bytes(slots + 8 * row, values + starts[row], lengths[row]):
            raise MemoryError


def texts_at(values: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """An object array of the `bytes` at these spans of contiguous uint8 `values`. The spans are trusted."""
    texts = np.empty(len(starts), object)
    _fill(texts.ctypes.data, values.ctypes.data, starts, lengths)
    return texts
