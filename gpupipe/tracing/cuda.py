"""Fused elementwise operations as one generated CUDA kernel, which also gathers its input.

The source depends on operations, dtypes and which axes are broadcast. Sizes and constants are arguments.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpupipe import kernels
from gpupipe.core.arrays import Array
from gpupipe.core.columns import Rows
from gpupipe.tracing.cuda_operations import NARROW_FLOATS, converted, expression, fusable, memory_type, register_type
from gpupipe.tracing.expression import Expr
from gpupipe.tracing.program import Fused
from gpupipe.tracing.reading import loaded

_WIDEST_ACCESS = 16


def is_scalar(operand: Expr) -> bool:
    """Whether the kernel takes it by value."""
    return operand.op == "constant" and operand.detail.size == 1


def run(device: Any, fused: Fused, operands: Sequence[Any]) -> Array:
    """An operand is `Rows`, a device array, or, where `is_scalar` and the operations are fusable, a host array."""
    if fusable(fused.result):
        if CudaKernel not in fused.kernels:
            fused.kernels[CudaKernel] = CudaKernel(fused)
        return fused.kernels[CudaKernel](device, operands)
    arrays = {}
    for expr, operand in zip(fused.operands, operands, strict=True):
        array = loaded(operand) if type(operand) is Rows else operand
        arrays[expr] = array if expr.op == "constant" else array.reshape(len(array), *fused.aligned(expr))
    result = getattr(device.xp, fused.result.detail.__name__)(*(arrays[arg] for arg in fused.result.args))
    return result.astype(fused.result.dtype, order="C", copy=False)


class CudaKernel:
    def __init__(self, fused: Fused) -> None:
        self._fused = fused
        self._counted = next(index for index, operand in enumerate(fused.operands) if operand.op != "constant")
        # Neighbouring axes along which the same operands vary count as one. The first axis holds the rows.
        self._varies = [tuple(operand.op != "constant" for operand in fused.operands)]
        self._sizes = [1]
        for axis, size in enumerate(fused.result.shape):
            varies = tuple(fused.aligned(operand)[axis] != 1 for operand in fused.operands)
            if size == 1 or varies == self._varies[-1]:
                self._sizes[-1] *= size
            else:
                self._varies.append(varies)
                self._sizes.append(size)
        self._sources: dict[tuple[tuple[bool, ...], int], str] = {}

    def __call__(self, device: Any, operands: Sequence[Any]) -> Array:
        result = self._fused.result
        out = device.empty((len(operands[self._counted]), *result.shape), result.dtype)
        arguments: list[Any] = [np.uint64(out.size), out, *map(np.uint64, self._sizes[1:])]
        gathers, arrays = [], [out]
        # A thread's values must lie within the last axis, and within a row that is gathered.
        lengths = [self._sizes[-1] if self._sizes[1:] else out.size]
        for expr, operand, varies in zip(self._fused.operands, operands, self._varies[-1], strict=True):
            ids = None
            if is_scalar(expr):
                value = operand.ravel()[0]
                arguments.append(np.float32(value) if expr.dtype.name in NARROW_FLOATS else value)
            else:
                array, ids = (
                    device.locate(operand) if type(operand) is Rows else (device.xp.ascontiguousarray(operand), None)
                )
                row_values = math.prod(array.shape[1:])
                arguments += [array] if ids is None else [array, ids, np.uint64(row_values)]
                arrays += [array] * varies
                lengths += [row_values] * (varies and ids is not None)
            gathers.append(ids is not None)
        limits = [_WIDEST_ACCESS // array.itemsize for array in arrays]
        lanes = math.gcd(*limits, *lengths, *(array.data.ptr // array.itemsize for array in arrays))
        key = tuple(gathers), lanes
        if key not in self._sources:
            self._sources[key] = self.source(*key)
        device.launch(self._sources[key], "elementwise", out.size // lanes, *arguments)
        return out

    def source(self, gathers: Sequence[bool], lanes: int) -> str:
        fused, axes = self._fused, range(len(self._sizes))
        result_type = memory_type(fused.result.dtype)
        parameters = [f"{result_type}* __restrict__ out", *(f"uint64_t size{i}" for i in axes[1:])]
        loads, steps = ["uint64_t at0 = index;"], []
        for axis in axes[:0:-1]:
            loads += [f"uint64_t at{axis} = at0 % size{axis};", f"at0 /= size{axis};"]
        names: dict[Expr, str] = {}
        for number, (operand, gather) in enumerate(zip(fused.operands, gathers, strict=True)):
            name, dtype = names.setdefault(operand, f"v{number}"), operand.dtype
            if is_scalar(operand):
                parameters.append(f"{register_type(dtype)} {name}")
                continue
            parameters.append(f"const {memory_type(dtype)}* __restrict__ in{number}")
            place = self._place([axis for axis in axes if self._varies[axis][number]])
            if gather:
                parameters += [f"const int64_t* __restrict__ ids{number}", f"uint64_t row{number}"]
                place = f"gathered({place}, ids{number}, row{number})"
            count, lane = ("LANES", "lane") if self._varies[-1][number] else (1, 0)
            loads.append(f"auto pack{number} = *(const Pack<{memory_type(dtype)}, {count}>*)(in{number} + {place});")
            value = converted("{}_to_float", dtype, f"pack{number}.lanes[{lane}]")
            steps.append(f"{register_type(dtype)} {name} = {value};")
        for expr in fused.operations:
            code = expression(expr, [names[arg] for arg in expr.args])
            names[expr] = f"v{len(names)}"
            steps.append(f"{register_type(expr.dtype)} {names[expr]} = {code};")
        steps.append(f"results.lanes[lane] = {converted('float_to_{}', fused.result.dtype, names[fused.result])};")
        parts = {
            " /* PARAMETERS */": "".join(f", {each}" for each in parameters),
            "/* LANES */": str(lanes),
            "/* RESULT */": result_type,
            "/* LOADS */": "\n    ".join(loads),
            "/* STEPS */": "\n        ".join(steps),
        }
        return functools.reduce(lambda source, part: source.replace(*part), parts.items(), _skeleton())

    def _place(self, axes: list[int]) -> str:
        """The offset in an operand that varies along these axes."""
        if len(axes) == len(self._sizes):
            return "index"
        place = f"at{axes[0]}"
        for axis in axes[1:]:
            place = f"({place}) * size{axis} + at{axis}"
        return place


@functools.cache
def _skeleton() -> str:
    return kernels.source("elementwise.cu")
