"""Operators whose results share memory with their input, or may."""

from __future__ import annotations

from typing import Any

from rushlight._onnx import arithmetic as A
from rushlight._onnx import shaping as S
from rushlight._onnx.checks import fixed, require
from rushlight._onnx.graph import add_node, emit_several, fresh_name, settled, shape_of
from rushlight._onnx.registry import Memory, maps
from rushlight._onnx.values import INT64, Ints, Refusal, Size, Sizes, TensorList, Value, example_of, is_same

VIEW, MAYBE_VIEW = Memory.VIEW, Memory.MAYBE_VIEW

maps("detach alias data", VIEW, takes_complex=True)(lambda x: x)
maps("view_as", VIEW)(lambda x, other: S.reshape(x, other.dims))
maps("reshape_as", MAYBE_VIEW)(lambda x, other: S.reshape(x, other.dims))
maps("expand_as", VIEW)(lambda x, other: S.broadcast(x, other.dims))
maps("t numpy_T matrix_H", VIEW)(lambda x: S.permute(x, range(x.rank)[::-1]))
maps("mT mH", VIEW)(lambda x: S.transpose(x, -1, -2))
maps("ravel", MAYBE_VIEW)(S.flat)


def _axis(x: Value, dim: int, added: int = 0) -> int:
    """Past the parts of a complex tensor."""
    return S.axis_in(x.rank - x.is_complex + added, dim)


def _like(x: Value, result: Value) -> Value:
    return result.having(is_complex=True) if x.is_complex else result


@maps("view", VIEW, takes_complex=True)
def view(x: Value, size: Sizes) -> Value:
    if isinstance(size, int):
        raise Refusal("ONNX cannot view a tensor as another dtype")
    return _like(x, S.reshape(x, [*size, 2] if x.is_complex else size))


maps("reshape", MAYBE_VIEW, takes_complex=True)(lambda x, shape: view(x, shape))


@maps("flatten", MAYBE_VIEW)
def flatten(x: Value, start_dim: int = 0, end_dim: int = -1) -> Value:
    first, last = _axis(x, start_dim), _axis(x, end_dim) + 1
    return S.reshape(x, [*x.dims[:first], A.product(x.dims[first:last]), *x.dims[last:]])


@maps("unflatten", VIEW)
def unflatten(x: Value, dim: int, sizes: Sizes) -> Value:
    return S.reshape(x, S.replaced(x.dims, _axis(x, dim), *sizes))


@maps("permute", VIEW, takes_complex=True)
def permute(x: Value, dims: Ints) -> Value:
    return _like(x, S.permute(x, [_axis(x, dim) for dim in dims] + [-1] * x.is_complex))


@maps("transpose swapaxes swapdims", VIEW, takes_complex=True)
def transpose(x: Value, dim0: int, dim1: int) -> Value:
    return _like(x, S.transpose(x, _axis(x, dim0), _axis(x, dim1)))


@maps("movedim moveaxis", VIEW)
def move_axes(x: Value, source: Ints, destination: Ints) -> Value:
    sources, places = ([_axis(x, dim) for dim in S.each(d, 1)] for d in (source, destination))
    order = [axis for axis in range(x.rank) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return S.permute(x, order)


@maps("unsqueeze", VIEW, takes_complex=True)
def unsqueeze(x: Value, dim: int) -> Value:
    return _like(x, S.unsqueeze(x, _axis(x, dim, 1)))


@maps("squeeze", VIEW, takes_complex=True)
def squeeze(x: Value, dim: Ints | None = None) -> Value:
    dims = range(x.rank - x.is_complex) if dim is None or not x.rank else S.each(dim, 1)
    dropped = []
    for axis in (_axis(x, dim) for dim in dims):
        is_one = example_of(settled(x.dims[axis])) == 1
        holds = A.equal(x.dims[axis], 1) if is_one else A.negation(A.equal(x.dims[axis], 1))
        require(holds, f"the rank that squeeze gives needs axis {axis} {'' if is_one else 'not '}to be 1", warns=True)
        dropped += [axis] * is_one
    return _like(x, S.drop_axes(x, *dropped))


@maps("expand broadcast_to", VIEW)
def expand(x: Value, size: Sizes, implicit: bool = False) -> Value:
    kept = [1] * (len(size) - x.rank) + shape_of(x)
    wanted = []
    for old, new in zip(kept, size, strict=True):
        is_open = isinstance(new, Value) and not new.is_size
        wanted.append(old if is_same(new, -1) else A.choose(A.equal(new, -1), old, new) if is_open else new)
    return S.broadcast(x, wanted)


@maps("slice", VIEW, takes_complex=True)
def slice_(x: Value, dim: int = 0, start: Size = None, end: Size = None, step: Size = 1) -> Value:
    return _like(x, S.cut(x, _axis(x, dim), start, end, step))


@maps("narrow", VIEW)
def narrow(x: Value, dim: int, start: Size, length: Size) -> Value:
    start = A.choose(A.less(start, 0), A.add(start, x.dims[dim]), start)
    end = A.add(start, length)
    require(
        A.both(A.both(A.at_most(0, start), A.at_most(0, length)), A.at_most(end, x.dims[dim])),
        "narrow goes out of range",
    )
    return S.cut(x, dim, start, end)


@maps("select", VIEW, takes_complex=True)
def select(x: Value, dim: int, index: Size) -> Value:
    return _like(x, S.take(x, _axis(x, dim), index))


@maps("split_with_sizes", VIEW)
def split_with_sizes(x: Value, split_sizes: Sizes, dim: int = 0) -> list[Value]:
    axis = _axis(x, dim)
    parts = emit_several("Split", len(split_sizes), x, A.row(split_sizes), axis=axis, shape=x.dims)
    sizes = [size.having(is_size=True) if isinstance(size, Value) else size for size in split_sizes]
    return [part.having(dims=tuple(S.replaced(x.dims, axis, size))) for part, size in zip(parts, sizes, strict=True)]


def _pieces(x: Value, axis: int, step: Size, count: int) -> list[Value]:
    return split_with_sizes(x, [step] * (count - 1) + [A.subtract(x.dims[axis], A.multiply(step, count - 1))], axis)


def _count(total: Size, step: Size) -> Size:
    return A.larger(A.floor_divide(A.add(total, A.subtract(step, 1)), step), 1)


@maps("split", VIEW)
def split(x: Value, split_size: Any = None, dim: int = 0, split_size_or_sections: Any = None) -> Any:
    step, axis = split_size_or_sections if split_size is None else split_size, _axis(x, dim)
    if isinstance(step, list):
        return split_with_sizes(x, step, axis)
    count = _count(x.dims[axis], step)
    if isinstance(count, int):
        return _pieces(x, axis, step, count)
    parts = TensorList(fresh_name("list"), x.dtype, tuple(S.replaced(x.dims, axis, None)), count)
    add_node("SplitToSequence", [x, A.cast(step, INT64)], [parts.name], axis=axis)
    return parts


@maps("chunk unsafe_chunk", VIEW)
def chunk(x: Value, chunks: int, dim: int = 0) -> list[Value]:
    step = A.floor_divide(A.add(x.dims[dim], chunks - 1), chunks)
    count = _count(x.dims[dim], A.larger(step, 1))
    if isinstance(count, Value) and example_of(count) in (chunks, None):
        require(A.equal(count, chunks), f"chunk has to give {chunks} parts")
    return _pieces(x, _axis(x, dim), step, fixed(count, "the number of chunks has to be known"))


@maps("unbind", VIEW)
def unbind(x: Value, dim: int = 0) -> Any:
    axis = _axis(x, dim)
    count = settled(x.dims[axis])
    if isinstance(count, int):
        return [S.take(x, axis, index) for index in range(count)]
    parts = TensorList(fresh_name("list"), x.dtype, tuple(S.replaced(x.dims, axis)), count)
    add_node("SplitToSequence", [x], [parts.name], axis=axis, keepdims=0)
    return parts


@maps("unfold", VIEW)
def unfold(x: Value, dimension: int, size: Size, step: Size) -> Value:
    axis = _axis(x, dimension)
    starts = S.iota(A.add(A.floor_divide(A.subtract(x.dims[axis], size), step), 1))
    windows = S.take(x, axis, A.add(S.unsqueeze(A.multiply(starts, step), 1), S.iota(size)))
    return move_axes(windows, [axis + 1], [-1])


@maps("diagonal", VIEW)
def diagonal(x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    x = move_axes(x, [dim1, dim2], [-2, -1])
    x = S.cut(x, -1, offset, None) if offset >= 0 else S.cut(x, -2, -offset, None)
    return S.take(flatten(x, -2), -1, A.multiply(S.iota(A.smaller(*x.dims[-2:])), A.add(x.dims[-1], 1)))


maps("broadcast_tensors", MAYBE_VIEW)(S.broadcast_together)


@maps("meshgrid", MAYBE_VIEW)
def meshgrid(tensors: list[Value], indexing: str = "ij") -> list[Value]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = [S.flat(x) for x in tensors]
    sizes = [lines[axis].dims[0] for axis in axes]
    placed = [S.unsqueeze(x, *(other for other in axes if other != axis)) for x, axis in zip(lines, axes, strict=True)]
    return [S.broadcast(x, sizes) for x in placed]
