"""Copies in another arrangement."""

from __future__ import annotations

import math
from typing import Any

from rushlight._onnx import arithmetic as A
from rushlight._onnx import shaping as S
from rushlight._onnx.graph import emit
from rushlight._onnx.registry import maps
from rushlight._onnx.values import INT64, Ints, Operand, Raised, Refusal, Size, Sizes, TensorList, Value, is_tensor


@maps("cat concat concatenate")
def cat(tensors: list[Value] | TensorList, dim: int = 0) -> Value:
    if isinstance(tensors, TensorList):
        axis = S.axis_in(len(tensors.dims), dim)
        return S.from_list("ConcatFromSequence", tensors, S.replaced(tensors.dims, axis, None), axis=axis)
    if not tensors:
        raise Raised("a list of tensors is empty")
    return S.concatenate(tensors, dim)


@maps("stack")
def stack(tensors: list[Value] | TensorList, dim: int = 0) -> Value:
    if not isinstance(tensors, TensorList):
        return cat([S.unsqueeze(x, dim) for x in tensors], dim)
    axis = S.axis_in(len(tensors.dims) + 1, dim)
    dims = [*tensors.dims[:axis], tensors.length, *tensors.dims[axis:]]
    return S.from_list("ConcatFromSequence", tensors, dims, axis=axis, new_axis=1)


def _with_rank(x: Value, rank: int) -> Value:
    return S.unsqueeze(x, *range(rank - x.rank))


maps("vstack")(lambda tensors: cat([_with_rank(x, 2) for x in tensors]))
maps("hstack")(lambda tensors: cat([_with_rank(x, 1) for x in tensors], int(tensors[0].rank > 1)))


@maps("repeat tile")
def tile(x: Value, repeats: Sizes) -> Value:
    x, repeats = _with_rank(x, len(repeats)), [1] * (x.rank - len(repeats)) + list(repeats)
    dims = [A.multiply(size, count) if A.is_size(count) else None for size, count in zip(x.dims, repeats, strict=True)]
    return emit("Tile", x, A.row(repeats), shape=dims)


@maps("repeat_interleave")
def repeat_interleave(x: Value, repeats: Operand, dim: int | None = None, output_size: Size = None) -> Value:
    x, axis = (S.flat(x), 0) if dim is None else (x, S.axis_in(x.rank, dim))
    if not is_tensor(repeats):
        return S.take(x, axis, emit("Div", S.iota(A.multiply(x.dims[axis], repeats)), A.cast(repeats, INT64)))
    counts = S.broadcast(A.cast(repeats, INT64), [x.dims[axis]])
    places = S.unsqueeze(S.iota(A.as_number(emit("ReduceSum", counts, keepdims=0), is_size=True)), 1)
    passed = A.cast(A.at_most(emit("CumSum", counts, A.cast(0, INT64)), places), INT64)
    return S.take(x, axis, emit("ReduceSum", passed, A.row([1]), keepdims=0))


@maps("flip")
def flip(x: Value, dims: Ints) -> Value:
    backwards = A.row([-1] * len(dims))
    return emit("Slice", x, backwards, A.row([-S.END] * len(dims)), A.row(dims), backwards, shape=x.dims)


@maps("roll")
def roll(x: Value, shifts: Sizes, dims: Ints = ()) -> Value:
    if not dims:
        return S.reshape(roll(S.flat(x), shifts, [0]), x.dims)
    for shift, dim in zip(shifts, dims, strict=True):
        seam = A.remainder(A.subtract(0, shift), A.larger(x.dims[dim], 1))
        x = S.concatenate([S.cut(x, dim, seam, None), S.cut(x, dim, 0, seam)], dim).having(dims=x.dims)
    return x


def _triangle(x: Value, diagonal: Size, upper: int) -> Value:
    return A.cast(
        emit("Trilu", A.cast(x, x.dtype if x.dtype.kind == "f" else INT64), A.cast(diagonal, INT64), upper=upper),
        x.dtype,
    )


maps("triu")(lambda x, diagonal=0: _triangle(x, diagonal, 1))
maps("tril")(lambda x, diagonal=0: _triangle(x, diagonal, 0))


@maps("pad")
def pad(x: Value, pad: Sizes, mode: str = "constant", value: Operand = None) -> Value:
    before, after = ([0] * (x.rank - len(pad) // 2) + list(pad[side::2])[::-1] for side in (0, 1))
    if mode == "constant" or (mode != "circular" and all(map(A.is_size, pad))):
        return S.pad_with(x, before, after, {"replicate": "edge"}.get(mode, mode), 0 if value is None else value)
    for axis in range(x.rank - len(pad) // 2, x.rank):
        size, last = x.dims[axis], A.subtract(x.dims[axis], 1)
        places = A.subtract(S.iota(A.add(size, A.add(before[axis], after[axis]))), before[axis])
        if mode == "reflect":
            places = A.subtract(last, emit("Abs", A.subtract(last, emit("Abs", places))))
        elif mode == "circular" and not all(isinstance(amount, Value) or amount >= 0 for amount in pad):
            raise Refusal("circular padding that is negative is not supported")
        x = S.take(x, axis, A.remainder(places, size) if mode == "circular" else A.smaller(A.larger(places, 0), last))
    return x


maps("constant_pad_nd")(lambda x, amounts, value=0: pad(x, amounts, "constant", value))
maps("reflection_pad1d reflection_pad2d reflection_pad3d")(lambda x, padding: pad(x, padding, "reflect"))
maps("replication_pad1d replication_pad2d replication_pad3d")(lambda x, padding: pad(x, padding, "replicate"))


def _regrouped(x: Value, parts: Sizes, order: Ints, sizes: Sizes) -> Value:
    """Splits the last three axes into `parts`, orders those, and joins them into `sizes`."""
    lead = x.rank - 3
    moved = S.permute(S.reshape(x, [*x.dims[:lead], *parts]), [*range(lead), *(lead + axis for axis in order)])
    return S.reshape(moved, [*x.dims[:lead], *sizes])


@maps("pixel_shuffle")
def pixel_shuffle(x: Value, upscale_factor: int) -> Value:
    (channels, height, width), r = x.dims[-3:], upscale_factor
    channels = A.floor_divide(channels, r * r)
    sizes = [channels, A.multiply(height, r), A.multiply(width, r)]
    return _regrouped(x, [channels, r, r, height, width], [0, 3, 1, 4, 2], sizes)


@maps("pixel_unshuffle")
def pixel_unshuffle(x: Value, downscale_factor: int) -> Value:
    channels, r = x.dims[-3], downscale_factor
    height, width = (A.floor_divide(size, r) for size in x.dims[-2:])
    return _regrouped(x, [channels, height, r, width, r], [0, 2, 4, 1, 3], [A.multiply(channels, r * r), height, width])


@maps("channel_shuffle")
def channel_shuffle(x: Value, groups: int) -> Value:
    return S.reshape(S.transpose(S.reshape(x, S.replaced(x.dims, 1, groups, -1)), 1, 2), x.dims)


@maps("im2col")
def im2col(x: Value, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints) -> Any:
    margins = [0] * (x.rank - 2) + list(padding)
    x = S.pad_with(x, margins, margins)
    for axis, size, gap, step in zip((-2, -1), kernel_size, dilation, stride, strict=True):
        count = A.add(A.floor_divide(A.subtract(x.dims[axis], gap * (size - 1) + 1), step), 1)
        x = S.take(x, axis, A.add(S.unsqueeze(A.multiply(S.iota(size), gap), 1), A.multiply(S.iota(count), step)))
    x = S.transpose(x, -3, -2)
    return S.reshape(x, [*x.dims[:-5], A.multiply(x.dims[-5], math.prod(kernel_size)), A.product(x.dims[-2:])])
