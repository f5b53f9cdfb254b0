"""Reductions, scans and sorting."""

from __future__ import annotations

import functools
import math
from typing import Any

from rushlight._onnx import arithmetic as A
from rushlight._onnx import shaping as S
from rushlight._onnx.graph import emit, emit_several
from rushlight._onnx.operators.elementwise import is_infinite, is_nan, power, real
from rushlight._onnx.registry import maps
from rushlight._onnx.values import BOOL, INT32, INT64, Ints, Operand, Refusal, Size, Value, is_tensor, numbered_dtype


def _axes(x: Value, dim: Any) -> list[int]:
    dims = [dim] if isinstance(dim, int) else dim or range(x.rank)
    return [S.axis_in(x.rank, axis) for axis in dims] if x.rank else []


def reduce(op: str, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    axes = _axes(x, dim)
    if not axes:
        return x
    return A.cast(emit(op, A.cast(x, A.widened(x.dtype)), A.row(axes), keepdims=int(keepdim)), x.dtype)


def _summed(x: Value, dtype: int | None) -> Value:
    return A.cast(x, numbered_dtype(dtype, x.dtype if x.dtype.kind == "f" else INT64))


def _accumulate(op: str, x: Value, dim: Ints | None = None, keepdim: bool = False, dtype: int | None = None) -> Value:
    return reduce(op, _summed(x, dtype), dim, keepdim)


maps("sum")(functools.partial(_accumulate, "ReduceSum"))
maps("mean")(functools.partial(_accumulate, "ReduceMean"))
maps("prod")(functools.partial(_accumulate, "ReduceProd"))


@maps("count_nonzero")
def count_nonzero(x: Value, dim: Ints | None = None, keepdim: bool = False) -> Value:
    return reduce("ReduceSum", A.cast(A.cast(x, BOOL), INT64), dim, keepdim)


@maps("any")
def any_(x: Value, dim: Ints | None = None, keepdim: bool = False) -> Any:
    return A.cast(A.less(0, count_nonzero(x, dim, keepdim)), x.dtype if x.dtype.kind == "u" else BOOL)


@maps("all")
def all_(x: Value, dim: Ints | None = None, keepdim: bool = False) -> Any:
    return A.cast(A.equal(count_nonzero(A.negation(x), dim, keepdim), 0), x.dtype if x.dtype.kind == "u" else BOOL)


@maps("isin")
def is_in(elements: Value, test_elements: Operand, assume_unique: bool = False, invert: bool = False) -> Any:
    candidates = S.flat(test_elements) if is_tensor(test_elements) else test_elements
    found = any_(A.equal(S.unsqueeze(elements, -1), candidates), [-1])
    return A.negation(found) if invert else found


def _extreme(op: str, x: Value, dim: Ints | None = None, keepdim: bool = False) -> Any:
    result = reduce(f"Reduce{op}", x, dim, keepdim)
    # ONNX leaves open what a NaN does.
    return A.choose(any_(is_nan(x), dim, keepdim), math.nan, result) if x.dtype.kind == "f" else result


def _place_of_extreme(op: str, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    if dim is None or not x.rank:
        return S.reshape(_place_of_extreme(op, S.flat(x), 0), [1] * x.rank if keepdim else [])
    x = A.cast(x, INT32) if x.dtype == BOOL else x
    return emit(f"Arg{op}", x, axis=S.axis_in(x.rank, dim), keepdims=int(keepdim))


def _max_or_min(op: str, x: Operand, dim: Any = None, keepdim: bool = False, other: Operand = None) -> Any:
    if is_tensor(dim) or other is not None or not is_tensor(x):
        pair = A.larger if op == "Max" else A.smaller
        return functools.reduce(pair, x if isinstance(x, list) else [x, dim if other is None else other])
    if isinstance(dim, Value):
        raise Refusal("its dimension depends on the inputs")
    values = _extreme(op, x, dim, keepdim)
    return values if dim is None else (values, _place_of_extreme(op, x, dim, keepdim))


for _op in ("Max", "Min"):
    maps(_op.lower())(functools.partial(_max_or_min, _op))
    maps(f"a{_op.lower()}")(functools.partial(_extreme, _op))
    maps(f"arg{_op.lower()}")(functools.partial(_place_of_extreme, _op))


@maps("var_mean")
def var_mean(
    x: Value, dim: Ints | None = None, unbiased: bool = True, keepdim: bool = False, correction: Operand = None
) -> tuple[Any, Value]:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    deviation = A.subtract(x, reduce("ReduceMean", x, dim, True))
    count = A.product(x.dims[axis] for axis in _axes(x, dim))
    freedom = A.larger(A.subtract(count, int(unbiased) if correction is None else correction), 0)
    squares = reduce("ReduceSum", A.multiply(deviation, deviation), dim, keepdim)
    return A.divide(squares, freedom), reduce("ReduceMean", x, dim, keepdim)


def _add_spread(name: str, finish: Any) -> None:
    maps(name)(functools.wraps(var_mean)(lambda *args, **kwargs: finish(*var_mean(*args, **kwargs))))


_add_spread("var", lambda variance, _: variance)
_add_spread("std", lambda variance, _: real("Sqrt", variance))
_add_spread("std_mean", lambda variance, mean: (real("Sqrt", variance), mean))


@maps("linalg_vector_norm norm")
def norm(x: Value, ord: float = 2, dim: Ints | None = None, keepdim: bool = False, dtype: int | None = None) -> Any:
    x = _summed(x, dtype)
    if ord in (2, None, "fro"):
        return real("Sqrt", reduce("ReduceSum", A.multiply(x, x), dim, keepdim))
    if isinstance(ord, str):
        raise Refusal(f"ONNX has no {ord!r} norm")
    if ord == 0:
        return A.cast(count_nonzero(x, dim, keepdim), x.dtype)
    if math.isinf(ord):
        return _extreme("Max" if ord > 0 else "Min", emit("Abs", x), dim, keepdim)
    return power(reduce("ReduceSum", power(emit("Abs", x), ord), dim, keepdim), 1 / ord)


@maps("linalg_norm")
def linalg_norm(
    x: Value, ord: float | None = None, dim: Ints | None = None, keepdim: bool = False, dtype: int | None = None
) -> Any:
    if ord is not None and str(ord) != "fro" and len(_axes(x, dim)) > 1:
        raise Refusal("ONNX has no norms of matrices")
    return norm(x, 2 if ord is None else ord, dim, keepdim, dtype)


@maps("cosine_similarity")
def cosine_similarity(x1: Value, x2: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    a, b = (A.divide(x, A.larger(norm(x, 2, [dim], True), eps)) for x in S.broadcast_together([x1, x2]))
    return reduce("ReduceSum", A.multiply(a, b), dim)


@maps("cdist")
def cdist(x1: Value, x2: Value, p: float = 2.0, compute_mode: Any = None) -> Any:
    return norm(A.subtract(S.unsqueeze(x1, -2), S.unsqueeze(x2, -3)), p, [-1])


@maps("logsumexp")
def logsumexp(x: Value, dim: Ints, keepdim: bool = False) -> Any:
    peak = reduce("ReduceMax", x, dim, True)
    peak = A.choose(is_infinite(peak), 0, peak)
    total = A.add(real("Log", reduce("ReduceSum", real("Exp", A.subtract(x, peak)), dim, True)), peak)
    return total if keepdim else S.drop_axes(total, *_axes(x, dim))


@maps("cumsum")
def cumsum(x: Value, dim: int, dtype: int | None = None) -> Value:
    x = _summed(x, dtype)
    return emit("CumSum", x, A.cast(S.axis_in(x.rank, dim), INT64)) if x.rank else x


@maps("diff")
def diff(x: Value, n: int = 1, dim: int = -1, prepend: Any = None, append: Any = None) -> Value:
    x = S.concatenate([part for part in (prepend, x, append) if part is not None], dim) if n else x
    for _ in range(n):
        x = (A.just_one if x.dtype == BOOL else A.subtract)(S.cut(x, dim, 1, None), S.cut(x, dim, 0, -1))
    return x


@maps("topk")
def topk(x: Value, k: Size, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Value, Value]:
    axis = S.axis_in(x.rank, dim)
    dims = S.replaced(x.dims, axis, k if A.is_size(k) else None)
    wide = A.cast(x, A.widened(x.dtype))
    values, places = emit_several("TopK", 2, wide, A.row([k]), axis=axis, largest=int(largest), shape=dims)
    return A.cast(values, x.dtype), places


@maps("sort")
def sort(x: Value, dim: int = -1, descending: bool = False, stable: Any = None) -> tuple[Value, Value]:
    return topk(x, x.dims[dim], dim, descending)


@maps("argsort")
def argsort(x: Value, dim: int = -1, descending: bool = False, stable: Any = None) -> Value:
    return sort(x, dim, descending)[1]
