"""Arithmetic with PyTorch's rules for tensors and Python's for numbers. Known numbers stay known."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from onnx import helper

from rushlight._onnx.graph import constant, emit, settled
from rushlight._onnx.values import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT32,
    INT64,
    DType,
    Operand,
    Refusal,
    Size,
    Value,
    dtype_of,
    is_same,
    is_tensor,
    promoted,
)


def cast(operand: Operand, dtype: DType) -> Value:
    """As a tensor of that dtype."""
    operand = settled(operand)
    if not isinstance(operand, Value):
        return constant(np.asarray(operand, dtype_of(operand)), dtype)
    if operand.dtype != dtype:
        return emit("Cast", operand, to=helper.np_dtype_to_tensor_dtype(dtype))
    return operand.having(is_number=False, is_size=False) if operand.is_number else operand


def as_number(x: Value, is_size: bool = False) -> Operand:
    return settled(x.having(is_number=True, is_size=is_size))


def is_size(number: Operand) -> bool:
    return number.is_size if isinstance(number, Value) else isinstance(number, int) and number >= 0


def floating(*operands: Operand) -> DType:
    dtype = promoted(*operands)
    return dtype if dtype.kind == "f" else FLOAT if any(map(is_tensor, operands)) else DOUBLE


def widened(dtype: DType) -> DType:
    """Runtimes have few kernels for bools and short ints."""
    return INT32 if dtype.kind != "f" and dtype.itemsize < 4 else dtype


def combine(op: str, *operands: Operand, dtype: DType | None = None, keeps_sign: bool = False, **more: Any) -> Any:
    """An elementwise operator on operands of one dtype. It gives a number if they are all numbers."""
    dtype = promoted(*operands) if dtype is None else dtype
    working = dtype if op in ("And", "Or", "Xor", "Not") or op.startswith("Bitwise") else widened(dtype)
    result = emit(op, *(cast(cast(operand, dtype), working) for operand in operands), **more)
    result = result if result.dtype == BOOL else cast(result, dtype)
    if any(map(is_tensor, operands)):
        return result
    return as_number(result, keeps_sign and dtype == INT64 and all(map(is_size, operands)))


def _binary(known: Callable[[Any, Any], Any]) -> Callable[[Callable[[Any, Any], Any]], Callable[[Any, Any], Any]]:
    def decorate(unknown: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def compute(a: Operand, b: Operand) -> Any:
            a, b = settled(a), settled(b)
            return unknown(a, b) if isinstance(a, Value) or isinstance(b, Value) else known(a, b)

        return compute

    return decorate


def _is_neutral(neutral: int, a: Operand, b: Operand) -> bool:
    return is_same(b, neutral) and a.dtype != BOOL


@_binary(operator.add)
def add(a: Operand, b: Operand) -> Any:
    return a if _is_neutral(0, a, b) else b if _is_neutral(0, b, a) else combine("Add", a, b, keeps_sign=True)


@_binary(operator.sub)
def subtract(a: Operand, b: Operand) -> Any:
    return a if _is_neutral(0, a, b) else combine("Sub", a, b)


@_binary(operator.mul)
def multiply(a: Operand, b: Operand) -> Any:
    return a if _is_neutral(1, a, b) else b if _is_neutral(1, b, a) else combine("Mul", a, b, keeps_sign=True)


@_binary(operator.truediv)
def divide(a: Operand, b: Operand) -> Any:
    return combine("Div", a, b, dtype=floating(a, b))


def _differ_in_sign(rest: Operand, b: Operand) -> Any:
    return both(negation(equal(rest, 0)), negation(equal(less(rest, 0), less(b, 0))))


@_binary(operator.mod)
def remainder(a: Operand, b: Operand) -> Any:
    if promoted(a, b).kind != "f":
        return combine("Mod", a, b, keeps_sign=True)
    rest = combine("Mod", a, b, fmod=1)
    rest = choose(_differ_in_sign(rest, b), add(rest, b), rest)
    # Python gives even a zero the divisor's sign. PyTorch does not.
    return rest if is_tensor(rest) else multiply(combine("Abs", rest), combine("Sign", b, dtype=DOUBLE))


def _floor_divide_floats(a: Operand, b: Operand) -> Any:
    rest = combine("Mod", a, b, fmod=1)
    quotient = subtract(combine("Div", subtract(a, rest), b), _differ_in_sign(rest, b))
    whole = combine("Floor", quotient)
    whole = add(whole, less(0.5, subtract(quotient, whole)))
    # A zero has the sign of a / b, which only its reciprocal shows where that is zero too.
    ratio = divide(a, b)
    return multiply(combine("Abs", whole), combine("Sign", add(ratio, divide(1.0, ratio))))


def _floor_divide_ints(a: Operand, b: Operand) -> Any:
    # The processor traps on the least int over -1, so that division is by 1.
    sign = 1 if is_size(b) else choose(equal(b, -1), -1, 1)
    quotient = multiply(combine("Div", a, multiply(b, sign)), sign)
    back = multiply(quotient, b)
    return subtract(quotient, less(a, back) if is_size(b) else _differ_in_sign(subtract(a, back), b))


@_binary(operator.floordiv)
def floor_divide(a: Operand, b: Operand) -> Any:
    if is_size(a) and is_size(b):
        return a if is_same(b, 1) else combine("Div", a, b, keeps_sign=True)
    is_float = promoted(a, b).kind == "f"
    if not is_tensor(a) and not is_tensor(b):
        return _floor_divide_floats(a, b) if is_float else _floor_divide_ints(a, b)
    quotient = combine("Div", subtract(a, remainder(a, b)), b)
    return combine("Round", quotient) if is_float else quotient


@_binary(max)
def larger(a: Operand, b: Operand) -> Any:
    if is_size(a) and is_same(b, 0):
        return a
    return _extreme("Max", a, b, is_size(a) or is_size(b))


@_binary(min)
def smaller(a: Operand, b: Operand) -> Any:
    return _extreme("Min", a, b, is_size(a) and is_size(b))


def _extreme(op: str, a: Operand, b: Operand, gives_size: bool) -> Any:
    result = combine(op, a, b)
    return (
        as_number(result, gives_size)
        if isinstance(result, Value) and result.is_number and result.dtype == INT64
        else result
    )


@_binary(operator.eq)
def equal(a: Operand, b: Operand) -> Any:
    if not all(isinstance(operand, (Value, int, float)) for operand in (a, b)):
        return False
    if not is_tensor(a) and not is_tensor(b) and is_same(a, b) and a.dtype.kind != "f":
        return True
    return combine("Equal", a, b)


@_binary(operator.lt)
def less(a: Operand, b: Operand) -> Any:
    return False if is_size(a) and is_same(b, 0) else combine("Less", a, b)


@_binary(operator.le)
def at_most(a: Operand, b: Operand) -> Any:
    return True if is_size(b) and is_same(a, 0) else combine("LessOrEqual", a, b)


@_binary(operator.and_)
def both(a: Operand, b: Operand) -> Any:
    return b if a is True and b.dtype == BOOL else a if b is True and a.dtype == BOOL else _bitwise("And", a, b)


@_binary(operator.or_)
def either(a: Operand, b: Operand) -> Any:
    return _bitwise("Or", a, b)


@_binary(operator.xor)
def just_one(a: Operand, b: Operand) -> Any:
    return _bitwise("Xor", a, b)


def _bitwise(op: str, a: Operand, b: Operand) -> Any:
    return combine(op if promoted(a, b) == BOOL else f"Bitwise{op}", a, b)


def negation(a: Operand) -> Any:
    a = settled(a)
    return combine("Not", a, dtype=BOOL) if isinstance(a, Value) else not a


def choose(condition: Operand, a: Operand, b: Operand) -> Any:
    if isinstance(condition, bool):
        return a if condition else b
    dtype = promoted(a, b)
    dtype = FLOAT if dtype == DOUBLE and is_tensor(condition) and not is_tensor(a) and not is_tensor(b) else dtype
    sides = [cast(cast(side, dtype), widened(dtype)) for side in (a, b)]
    result = cast(emit("Where", cast(condition, BOOL), *sides), dtype)
    return result if any(map(is_tensor, (condition, a, b))) else as_number(result)


def product(sizes: Iterable[Size]) -> Size:
    return functools.reduce(multiply, sizes, 1)


def row(numbers: Iterable[Operand], dtype: DType = INT64) -> Value:
    """The numbers as a tensor with one axis."""
    numbers = [settled(number) for number in numbers]
    if not any(isinstance(number, Value) for number in numbers):
        return constant(numbers, dtype)
    parts = []
    for number in numbers:
        if isinstance(number, Value) and number.rank:
            raise Refusal("a tensor with axes stands for a number")
        if isinstance(number, Value) and number.source[0] == "size" and dtype == INT64:
            parts.append(number.source[1][0])
            parts[-1].example = None if number.example is None else number.example.reshape(1)
        else:
            parts.append(emit("Unsqueeze", cast(number, dtype), constant([0], INT64)))
    return parts[0] if len(parts) == 1 else emit("Concat", *parts, axis=0)
