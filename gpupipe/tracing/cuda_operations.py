"""NumPy's dtypes and elementwise operations in CUDA C++."""

import numpy as np

from gpupipe.tracing.expression import Expr

_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_SAME_NAMES = "sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh floor ceil trunc rint fabs"
_MATHEMATICS = {
    **{name: name for name in _SAME_NAMES.split()},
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
NARROW_FLOATS = {"float16": "half", "bfloat16": "bfloat16"}


def _template(expr: Expr) -> str | None:
    if expr.detail == "where":
        return "{0} ? {1} : {2}"
    source = expr.args[0].dtype
    if expr.detail == "cast":
        if expr.dtype.kind in "iu" and source.kind not in "biu":
            return f"float_to_integer<{register_type(expr.dtype)}>({{0}})"
        return "half_to_float(double_to_half({0}))" if (source, expr.dtype) == (np.float64, np.float16) else "{0}"
    name = expr.detail.__name__
    if name in _COMPARISONS and source != expr.args[1].dtype:  # int64 with uint64
        return f"compare({{0}}, {{1}}) {_COMPARISONS[name]} 0"
    return next((code[name] for kinds, code in _CODE.items() if source.kind in kinds and name in code), None)


def expression(expr: Expr, arguments: list[str]) -> str:
    """A fusable operation on registers of these names, with its result in the type that NumPy gives it."""
    code = (_template(expr) or "").format(*arguments, U="uint64_t" if expr.dtype.itemsize == 8 else "uint32_t")
    return converted("round_to_{}", expr.dtype, f"({register_type(expr.dtype)})({code})")


def fusable(expr: Expr) -> bool:
    return expr.op == "elementwise" and _template(expr) is not None


def register_type(dtype: np.dtype) -> str:
    if dtype.kind in "iu":
        return f"{dtype.name}_t"
    return {"bool": "bool", "float64": "double"}.get(dtype.name, "float")


def memory_type(dtype: np.dtype) -> str:
    return "uint16_t" if dtype.name in NARROW_FLOATS else register_type(dtype)


def converted(function: str, dtype: np.dtype, code: str) -> str:
    """`code` through a device function, if `dtype` is a float that is narrower than its register."""
    return f"{function.format(NARROW_FLOATS[dtype.name])}({code})" if dtype.name in NARROW_FLOATS else code
