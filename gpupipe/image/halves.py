"""Between vectors of float32 and the bits of 16-bit floats, held in 32-bit lanes.

LLVM's own conversion calls a library that Numba does not link, which aborts the process on a CPU without F16C.
"""

from typing import Any

from llvmlite import ir

_INFINITY, _HALF_INFINITY, _HALF_NAN = 0x7F800000, 0x7C00, 0x7E00
# From one format's exponent to the other's, and the bits that float16 lacks.
_BIAS, _DROPPED = 112 << 23, 13


def _constants(vector: Any, element: Any) -> Any:
    kind = ir.VectorType(element, vector.type.count)
    return kind, lambda value: kind([value] * kind.count)


def _rounded(builder: Any, bits: Any, dropped: int) -> Any:
    """Shifted right, to the nearest, and to the even one of two."""
    _, number = _constants(bits, ir.IntType(32))
    odd = builder.and_(builder.lshr(bits, number(dropped)), number(1))
    return builder.lshr(builder.add(bits, builder.add(odd, number((1 << dropped - 1) - 1))), number(dropped))


def _from_bfloat16(builder: Any, bits: Any) -> Any:
    (_, number), (floats, _) = _constants(bits, ir.IntType(32)), _constants(bits, ir.FloatType())
    return builder.bitcast(builder.shl(bits, number(16)), floats)


def _to_bfloat16(builder: Any, values: Any) -> Any:
    integers, number = _constants(values, ir.IntType(32))
    rounded = _rounded(builder, builder.bitcast(values, integers), 16)
    return builder.select(builder.fcmp_unordered("uno", values, values), number(0x7FC0), rounded)


def _from_float16(builder: Any, bits: Any) -> Any:
    (integers, number), (floats, real) = _constants(bits, ir.IntType(32)), _constants(bits, ir.FloatType())
    size, sign = builder.and_(bits, number(0x7FFF)), builder.shl(builder.and_(bits, number(0x8000)), number(16))
    bias = builder.select(builder.icmp_signed("<", size, number(_HALF_INFINITY)), number(_BIAS), number(2 * _BIAS))
    normal = builder.add(builder.shl(size, number(_DROPPED)), bias)
    tiny = builder.bitcast(builder.fmul(builder.sitofp(size, floats), real(2.0**-24)), integers)
    wide = builder.select(builder.icmp_signed("<", size, number(0x400)), tiny, normal)
    return builder.bitcast(builder.or_(wide, sign), floats)


def _to_float16(builder: Any, values: Any) -> Any:
    (integers, number), (floats, real) = _constants(values, ir.IntType(32)), _constants(values, ir.FloatType())
    bits = builder.bitcast(values, integers)
    size, sign = builder.and_(bits, number(0x7FFFFFFF)), builder.and_(builder.lshr(bits, number(16)), number(0x8000))
    normal = _rounded(builder, builder.sub(size, number(_BIAS)), _DROPPED)
    normal = builder.select(builder.icmp_signed("<", normal, number(_HALF_INFINITY)), normal, number(_HALF_INFINITY))
    # Adding a half rounds to multiples of 2**-24, and leaves their count in the low bits.
    tiny = builder.bitcast(builder.fadd(builder.bitcast(size, floats), real(0.5)), integers)
    is_tiny = builder.icmp_signed("<", size, number(_BIAS + (1 << 23)))
    narrow = builder.select(is_tiny, builder.and_(tiny, number(0xFFFF)), normal)
    narrow = builder.select(builder.icmp_signed(">", size, number(_INFINITY)), number(_HALF_NAN), narrow)
    return builder.or_(narrow, sign)


WIDEN = {"float16": _from_float16, "bfloat16": _from_bfloat16}
NARROW = {"float16": _to_float16, "bfloat16": _to_bfloat16}
