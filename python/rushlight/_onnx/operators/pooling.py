"""Pooling."""

from __future__ import annotations

import functools
import math
from typing import Any

from rushlight._onnx import arithmetic as A
from rushlight._onnx import shaping as S
from rushlight._onnx.graph import emit, settled
from rushlight._onnx.operators.reductions import reduce
from rushlight._onnx.registry import maps
from rushlight._onnx.values import Ints, Lost, Sizes, Value, is_same

_NO_INDICES = Lost("the indices of a pooling are not supported")


def _pool(op: str, count: int, x: Value, **attributes: Any) -> Value:
    if x.rank == count + 1:
        return S.drop_axes(emit(op, S.unsqueeze(x, 0), **attributes), 0)
    return emit(op, x, **attributes)


def _end_padding(reach: Ints, stride: Ints, padding: Ints, ceil_mode: bool) -> list[int]:
    """ONNX's own ceil_mode has changed its meaning between versions, and more padding does the same."""
    return [min(p + s - 1, r - 1) if ceil_mode else p for r, s, p in zip(reach, stride, padding, strict=True)]


def max_pool(
    count: int,
    x: Value,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = (0,),
    dilation: Ints = (1,),
    ceil_mode: bool = False,
) -> Value:
    kernel, stride, padding, gaps = (S.each(n, count) for n in (kernel_size, stride or kernel_size, padding, dilation))
    reach = [gap * (size - 1) + 1 for gap, size in zip(gaps, kernel, strict=True)]
    pads = padding + _end_padding(reach, stride, padding, ceil_mode)
    if any(amount >= size for amount, size in zip(pads, kernel * 2, strict=True)):
        lead = [0] * (x.rank - count)
        x, pads = S.pad_with(x, lead + pads[:count], lead + pads[count:], value=-math.inf), [0] * len(pads)
    return _pool("MaxPool", count, x, kernel_shape=kernel, strides=stride, pads=pads, dilations=gaps)


def average_pool(
    count: int,
    x: Value,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = (0,),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Any:
    kernel, stride, padding = (S.each(n, count) for n in (kernel_size, stride or kernel_size, padding))
    ends = _end_padding(kernel, stride, padding, ceil_mode)
    pool = functools.partial(_pool, "AveragePool", count, kernel_shape=kernel, strides=stride)
    if divisor_override:
        return A.multiply(pool(x, pads=padding + ends, count_include_pad=1), math.prod(kernel) / divisor_override)
    if not count_include_pad or ends == padding:
        return pool(x, pads=padding + ends, count_include_pad=int(count_include_pad))
    # The padding counts, but not what lies past it.
    ones = S.filled(
        [1] * (x.rank - count) + [A.add(n, 2 * p) for n, p in zip(x.dims[-count:], padding, strict=True)], 1, x.dtype
    )
    past = [0] * count + [end - p for end, p in zip(ends, padding, strict=True)]
    means = pool(x, pads=padding + ends, count_include_pad=1)
    return A.divide(means, pool(ones, pads=past, count_include_pad=1)).having(dims=means.dims)


def adaptive_average_pool(count: int, x: Value, output_size: Sizes) -> Value:
    if all(is_same(size, 1) for size in output_size):
        return emit("GlobalAveragePool", x) if x.rank == count + 2 else reduce("ReduceMean", x, range(-count, 0), True)
    for axis, wanted in zip(range(-count, 0), S.each(output_size, count), strict=True):
        size = settled(x.dims[axis])
        if not is_same(size, wanted):
            # A product with the share that each element has in each result.
            places, results = S.unsqueeze(S.iota(size), 1), S.iota(wanted)
            first = A.floor_divide(A.multiply(results, size), wanted)
            end = A.floor_divide(A.add(A.multiply(A.add(results, 1), size), A.subtract(wanted, 1)), wanted)
            inside = A.cast(A.both(A.at_most(first, places), A.less(places, end)), x.dtype)
            shares = A.divide(inside, A.subtract(end, first)).having(dims=(size, results.dims[0]))
            x = S.transpose(emit("MatMul", S.transpose(x, axis, -1), shares), axis, -1)
    return x


def adaptive_max_pool(count: int, x: Value, output_size: Sizes) -> tuple[Value, Lost]:
    for axis, wanted in zip(range(x.rank - count, x.rank), S.each(output_size, count), strict=True):
        if is_same(wanted, 1):
            x = reduce("ReduceMax", x, axis, True)
            continue
        size, results = x.dims[axis], S.unsqueeze(S.iota(wanted), 1)
        first = A.floor_divide(A.multiply(results, size), wanted)
        last = A.floor_divide(A.subtract(A.multiply(A.add(results, 1), size), 1), wanted)
        widest = S.iota(A.add(A.floor_divide(size, wanted), 2))
        windows = S.take(x, axis, A.smaller(A.add(first, widest), last))
        x = reduce("ReduceMax", windows, axis + 1)
    return x, _NO_INDICES


def _with_indices(pool: Any) -> Any:
    return functools.wraps(pool)(lambda *args, **kwargs: (pool(*args, **kwargs), _NO_INDICES))


for _count in (1, 2, 3):
    maps(f"max_pool{_count}d_with_indices")(_with_indices(functools.partial(max_pool, _count)))
    maps(f"max_pool{_count}d")(functools.partial(max_pool, _count))
    maps(f"avg_pool{_count}d")(functools.partial(average_pool, _count))
    maps(f"adaptive_avg_pool{_count}d")(functools.partial(adaptive_average_pool, _count))
    maps(f"adaptive_max_pool{_count}d")(functools.partial(adaptive_max_pool, _count))
