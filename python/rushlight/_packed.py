"""PyTorch's quantized tensors and packed parameters, taken apart for the core and put together again."""

from __future__ import annotations

import sys
from typing import Any

_CODE_TYPES = {"qint8": "int8", "quint8": "uint8", "qint32": "int32", "quint4x2": "uint8"}
_PACKAGE = "__torch__.torch.classes."
_LINEAR, _CONV2D, _CONV3D, _EMBEDDING = (
    f"{_PACKAGE}quantized.{kind}PackedParamsBase" for kind in ("Linear", "Conv2d", "Conv3d", "Embedding")
)
_CELL = f"{_PACKAGE}rnn.CellParamsBase"


def quantized_parts(tensor: Any) -> tuple[Any, Any, Any, int | None] | None:
    """An integer tensor over its memory, its scale, its zero point and its axis. None unless the core can read it."""
    torch = sys.modules["torch"]
    code_type = _CODE_TYPES.get(str(tensor.dtype).removeprefix("torch."))
    has_nibbles = tensor.dtype == torch.quint4x2
    if (
        code_type is None
        or not tensor.is_cpu
        or (has_nibbles and (tensor.storage_offset() or not tensor.is_contiguous()))
    ):
        return None
    layout = () if has_nibbles else (tensor.storage_offset(), tensor.shape, tensor.stride())
    codes = torch.empty(0, dtype=getattr(torch, code_type), device="cpu").set_(tensor.untyped_storage(), *layout)
    if tensor.qscheme() == torch.per_tensor_affine:
        return codes, tensor.q_scale(), tensor.q_zero_point(), None
    return codes, tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points(), tensor.q_per_channel_axis()


def make_quantized(codes: Any, dtype_name: str, sizes: list[int], scale: Any, zero_point: Any, axis: int | None) -> Any:
    """It shares the memory of the codes, unless they have 4 bits and so come two to a byte."""
    torch = sys.modules["torch"]
    options = {"dtype": getattr(torch, dtype_name), "device": "cpu"}
    if axis is None:
        tensor = torch._empty_affine_quantized(sizes, scale=scale, zero_point=zero_point, **options)
    else:
        vectors = {"scales": scale.clone(), "zero_points": zero_point.clone()}
        tensor = torch._empty_per_channel_affine_quantized(sizes, **vectors, axis=axis, **options)
    if dtype_name != "quint4x2":
        return tensor.set_(codes.untyped_storage(), codes.storage_offset(), sizes, codes.stride())
    codes.new_empty(0).set_(tensor.untyped_storage())[: len(codes)] = codes
    return tensor


def class_of(value: Any) -> str | None:
    """For packed parameters that the core has, the name of their class in TorchScript."""
    if type(value).__name__ != "ScriptObject" or type(value).__module__ != "torch":
        return None
    name: str = value._type().qualified_name()
    return name if name in (_LINEAR, _CONV2D, _CONV3D, _EMBEDDING, _CELL) else None


def packed_parts(value: Any) -> tuple[str, Any, list[Any]] | None:
    """The name of its class, its state, and its biases. None unless the core has that class."""
    name = class_of(value)
    if name is None:
        return None
    state = value.__getstate__()[0]
    layers = state[4] if name == _CELL else [] if name == _EMBEDDING else [value]
    return name, state, [bias for layer in layers if (bias := layer.bias()) is not None]


def make_packed(name: str, state: list[Any]) -> Any:
    """Packs a state for PyTorch's present engine. That may keep the tensors, so it is given copies."""
    torch = sys.modules["torch"]
    operators = torch.ops.quantized
    if name == _EMBEDDING:
        return operators.embedding_bag_prepack(state[1][0])
    if name == _CELL and state[0] == "quantized_fp16":
        return operators.make_quantized_cell_params_fp16(*state[4])
    state = torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, state)
    if name == _CELL:
        return operators.make_quantized_cell_params_dynamic(*state[4], *state[1], bool(state[3][0]))
    if name == _LINEAR:
        return (operators.linear_prepack if state[0].is_quantized else operators.linear_prepack_fp16)(*state)
    _, (settings, weight), (bias,) = state
    count, *numbers, groups, is_transposed = settings.tolist()
    stride, padding, dilation, extra = (numbers[start : start + count] for start in range(0, len(numbers), count))
    if is_transposed:
        pack = getattr(operators, f"conv_transpose{count}d_prepack")
        return pack(weight, bias, stride, padding, extra, dilation, groups)
    return getattr(operators, f"conv{count}d_prepack")(weight, bias, stride, padding, dilation, groups)
