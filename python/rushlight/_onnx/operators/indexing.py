"""Reading and writing by index or by mask."""

from __future__ import annotations

from typing import Any

from rushlight._onnx import arithmetic as A
from rushlight._onnx import shaping as S
from rushlight._onnx.checks import require
from rushlight._onnx.graph import emit
from rushlight._onnx.registry import maps
from rushlight._onnx.values import BOOL, INT32, INT64, Operand, Refusal, Size, Value, is_tensor

_REDUCTIONS = {None: "none", "add": "add", "sum": "add", "multiply": "mul", "prod": "mul", "amax": "max", "amin": "min"}


def _require_none(faults: Value, reason: str) -> None:
    require(A.equal(A.as_number(emit("ReduceSum", A.cast(faults, INT64), keepdims=0)), 0), reason)


def _from_start(index: Value) -> Value:
    """For the operators that refuse a negative index, which ONNX would count from the end."""
    _require_none(A.less(index, 0), "an index is negative")
    return index


maps("embedding")(lambda weight, indices, *_, **__: S.take(weight, 0, _from_start(indices)))
maps("take")(lambda x, index: S.take(S.flat(x), 0, index))
maps("nonzero argwhere")(lambda x: S.transpose(emit("NonZero", A.cast(x, BOOL)), 0, 1))


@maps("index_select")
def index_select(x: Value, dim: int, index: Value) -> Value:
    return S.take(x, dim, S.flat(_from_start(index)))


def _gather(x: Value, dim: int, index: Value) -> Value:
    return emit("GatherElements", x, A.cast(index, INT64), axis=S.axis_in(x.rank, dim))


maps("gather")(lambda x, dim, index: _gather(x, dim, _from_start(index)))


@maps("take_along_dim")
def take_along_dim(x: Value, indices: Value, dim: int | None = None) -> Value:
    if dim is None:
        return S.take(S.flat(x), 0, S.flat(indices))
    axis = S.axis_in(x.rank, dim)
    joint = S.broadcast_together([S.filled(S.replaced(side.dims, axis, 1), 0, INT64) for side in (x, indices)])[0].dims
    x, indices = (S.broadcast(side, S.replaced(joint, axis, side.dims[axis])) for side in (x, indices))
    return _gather(x, axis, indices)


def _places_of(mask: Value) -> list[Value]:
    places = emit("NonZero", A.cast(mask, BOOL))
    return [S.take(places, 0, axis) for axis in range(mask.rank)]


@maps("where")
def where(condition: Value, a: Operand = None, other: Operand = None) -> Any:
    return _places_of(condition) if a is None else A.choose(condition, a, other)


def _is_mask(index: Value | None) -> bool:
    return index is not None and index.dtype.kind in "bu"


@maps("index")
def index(x: Value, indices: list[Any]) -> Value:
    spread = [part for item in indices for part in (_places_of(item) if _is_mask(item) else [item])]
    axes = [axis for axis, item in enumerate(spread) if item is not None]
    if len(axes) == 1:
        return S.take(x, axes[0], spread[axes[0]])
    parts = S.broadcast_together([A.cast(spread[axis], INT64) for axis in axes])
    others = [axis for axis in range(x.rank) if axis not in axes]
    places = S.concatenate([S.unsqueeze(part, -1) for part in parts], -1)
    result = emit("GatherND", S.permute(x, axes + others), places)
    # Indices that stand together keep their place, and others go first.
    lead, rank = axes[0] if axes[-1] - axes[0] < len(axes) else 0, parts[0].rank
    return S.permute(result, [*range(rank, rank + lead), *range(rank), *range(rank + lead, result.rank)])


def _put(x: Value, places: Value, values: Value, reduction: str = "none") -> Value:
    values = S.drop_axes(values, *range(values.rank - places.rank))
    values = S.flat(S.broadcast(A.cast(values, x.dtype), places.dims))
    return S.reshape(emit("ScatterElements", S.flat(x), S.flat(places), values, reduction=reduction), x.dims)


@maps("index_put")
def index_put(x: Value, indices: list[Any], values: Value, accumulate: bool = False) -> Any:
    if len(indices) == 1 and _is_mask(indices[0]) and not values.rank and not accumulate:
        return A.choose(S.unsqueeze(indices[0], *range(indices[0].rank, x.rank)), A.cast(values, x.dtype), x)
    return _put(x, index(S.positions_in(x), indices), values, "add" if accumulate else "none")


@maps("index_add")
def index_add(x: Value, dim: int, index: Value, source: Value, alpha: Operand = 1) -> Value:
    return _put(x, index_select(S.positions_in(x), dim, index), A.multiply(source, alpha), "add")


@maps("index_fill")
def index_fill(x: Value, dim: int, index: Value, value: Operand) -> Value:
    return _put(x, S.take(S.positions_in(x), dim, S.flat(index)), A.cast(value, x.dtype))


maps("index_copy")(lambda x, dim, index, source: index_fill(x, dim, _from_start(index), source))


@maps("masked_select")
def masked_select(x: Value, mask: Value) -> Value:
    x, mask = S.broadcast_together([x, mask])
    return index(S.flat(x), [S.flat(mask)])


@maps("masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    x, mask = S.broadcast_together([x, mask])
    places = _places_of(S.flat(mask))[0]
    require(A.at_most(places.dims[0], A.product(source.dims)), "the source has too few elements for the mask")
    return _put(x, places, S.cut(S.flat(source), 0, 0, places.dims[0]))


@maps("scatter scatter_reduce")
def scatter(x: Value, dim: int, index: Value, src: Operand, reduce: Any = None, include_self: bool = True) -> Value:
    if reduce not in _REDUCTIONS or not include_self:
        raise Refusal("ONNX has no such reduction for a scatter")
    if not is_tensor(src) or not src.rank:
        src = S.filled(index.dims, src, x.dtype)
    for axis, size in enumerate(index.dims):
        src = S.cut(src, axis, 0, size, length=size)
    axis = S.axis_in(x.rank, dim)
    return emit("ScatterElements", x, A.cast(_from_start(index), INT64), src, axis=axis, reduction=_REDUCTIONS[reduce])


@maps("scatter_add")
def scatter_add(x: Value, dim: int, index: Value, src: Value) -> Value:
    return scatter(x, dim, index, src, "add")


@maps("one_hot")
def one_hot(x: Value, num_classes: Size = -1) -> Value:
    largest = A.as_number(emit("ReduceMax", x, keepdims=0))
    count = A.choose(A.less(num_classes, 0), A.add(largest, 1), num_classes)
    _require_none(A.either(A.less(x, 0), A.at_most(count, x)), "a class is out of range")
    return A.cast(A.equal(S.unsqueeze(x, -1), S.iota(count)), INT64)


@maps("bucketize")
def bucketize(x: Value, boundaries: Value, out_int32: bool = False, right: bool = False) -> Value:
    above = A.negation((A.less if right else A.at_most)(S.unsqueeze(x, -1), boundaries))
    return emit("ReduceSum", A.cast(above, INT32 if out_int32 else INT64), A.row([-1]), keepdims=0)
