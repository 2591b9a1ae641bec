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
from gpupipe.tracing.expression import Expr
from gpupipe.tracing.program import Fused
from gpupipe.tracing.reading import loaded

_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_MATHEMATICS = {
    **{
        name: name
        for name in [
            "sqrt",
            "cbrt",
            "exp",
            "exp2",
            "expm1",
            "log",
            "log2",
            "log10",
            "log1p",
            "sin",
            "cos",
            "tan",
            "sinh",
            "cosh",
            "tanh",
        ]
    },
    **{name: name for name in ("floor", "ceil", "trunc", "rint", "fabs")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "absolute": "fabs",
}
# C++ for each ufunc, by the kinds of dtype that it is for. Integers are added as `U`, which is unsigned and so wraps.
_CODE: dict[str, dict[str, str]] = {
    "biuf": {
        **{name: f"{{0}} {sign} {{1}}" for name, sign in _COMPARISONS.items()},
        "logical_and": "{0} && {1}",
        "logical_or": "{0} || {1}",
        "logical_xor": "!{0} != !{1}",
        "logical_not": "!{0}",
        "maximum": "{0} > {1} || {0} != {0} ? {0} : {1}",
        "minimum": "{0} < {1} || {0} != {0} ? {0} : {1}",
        "isnan": "{0} != {0}",
        "positive": "{0}",
    },
    "biu": {"bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}"},
    "b": {"add": "{0} || {1}", "multiply": "{0} && {1}", "invert": "!{0}", "absolute": "{0}"},
    "iu": {
        "add": "({U}){0} + ({U}){1}",
        "subtract": "({U}){0} - ({U}){1}",
        "multiply": "({U}){0} * ({U}){1}",
        "square": "({U}){0} * ({U}){0}",
        "negative": "0 - ({U}){0}",
        "invert": "~{0}",
        "power": "integer_power({0}, {1})",
        "left_shift": "shift_left({0}, {1})",
        "right_shift": "shift_right({0}, {1})",
    },
    "i": {
        "floor_divide": "signed_floor_divide({0}, {1})",
        "remainder": "signed_remainder({0}, {1})",
        "absolute": "{0} < 0 ? 0 - ({U}){0} : ({U}){0}",
        "sign": "({0} > 0) - ({0} < 0)",
    },
    "u": {
        "floor_divide": "{1} ? {0} / {1} : 0",
        "remainder": "{1} ? {0} % {1} : 0",
        "absolute": "{0}",
        "sign": "{0} > 0",
    },
    "f": {
        **{name: f"{function}({{0}})" for name, function in _MATHEMATICS.items()},
        "add": "{0} + {1}",
        "subtract": "{0} - {1}",
        "multiply": "{0} * {1}",
        "divide": "{0} / {1}",
        "square": "{0} * {0}",
        "reciprocal": "1 / {0}",
        "negative": "-{0}",
        "floor_divide": "float_floor_divide({0}, {1})",
        "remainder": "float_remainder({0}, {1})",
        "power": "pow({0}, {1})",
        "arctan2": "atan2({0}, {1})",
        "hypot": "hypot({0}, {1})",
        "sign": "{0} != {0} ? {0} : ({0} > 0) - ({0} < 0)",
        "isinf": "isinf({0})",
        "isfinite": "isfinite({0})",
    },
}
_NARROW_FLOATS = {"float16": "half", "bfloat16": "bfloat16"}


def _template(expr: Expr) -> str | None:
    if expr.detail == "where":
        return "{0} ? {1} : {2}"
    source = expr.args[0].dtype
    if expr.detail == "cast":
        if expr.dtype.kind in "iu" and source.kind not in "biu":
            return f"float_to_integer<{_register(expr.dtype)}>({{0}})"
        return "half_to_float(double_to_half({0}))" if (source, expr.dtype) == (np.float64, np.float16) else "{0}"
    name = expr.detail.__name__
    if name in _COMPARISONS and source != expr.args[1].dtype:  # int64 with uint64
        return f"compare({{0}}, {{1}}) {_COMPARISONS[name]} 0"
    return next((code[name] for kinds, code in _CODE.items() if source.kind in kinds and name in code), None)


def fusable(expr: Expr) -> bool:
    return expr.op == "elementwise" and _template(expr) is not None


def is_scalar(operand: Expr) -> bool:
    """Whether the kernel takes it by value."""
    return operand.op == "constant" and operand.detail.size == 1


def _register(dtype: np.dtype) -> str:
    if dtype.kind in "iu":
        return f"{dtype.name}_t"
    return {"bool": "bool", "float64": "double"}.get(dtype.name, "float")


def _memory(dtype: np.dtype) -> str:
    return "uint16_t" if dtype.name in _NARROW_FLOATS else _register(dtype)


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
        self._sources: dict[tuple[bool, ...], str] = {}

    def __call__(self, device: Any, operands: Sequence[Any]) -> Array:
        result = self._fused.result
        out = device.empty((len(operands[self._counted]), *result.shape), result.dtype)
        arguments: list[Any] = [np.uint64(out.size), out, *map(np.uint64, self._sizes[1:])]
        gathers = []
        for expr, operand in zip(self._fused.operands, operands, strict=True):
            ids = None
            if is_scalar(expr):
                value = operand.ravel()[0]
                arguments.append(np.float32(value) if expr.dtype.name in _NARROW_FLOATS else value)
            elif type(operand) is Rows:
                array, ids = device.locate(operand)
                arguments += [array] if ids is None else [array, ids, np.uint64(math.prod(array.shape[1:]))]
            else:
                arguments.append(device.xp.ascontiguousarray(operand))
            gathers.append(ids is not None)
        key = tuple(gathers)
        if key not in self._sources:
            self._sources[key] = self.source(key)
        device.launch(self._sources[key], "elementwise", out.size, *arguments)
        return out

    def source(self, gathers: Sequence[bool]) -> str:
        fused, axes = self._fused, range(len(self._sizes))
        parameters = [f"{_memory(fused.result.dtype)}* __restrict__ out", *(f"uint64_t size{i}" for i in axes[1:])]
        body = ["uint64_t at0 = index;"]
        for axis in axes[:0:-1]:
            body += [f"uint64_t at{axis} = at0 % size{axis};", f"at0 /= size{axis};"]
        names: dict[Expr, str] = {}
        for number, (operand, gather) in enumerate(zip(fused.operands, gathers, strict=True)):
            name, dtype = names.setdefault(operand, f"v{number}"), operand.dtype
            if is_scalar(operand):
                parameters.append(f"{_register(dtype)} {name}")
                continue
            parameters.append(f"const {_memory(dtype)}* __restrict__ in{number}")
            place = self._place([axis for axis in axes if self._varies[axis][number]])
            if gather:
                parameters += [f"const int64_t* __restrict__ ids{number}", f"uint64_t row{number}"]
                place = f"gathered({place}, ids{number}, row{number})"
            body.append(f"{_register(dtype)} {name} = {_narrow('{}_to_float', dtype, f'in{number}[{place}]')};")
        for expr in fused.operations:
            wide = "uint64_t" if expr.dtype.itemsize == 8 else "uint32_t"
            code = (_template(expr) or "").format(*(names[arg] for arg in expr.args), U=wide)
            name, kind = names.setdefault(expr, f"v{len(names)}"), _register(expr.dtype)
            body.append(f"{kind} {name} = {_narrow('round_to_{}', expr.dtype, f'({kind})({code})')};")
        body.append(f"out[index] = {_narrow('float_to_{}', fused.result.dtype, names[fused.result])};")
        source = _skeleton().replace(" /* PARAMETERS */", "".join(f", {each}" for each in parameters))
        return source.replace("/* BODY */", "\n    ".join(body))

    def _place(self, axes: list[int]) -> str:
        """The offset in an operand that varies along these axes."""
        if len(axes) == len(self._sizes):
            return "index"
        place = f"at{axes[0]}"
        for axis in axes[1:]:
            place = f"({place}) * size{axis} + at{axis}"
        return place


def _narrow(function: str, dtype: np.dtype, code: str) -> str:
    return f"{function.format(_NARROW_FLOATS[dtype.name])}({code})" if dtype.name in _NARROW_FLOATS else code


@functools.cache
def _skeleton() -> str:
    return kernels.source("elementwise.cu")
