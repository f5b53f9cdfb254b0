"""Elementwise operators, of tensors and of numbers."""

from __future__ import annotations

import functools
import math
from typing import Any

from rushlight._onnx import arithmetic as A
from rushlight._onnx.graph import emit
from rushlight._onnx.registry import maps
from rushlight._onnx.values import (
    BOOL,
    DOUBLE,
    INT64,
    Immaterial,
    Operand,
    Raised,
    Refusal,
    Value,
    dtype_of,
    is_same,
    is_tensor,
    promoted,
)

_REAL = "Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Reciprocal Sigmoid Sin Sinh Sqrt Tan Tanh"


def real(op: str, x: Operand, **attributes: Any) -> Any:
    """An operator that takes ints as floats."""
    if not isinstance(x, Value) and hasattr(math, op.lower()):
        try:
            return getattr(math, op.lower())(x)
        except (ValueError, OverflowError) as error:
            raise Raised(str(error)) from None
    return A.combine(op, x, dtype=A.floating(x), **attributes)


for _op in _REAL.split():
    maps(_op.lower())(functools.partial(real, _op))


def _rounded(op: str, x: Operand) -> Any:
    result = A.combine(op, x) if dtype_of(x).kind == "f" else x
    return result if is_tensor(x) or op == "Round" else A.as_number(A.cast(result, INT64))


maps("floor")(lambda x: _rounded("Floor", x))
maps("ceil")(lambda x: _rounded("Ceil", x))


@maps("round")
def round_(x: Operand, decimals: int = 0) -> Any:
    return (
        A.divide(_rounded("Round", A.multiply(x, 10.0**decimals)), 10.0**decimals) if decimals else _rounded("Round", x)
    )


@maps("trunc fix")
def truncate(x: Value) -> Any:
    return A.choose(A.less(x, 0), _rounded("Ceil", x), _rounded("Floor", x))


@maps("add")
def add(a: Operand, b: Operand, alpha: Operand = 1) -> Any:
    return A.add(a, b if is_same(alpha, 1) else A.multiply(A.cast(b, promoted(a, b)), alpha))


@maps("sub subtract")
def subtract(a: Operand, b: Operand, alpha: Operand = 1) -> Any:
    return A.subtract(a, b if is_same(alpha, 1) else A.multiply(A.cast(b, promoted(a, b)), alpha))


@maps("div divide true_divide")
def divide(a: Operand, b: Operand, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "trunc":
        return truncate(A.combine("Div", a, b))
    return A.divide(a, b) if rounding_mode is None else A.floor_divide(a, b)


@maps("pow")
def power(a: Operand, exponent: Operand) -> Any:
    if not is_tensor(a) and not is_tensor(exponent):
        return A.combine("Pow", a, exponent, dtype=DOUBLE)
    return A.multiply(a, a) if is_same(exponent, 2) else A.combine("Pow", a, exponent)


@maps("clamp clip")
def clamp(x: Value, min: Operand = None, max: Operand = None) -> Any:
    bounds = [bound for bound in (min, max) if bound is not None]
    dtype = promoted(x, *bounds)
    if dtype.kind == "f" and not any(isinstance(bound, Value) for bound in bounds):
        low, high = -math.inf if min is None else min, math.inf if max is None else max
        return emit("Clip", A.cast(x, dtype), A.cast(low, dtype), A.cast(high, dtype))
    x = x if min is None else A.larger(x, min)
    return x if max is None else A.smaller(x, max)


@maps("log")
def logarithm(x: Operand, base: Operand = None) -> Any:
    return real("Log", x) if base is None else A.divide(real("Log", x), real("Log", base))


@maps("log1p")
def log1p(x: Operand) -> Any:
    # The quotient undoes the rounding of the sum.
    total = A.add(x, 1.0)
    kept = A.subtract(total, 1.0)
    return A.choose(
        A.equal(kept, 0), x, A.multiply(real("Log", total), A.choose(A.equal(kept, x), 1, A.divide(x, kept)))
    )


@maps("expm1")
def expm1(x: Operand) -> Any:
    whole = real("Exp", x)
    precise = A.multiply(real("Tanh", A.multiply(x, 0.5)), A.add(whole, 1.0))
    return A.choose(A.less(x, 1), precise, A.subtract(whole, 1.0))


@maps("atan2 arctan2")
def atan2(y: Value, x: Value) -> Any:
    angle = A.choose(A.both(A.equal(x, 0), A.equal(y, 0)), 0, real("Atan", A.divide(y, A.add(x, 0.0))))
    turn = A.cast(A.choose(A.less(y, 0), -math.pi, math.pi), angle.dtype)
    return A.choose(A.less(x, 0), A.add(angle, turn), angle)


def is_nan(x: Operand) -> Any:
    return A.negation(A.combine("Equal", x, x))


def is_infinite(x: Operand) -> Any:
    return A.equal(A.combine("Abs", x, dtype=A.floating(x)), math.inf)


@maps("nan_to_num")
def nan_to_num(x: Value, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> Any:
    if x.dtype.kind != "f":
        return x
    largest = {2: 65504.0, 4: 3.4028234663852886e38, 8: 1.7976931348623157e308}[x.dtype.itemsize]
    result = A.choose(A.equal(x, math.inf), largest if posinf is None else posinf, x)
    result = A.choose(A.equal(x, -math.inf), -largest if neginf is None else neginf, result)
    return A.choose(is_nan(x), nan or 0.0, result)


@maps("__not__ logical_not")
def logical_not(x: Any) -> Any:
    return Immaterial(not x.usual) if isinstance(x, Immaterial) else A.negation(x)


@maps("eq")
def equal(a: Any, b: Any) -> Any:
    if isinstance(a, Immaterial) or isinstance(b, Immaterial):
        return Immaterial(getattr(a, "usual", a) == getattr(b, "usual", b))
    return A.equal(a, b)


def _shift(direction: int, a: Operand, places: Operand) -> Any:
    if isinstance(places, Value):
        raise Refusal("the number of places depends on the inputs")
    return (A.multiply if direction > 0 else A.floor_divide)(a, 2**places)


_FORMULAS: dict[str, Any] = {
    "mul multiply": A.multiply,
    "rsub": lambda a, b, alpha=1: subtract(b, a, alpha),
    "floordiv floor_divide": A.floor_divide,
    "remainder": A.remainder,
    "fmod": lambda a, b: A.combine("Mod", a, b, fmod=1),
    "neg negative": lambda x: A.combine("Neg", x),
    "sign sgn": lambda x: A.combine("Sign", x),
    "square": lambda x: A.multiply(x, x),
    "rsqrt": lambda x: real("Reciprocal", real("Sqrt", x)),
    "log2": lambda x: logarithm(x, 2.0),
    "log10": lambda x: logarithm(x, 10.0),
    "exp2": lambda x: power(2.0, x),
    "special_expit": lambda x: real("Sigmoid", x),
    "erfc": lambda x: A.subtract(1.0, real("Erf", x)),
    "frac": lambda x: A.subtract(x, truncate(x)),
    "lerp": lambda a, b, weight: A.add(a, A.multiply(weight, A.subtract(b, a))),
    "addcmul": lambda x, a, b, value=1: A.add(x, A.multiply(A.multiply(a, b), value)),
    "addcdiv": lambda x, a, b, value=1: A.add(x, A.multiply(A.divide(a, b), value)),
    "maximum": A.larger,
    "minimum": A.smaller,
    "clamp_min": lambda x, min: clamp(x, min),
    "clamp_max": lambda x, max: clamp(x, None, max),
    "ne not_equal": lambda a, b: logical_not(equal(a, b)),
    "lt less": A.less,
    "le less_equal": A.at_most,
    "gt greater": lambda a, b: A.less(b, a),
    "ge greater_equal": lambda a, b: A.at_most(b, a),
    "isnan": is_nan,
    "isinf": is_infinite,
    "isneginf": lambda x: A.equal(x, -math.inf),
    "isposinf": lambda x: A.equal(x, math.inf),
    "isfinite": lambda x: A.negation(A.either(is_nan(x), is_infinite(x))),
    "__and__ bitwise_and": A.both,
    "__or__ bitwise_or": A.either,
    "__xor__ bitwise_xor": A.just_one,
    "bitwise_not": lambda x: A.negation(x) if x.dtype == BOOL else emit("BitwiseNot", x),
    "logical_and": lambda a, b: A.combine("And", a, b, dtype=BOOL),
    "logical_or": lambda a, b: A.combine("Or", a, b, dtype=BOOL),
    "logical_xor": lambda a, b: A.combine("Xor", a, b, dtype=BOOL),
    "__lshift__": lambda a, places: _shift(1, a, places),
    "__rshift__": lambda a, places: _shift(-1, a, places),
    "masked_fill": lambda x, mask, value: A.choose(mask, A.cast(value, x.dtype), x),
}
for _names, _formula in _FORMULAS.items():
    maps(_names)(_formula)
