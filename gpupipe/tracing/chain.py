"""The commonest lifted function, arithmetic with constants on shuffled rows, as one compiled pass on the CPU.

One kernel serves every such function, so nothing is compiled for a new one. Each step rounds as NumPy's does.
"""

import math

import numpy as np

from gpupipe.core.arrays import HOST
from gpupipe.core.columns import Dense, Rows
from gpupipe.core.ids import as_array
from gpupipe.devices.cpu.copies import COMPILED_FROM_BYTES
from gpupipe.tracing.expression import Expr
from gpupipe.tracing.program import Fused

_SHORTEST_PERIOD, _LONGEST_PERIOD = 512, 1 << 16
_NARROWEST_ROW = 4


class Chain:
    def __init__(self, fused: Fused, steps: list[tuple[Expr, bool]]) -> None:
        """`steps` are the operations after any cast, each with whether its constant comes first."""
        from gpupipe.tracing import chain_kernel as kernels

        codes = {np.add: kernels.ADD, np.subtract: kernels.SUBTRACT, np.multiply: kernels.MULTIPLY}
        self._kernel = kernels.gather_and_compute
        self._codes = np.array([codes.get(expr.detail, kernels.DIVIDE) for expr, _ in steps], np.int64)
        self._codes[[first and expr.detail is np.subtract for expr, first in steps]] = kernels.SUBTRACT_FROM
        tail = _repeating_shape(fused)
        self._repeats_every = math.prod(tail)
        self._constants = np.empty((len(steps), -(-_SHORTEST_PERIOD // math.prod(tail)), *tail), fused.result.dtype)
        for row, (expr, first) in zip(self._constants, steps, strict=True):
            constant = expr.args[not first]
            row[...] = constant.detail.reshape(fused.aligned(constant)[len(fused.result.shape) - len(tail) :])
        self._constants = self._constants.reshape(len(steps), math.prod(self._constants.shape[1:]))

    @classmethod
    def of(cls, fused: Fused) -> "Chain | None":
        (value, *others) = (operand for operand in fused.operands if operand.op != "constant")
        dtype = fused.result.dtype
        if (
            others
            or dtype.char not in "fd"
            or value.dtype.char not in "bhilBHILefd"
            or value.shape != fused.result.shape
        ):
            return None
        steps = []
        for index, expr in enumerate(fused.operations):
            if expr.dtype != dtype or sum(arg is value for arg in expr.args) != 1:
                return None
            first = expr.args[0] is not value
            if expr.detail in (np.add, np.subtract, np.multiply) or (expr.detail is np.divide and not first):
                if expr.args[not first].op != "constant":
                    return None
                steps.append((expr, first))
            elif expr.detail != "cast" or index:
                return None
            value = expr
        return cls(fused, steps) if math.prod(_repeating_shape(fused)) <= _LONGEST_PERIOD else None

    @staticmethod
    def suits(rows: Rows, out: np.ndarray) -> bool:
        base = rows.base
        if (
            not isinstance(base, Dense)
            or base.device != HOST
            or max(base.array.nbytes, out.nbytes) < COMPILED_FROM_BYTES
        ):
            return False
        array = base.array
        plain = array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative
        return plain and array.size >= _NARROWEST_ROW * len(array) and np.geterr()["under"] == "ignore"

    def run(self, rows: Rows, out: np.ndarray) -> bool:
        """False if a result is not finite, which NumPy may want to warn of or raise."""
        assert isinstance(rows.base, Dense)
        source = np.asarray(rows.base.array).reshape(len(rows.base), -1)
        halves = source.dtype == np.float16
        source = source.view(np.uint16 if halves else source.dtype)
        source.flags.writeable = False  # one compiled version for memory maps too
        ids, width, flat = np.ascontiguousarray(as_array(rows.ids)), source.shape[1], out.reshape(-1)
        # A thread's piece starts where the constants do.
        unit = max(self._repeats_every // width, 1)
        arguments = flat, source, halves, ids, self._codes, self._constants, unit
        return self._kernel(len(ids) // unit, out.nbytes + len(ids) * source.strides[0], arguments)


def _repeating_shape(fused: Fused) -> tuple[int, ...]:
    """The last axes of an element, from the first along which any constant varies."""
    shape = fused.result.shape
    constants = [fused.aligned(operand) for operand in fused.operands if operand.op == "constant"]
    varying = (axis for axis in range(len(shape)) if any(own[axis] != 1 for own in constants))
    return shape[next(varying, len(shape)) :]
