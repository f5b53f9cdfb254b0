"""The rearrangements that many operators are made of. They keep track of which sizes are the same."""

from __future__ import annotations

import math
from collections.abc import Sequence

from rushlight._onnx.arithmetic import add, cast, is_size, product, row, widened
from rushlight._onnx.graph import add_node, declare, emit, fresh_name, settled, shape_of
from rushlight._onnx.values import (
    INT64,
    DType,
    Ints,
    Operand,
    Raised,
    Size,
    Sizes,
    TensorList,
    Value,
    is_same,
    promoted,
)

END = 2**63 - 1


def axis_in(rank: int, dim: int) -> int:
    if not -max(rank, 1) <= dim < max(rank, 1):
        raise Raised(f"the dimension {dim} is out of range")
    return dim % max(rank, 1)


def each(numbers: Size | Sizes, count: int) -> list[Size]:
    """A setting for each of `count` axes, where one may stand for all."""
    listed = list(numbers) if isinstance(numbers, Sequence) else [numbers]
    return listed * count if len(listed) == 1 else listed


def replaced(sizes: Sizes, axis: int, *new: Size | None) -> list[Size]:
    return [*sizes[:axis], *new, *sizes[axis + 1 :]]


def _factors(sizes: Sizes) -> list[Size]:
    factors = []
    for size in sizes:
        if isinstance(size, Value) and size.source[0] == "Mul":
            factors += _factors([settled(part.having(is_number=True)) for part in size.source[1]])
        else:
            factors.append(settled(size))
    return factors


def _quotient(whole: Sizes, parts: Sizes) -> Size | None:
    above, below = _factors(whole), _factors(parts)
    unknown = [size for size in above if isinstance(size, Value)]
    for part in (size for size in below if isinstance(size, Value)):
        match = next((size for size in unknown if is_same(size, part)), None)
        if match is None:
            return None
        unknown.remove(match)
    total, divisor = (math.prod(size for size in side if isinstance(size, int)) for side in (above, below))
    if divisor <= 0 or total % divisor:
        return None
    result = product([total // divisor, *unknown])
    return result.having(is_size=True) if isinstance(result, Value) else result


def reshape(x: Value, sizes: Sizes) -> Value:
    sizes = [settled(size) for size in sizes]
    if len(sizes) == x.rank and all(map(is_same, sizes, shape_of(x))):
        return x
    rest = [size for size in sizes if not is_same(size, -1)]
    missing = _quotient(x.dims, rest) if len(rest) < len(sizes) and all(map(is_size, rest)) else None
    dims = [missing if is_same(size, -1) else size if is_size(size) else None for size in sizes]
    return emit("Reshape", x, row(sizes), shape=dims, allowzero=1)


def flat(x: Value) -> Value:
    return x if x.rank == 1 else reshape(x, [-1])


def permute(x: Value, order: Ints) -> Value:
    order = [axis_in(x.rank, axis) for axis in order]
    return x if order == list(range(x.rank)) else emit("Transpose", x, perm=order)


def transpose(x: Value, dim0: int, dim1: int) -> Value:
    a, b = axis_in(x.rank, dim0), axis_in(x.rank, dim1)
    return permute(x, [b if axis == a else a if axis == b else axis for axis in range(x.rank)])


def unsqueeze(x: Value, *dims: int) -> Value:
    return emit("Unsqueeze", x, row(axis_in(x.rank + len(dims), dim) for dim in dims)) if dims else x


def drop_axes(x: Value, *axes: int) -> Value:
    kept = [size for axis, size in enumerate(x.dims) if axis not in axes]
    return emit("Squeeze", x, row(axes), shape=kept) if axes else x


def broadcast(x: Value, sizes: Sizes) -> Value:
    sizes = [settled(size) for size in sizes]
    if len(sizes) == x.rank and all(map(is_same, sizes, shape_of(x))):
        return x
    return emit("Expand", x, row(sizes), shape=[size if is_size(size) else None for size in sizes])


def broadcast_together(tensors: Sequence[Value]) -> list[Value]:
    joint = tensors[0]
    for other in tensors[1:]:
        joint = emit("Add", cast(joint, INT64), cast(other, INT64))
    return [broadcast(x, joint.dims) for x in tensors]


def filled(sizes: Sizes, value: Operand, dtype: DType) -> Value:
    return broadcast(cast(value, dtype), sizes)


def iota(count: Size) -> Value:
    return emit("Range", cast(0, INT64), cast(count, INT64), cast(1, INT64), shape=[count if is_size(count) else None])


def positions_in(x: Value) -> Value:
    return reshape(iota(product(x.dims)), x.dims)


def cut(x: Value, dim: int, start: Size | None, end: Size | None, step: Size = 1, length: Size | None = None) -> Value:
    axis = axis_in(x.rank, dim)
    size = settled(x.dims[axis])
    start, end = 0 if start is None else settled(start), END if end is None else settled(end)
    if is_same(start, 0) and is_same(step, 1) and (is_same(end, END) or is_same(end, size)):
        return x
    if all(isinstance(number, int) for number in (size, start, end, step)):
        length = len(range(size)[start:end:step])
    return emit("Slice", x, row([start]), row([end]), row([axis]), row([step]), shape=replaced(x.dims, axis, length))


def take(x: Value, dim: int, index: Operand) -> Value:
    return emit("Gather", x, cast(index, INT64), axis=axis_in(x.rank, dim))


def concatenate(tensors: Sequence[Value], dim: int) -> Value:
    dtype = promoted(*tensors)
    # An empty tensor with one axis fits any shape.
    tensors = [x for x in tensors if shape_of(x) != [0]] or tensors
    axis = axis_in(tensors[0].rank, dim)
    if any(x.rank != tensors[0].rank for x in tensors):
        raise Raised("tensors must have the same number of dimensions")
    total: Size = 0
    for x in tensors:
        total = add(total, x.dims[axis])
    columns = zip(*map(shape_of, tensors), strict=True)
    dims = [next((size for size in sizes if isinstance(size, int)), sizes[0]) for sizes in columns]
    return emit("Concat", *(cast(x, dtype) for x in tensors), axis=axis, shape=replaced(dims, axis, total))


def pad_with(x: Value, before: Sizes, after: Sizes, mode: str = "constant", value: Operand = 0) -> Value:
    dims = [add(size, add(a, b)) for size, a, b in zip(x.dims, before, after, strict=True)]
    dims = [size.having(is_size=True) if isinstance(size, Value) else size for size in dims]
    wide = widened(x.dtype)
    filler = cast(cast(value, x.dtype), wide) if mode == "constant" else None
    return cast(emit("Pad", cast(x, wide), row([*before, *after]), filler, mode=mode, shape=dims), x.dtype)


def from_list(op: str, items: TensorList, dims: Sequence[Size | None], *inputs: Value, **attributes: int) -> Value:
    name = fresh_name(op)
    add_node(op, [items, *inputs], [name], **attributes)
    return declare(name, items.dtype, dims)
