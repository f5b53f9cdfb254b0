"""New tensors, and the writes that replace a tensor's values."""

from __future__ import annotations

import functools
from typing import Any

from onnx import helper

from rushlight._onnx import arithmetic as A
from rushlight._onnx import shaping as S
from rushlight._onnx.graph import constant, emit
from rushlight._onnx.registry import maps
from rushlight._onnx.structures import leaves
from rushlight._onnx.values import (
    DOUBLE,
    FLOAT,
    INT64,
    DType,
    Operand,
    Size,
    Sizes,
    Value,
    dtype_of,
    is_same,
    is_tensor,
    numbered_dtype,
    promoted,
)


def _natural(*numbers: Operand) -> DType:
    dtype = promoted(*numbers) if numbers else FLOAT
    return FLOAT if dtype.kind == "f" and not any(map(is_tensor, numbers)) else dtype


@maps("full")
def full(size: Sizes, fill_value: Operand, dtype: int | None = None) -> Value:
    return S.filled(size, fill_value, numbered_dtype(dtype, _natural(fill_value)))


@maps("new_full")
def new_full(x: Value, size: Sizes, fill_value: Operand, dtype: int | None = None) -> Value:
    return S.filled(size, fill_value, numbered_dtype(dtype, x.dtype))


@maps("full_like fill")
def full_like(x: Value, fill_value: Operand, dtype: int | None = None) -> Value:
    return new_full(x, x.dims, fill_value, dtype)


def _add_family(name: str, value: float) -> None:
    maps(name)(lambda size, dtype=None: full(size, value, dtype))
    maps(f"new_{name}")(lambda x, size, dtype=None: new_full(x, size, value, dtype))
    maps(f"{name}_like")(lambda x, dtype=None: full_like(x, value, dtype))


_add_family("zeros", 0.0)
_add_family("empty", 0.0)
_add_family("ones", 1.0)
maps("zero")(lambda x: full_like(x, 0))
maps("scalar_tensor")(lambda number, dtype=None: A.cast(number, numbered_dtype(dtype, FLOAT)))


@maps("copy")
def copy(x: Value, src: Value, non_blocking: bool = False) -> Value:
    return S.broadcast(A.cast(S.drop_axes(src, *range(src.rank - x.rank)), x.dtype), x.dims)


@maps("tensor")
def tensor(data: Any, dtype: int | None = None) -> Value:
    numbers = [number for _, number in leaves(data)]
    kind = numbered_dtype(dtype, _natural(*numbers))
    if not any(isinstance(number, Value) for number in numbers):
        return constant(data, kind)
    sizes: list[int] = []
    while isinstance(data, list):
        sizes, data = [*sizes, len(data)], data[0]
    return S.reshape(A.row(numbers, kind), sizes) if sizes else A.cast(data, kind)


@maps("arange")
def arange(start: Operand = 0, end: Operand = None, step: Operand = 1, dtype: int | None = None) -> Value:
    start, end = (0, start) if end is None else (start, end)
    start, end, step = (A.as_number(A.cast(n, dtype_of(n))) if is_tensor(n) else n for n in (start, end, step))
    kind = _natural(start, end, step)
    if kind.kind == "f":
        count = A.as_number(A.cast(A.combine("Ceil", A.divide(A.subtract(end, start), step), dtype=DOUBLE), INT64))
        steps = A.add(A.multiply(A.cast(S.iota(count), DOUBLE), step), start)
    elif is_same(step, 1):
        steps = A.add(S.iota(A.subtract(end, start)), start)
    else:
        steps = emit("Range", *(A.cast(number, INT64) for number in (start, end, step)))
    return A.cast(steps, numbered_dtype(dtype, kind if kind.kind == "f" else INT64))


@maps("linspace")
def linspace(start: Operand, end: Operand, steps: Size, dtype: int | None = None) -> Value:
    step = A.divide(A.subtract(end, start), A.larger(A.subtract(steps, 1), 1))
    return A.cast(A.add(A.multiply(A.cast(S.iota(steps), DOUBLE), step), start), numbered_dtype(dtype, FLOAT))


@maps("eye")
def eye(n: Size, m: Size = None, dtype: int | None = None) -> Value:
    return A.cast(A.equal(S.unsqueeze(S.iota(n), 1), S.iota(n if m is None else m)), numbered_dtype(dtype, FLOAT))


def _random(op: str, x: Value, dtype: int | None = None) -> Value:
    return emit(op, x, dtype=helper.np_dtype_to_tensor_dtype(numbered_dtype(dtype, x.dtype)))


maps("rand_like")(functools.partial(_random, "RandomUniformLike"))
maps("randn_like")(functools.partial(_random, "RandomNormalLike"))
maps("rand")(lambda size, dtype=None: _random("RandomUniformLike", full(size, 0.0), dtype))
maps("randn")(lambda size, dtype=None: _random("RandomNormalLike", full(size, 0.0), dtype))
