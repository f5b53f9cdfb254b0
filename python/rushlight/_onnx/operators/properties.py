"""What a program asks about a tensor, and conversions between tensors, numbers and dtypes."""

from __future__ import annotations

from typing import Any

from rushlight._onnx import arithmetic as A
from rushlight._onnx.graph import shape_of
from rushlight._onnx.memory import Tensor
from rushlight._onnx.registry import Memory, maps
from rushlight._onnx.shaping import axis_in, reshape
from rushlight._onnx.values import (
    BOOL,
    DOUBLE,
    DTYPES,
    FLOAT,
    INT64,
    DType,
    Immaterial,
    Operand,
    Refusal,
    Value,
    dtype_of,
    numbered_dtype,
)

_CODES = {dtype: code for code, dtype in DTYPES.items()}
_COMPLEX_CODES = {FLOAT: 9, DOUBLE: 10}


def _shape(x: Tensor) -> list[Any]:
    """A write changes no shape, so this holds for a tensor whose values are lost too."""
    return shape_of(x.value)[: -1 if x.value.is_complex else None]


@maps("size", Memory.OWN)
def size(x: Tensor, dim: int | None = None) -> Any:
    return tuple(_shape(x)) if dim is None else _shape(x)[axis_in(len(_shape(x)), dim)]


maps("dim", Memory.OWN)(lambda x: len(_shape(x)))
maps("len", Memory.OWN)(lambda x: len(x) if isinstance(x, str) else size(x, 0))
maps("numel", Memory.OWN)(lambda x: A.product(_shape(x)))
maps("dtype", Memory.OWN)(lambda x: (_COMPLEX_CODES if x.value.is_complex else _CODES)[x.value.dtype])
maps("is_floating_point", Memory.OWN)(lambda x: x.value.dtype.kind == "f" and not x.value.is_complex)
maps("is_complex", Memory.OWN)(lambda x: x.value.is_complex)
maps("element_size", Memory.OWN)(lambda x: x.value.dtype.itemsize * (1 + x.value.is_complex))
maps("device", Memory.OWN)(lambda x: x if isinstance(x, str) else "cpu")
maps("type", Memory.OWN)(lambda device: device.partition(":")[0])
maps("is_cpu", Memory.OWN)(lambda _: True)
maps("is_cuda is_meta is_mps is_xpu is_nested is_sparse is_quantized is_mkldnn", Memory.OWN)(lambda _: False)
maps("is_autocast_enabled is_autocast_cpu_enabled", Memory.OWN)(lambda *_: False)
maps("layout", Memory.OWN)(lambda _: 0)
maps("get_default_dtype")(lambda: _CODES[FLOAT])
maps("requires_grad is_grad_enabled", Memory.OWN)(lambda *_: Immaterial(True))
maps("is_contiguous", Memory.OWN)(lambda *_, **__: Immaterial(False))
maps("requires_grad_", Memory.OWN)(lambda x, *_: x)


def _number(x: Operand, dtype: DType | None = None) -> Any:
    if isinstance(x, Immaterial):
        return x
    if not isinstance(x, Value):
        return x if dtype is None else dtype.type(x).item()
    if dtype is None:
        dtype = BOOL if x.dtype == BOOL else DOUBLE if x.dtype.kind == "f" else INT64
    return x if x.is_number and x.dtype == dtype else A.as_number(A.cast(reshape(x, []), dtype))


maps("item ScalarImplicit")(lambda x: _number(x))
maps("Int IntImplicit")(lambda x: _number(x, INT64))
maps("Float FloatImplicit")(lambda x: _number(x, DOUBLE))
maps("Bool is_nonzero")(lambda x: _number(x, BOOL))
maps("NumToTensor")(lambda number: A.cast(number, dtype_of(number)))
maps("clone", takes_complex=True)(lambda x: x)
maps("contiguous cpu resolve_conj resolve_neg", Memory.MAYBE_VIEW, takes_complex=True)(lambda x, *_: x)
maps("type_as", Memory.MAYBE_VIEW)(lambda x, other: A.cast(x, other.dtype))


@maps("to as_tensor", Memory.MAYBE_VIEW)
def to(x: Value, *targets: Any, dtype: int | None = None, copy: bool = False) -> Value:
    for target in targets[:2]:
        if isinstance(target, str) and target != "cpu":
            raise Refusal("it names another device than the CPU")
        if isinstance(target, Value):
            return A.cast(x, target.dtype)
        if type(target) is int and dtype is None:
            dtype = target
    return A.cast(x, numbered_dtype(dtype, x.dtype))


@maps("__range_length")
def range_length(start: Operand, stop: Operand, step: int) -> Any:
    span = A.subtract(stop, start) if step > 0 else A.subtract(start, stop)
    return A.floor_divide(A.add(A.larger(span, 0), abs(step) - 1), abs(step))


maps("__derive_index")(lambda index, start, step: A.add(start, A.multiply(index, step)))
