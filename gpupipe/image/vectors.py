"""Vector operations on an LLVM builder. Dtypes go by name; float16 and bfloat16 are held as 16-bit integers."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from gpupipe.devices.cpu.instructions import call_function
from gpupipe.image import halves

INT8, INT32 = ir.IntType(8), ir.IntType(32)
_FLOATS = {"float32": ir.FloatType(), "float64": ir.DoubleType()}


def bytes_of(dtype: str) -> int:
    return int(re.sub(r"\D", "", dtype)) // 8


def scalar_type(dtype: str) -> Any:
    return _FLOATS.get(dtype) or ir.IntType(8 * bytes_of(dtype))


def _like(vector: Any, element: Any) -> Any:
    return ir.VectorType(element, vector.type.count)


def _suffix(kind: Any) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}"


class Vectors:
    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        return call_function(self.builder, name, result, *arguments)

    def at(self, address: Any, index: Any, stride: Any) -> Any:
        return self.builder.add(address, self.builder.mul(index, stride))

    def pointer(self, address: Any, kind: Any) -> Any:
        return self.builder.inttoptr(address, kind.as_pointer())

    def variable(self, dtype: str, lanes: int) -> Any:
        """A mutable vector, set to zero."""
        return cgutils.alloca_once_value(self.builder, ir.VectorType(scalar_type(dtype), lanes)(None))

    def of(self, scalars: Iterable[Any]) -> Any:
        values = list(scalars)
        vector = ir.VectorType(values[0].type, len(values))(None)
        for lane, value in enumerate(values):
            vector = self.builder.insert_element(vector, value, INT32(lane))
        return vector

    def pick(self, vector: Any, lanes: Iterable[int], other: Any = None) -> Any:
        order = list(lanes)
        return self.builder.shuffle_vector(vector, other or vector, ir.VectorType(INT32, len(order))(order))

    def splat(self, scalar: Any, lanes: int) -> Any:
        return self.pick(self.of([scalar]), [0] * lanes)

    def joined(self, parts: Sequence[Any]) -> Any:
        """A power of two of equal vectors, end to end."""
        if len(parts) == 1:
            return parts[0]
        first, second = self.joined(parts[: len(parts) // 2]), self.joined(parts[len(parts) // 2 :])
        return self.pick(first, range(2 * first.type.count), second)

    def within(self, numbers: Sequence[int], low: Any, high: Any) -> Any:
        """The mask `low <= numbers < high`, for numbers and bounds that fit a signed byte."""
        builder, lanes = self.builder, len(numbers)
        vector = ir.VectorType(INT8, lanes)(list(numbers))
        low, high = (self.splat(builder.trunc(bound, INT8), lanes) for bound in (low, high))
        return builder.and_(builder.icmp_signed(">=", vector, low), builder.icmp_signed("<", vector, high))

    def load(self, address: Any, dtype: str, lanes: int) -> Any:
        return self.builder.load(self.pointer(address, ir.VectorType(scalar_type(dtype), lanes)), align=1)

    def load_some(self, address: Any, dtype: str, mask: Any, inside: Any, clear: bool = True) -> Any:
        """The lanes in `mask`. The others are read only if `inside`, as masked loads are slow on most processors."""
        builder, lanes = self.builder, mask.type.count
        result, zeros = self.variable(dtype, lanes), _like(mask, scalar_type(dtype))(None)
        with builder.if_else(inside, likely=True) as (plain, masked):
            with plain:
                values = self.load(address, dtype, lanes)
                builder.store(builder.select(mask, values, zeros) if clear else values, result)
            with masked:
                name, pointer = f"llvm.masked.load.{_suffix(zeros.type)}.p0", self.pointer(address, zeros.type)
                builder.store(self.call(name, zeros.type, pointer, INT32(1), mask, zeros), result)
        return builder.load(result)

    def store(self, address: Any, vector: Any) -> None:
        self.builder.store(vector, self.pointer(address, vector.type), align=1)

    def store_some(self, address: Any, vector: Any, mask: Any) -> None:
        name, pointer = f"llvm.masked.store.{_suffix(vector.type)}.p0", self.pointer(address, vector.type)
        self.call(name, ir.VoidType(), vector, pointer, INT32(1), mask)

    def fma(self, first: Any, second: Any, addend: Any) -> Any:
        """Always fused, as on the GPU, so that both devices round a resized pixel the same way."""
        return self.call(f"llvm.fma.{_suffix(addend.type)}", addend.type, first, second, addend)

    def narrowed(self, double: Any, work: str) -> Any:
        return double if work == "float64" else self.builder.fptrunc(double, _FLOATS[work])

    def to_work(self, vector: Any, dtype: str, work: str) -> Any:
        builder, kind = self.builder, _like(vector, _FLOATS[work])
        if "int" in dtype:
            return (builder.uitofp if dtype.startswith("u") else builder.sitofp)(vector, kind)
        if dtype in halves.WIDEN:
            vector = halves.WIDEN[dtype](builder, builder.zext(vector, _like(vector, INT32)))
        return vector if vector.type == kind else builder.fpext(vector, kind)

    def from_work(self, vector: Any, dtype: str) -> Any:
        """Rounded to the nearest, and to the even one of two."""
        builder, kind = self.builder, _like(vector, scalar_type(dtype))
        if "int" in dtype:
            whole = self.call(f"llvm.rint.{_suffix(vector.type)}", vector.type, vector)
            if bytes_of(dtype) < 4:
                return builder.trunc(builder.fptosi(whole, _like(vector, INT32)), kind)
            sign = "u" if dtype.startswith("u") else "s"
            return self.call(f"llvm.fpto{sign}i.sat.{_suffix(kind)}.{_suffix(vector.type)}", kind, whole)
        if dtype != "float64" and vector.type.element == ir.DoubleType():
            vector = builder.fptrunc(vector, _like(vector, ir.FloatType()))
        return builder.trunc(halves.NARROW[dtype](builder, vector), kind) if dtype in halves.NARROW else vector
