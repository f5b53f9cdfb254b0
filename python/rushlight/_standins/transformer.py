"""What is compiled in place of nn.TransformerEncoder.forward.

In inference PyTorch drops the padded tokens, runs the layers on a nested tensor, and pads the result with zeros. We
keep the batch padded, and put zeros where it would have them.
"""

from __future__ import annotations

import types
from typing import Any

import torch
from torch import Tensor, nn

_FORWARD: Any = nn.TransformerEncoder.forward
# A copy, which is not replaced.
_plain_forward = types.FunctionType(_FORWARD.__code__, _FORWARD.__globals__, "forward", _FORWARD.__defaults__)
_plain_forward.__annotations__ = _FORWARD.__annotations__


def is_inference(tensors: list[Tensor]) -> Tensor:
    """As a tensor, so that a trace holds with and without gradients."""
    answer = True
    for tensor in tensors:
        if tensor.requires_grad and torch.is_grad_enabled():
            answer = False
    return torch.tensor(answer, device=tensors[0].device)


def _weights_of(layer: Any) -> list[Tensor]:
    weights = [layer.self_attn.in_proj_weight, layer.self_attn.in_proj_bias]
    for part in (layer.self_attn.out_proj, layer.norm1, layer.norm2, layer.linear1, layer.linear2):
        weights += [part.weight, part.bias]
    return weights


def _may_drop(encoder: Any, src: Tensor) -> bool:
    if not getattr(encoder, "use_nested_tensor", False) or not getattr(
        torch.backends.mha, "_is_fastpath_enabled", True
    ):
        return False
    return not encoder.layers[0].training and src.dim() == 3 and not torch.is_autocast_enabled()


def encode(encoder: Any, src: Tensor, mask: Any, padding: Any, is_causal: Any, infers: Any) -> Any:
    if padding is None or mask is not None or not _may_drop(encoder, src):
        return _plain_forward(encoder, src, mask, padding, is_causal)
    if padding.dtype == torch.bool:
        padding = torch.zeros_like(padding, dtype=src.dtype).masked_fill(padding, float("-inf"))
    elif not padding.is_floating_point():
        raise AssertionError("only bool and floating types of src_key_padding_mask are supported")
    is_kept = padding == 0
    is_past_end = torch.arange(src.size(1), device=src.device) >= is_kept.sum(1, keepdim=True)
    drops = infers([src, *_weights_of(encoder.layers[0])])
    if encoder.mask_check:
        drops = drops & (is_past_end != is_kept).all()
    padding = padding.masked_fill(drops, 0.0).masked_fill(drops & is_past_end, float("-inf"))
    dropped = (drops & is_past_end).unsqueeze(-1)
    output = src.masked_fill(dropped, 0.0)
    for layer in encoder.layers:
        output = layer(output, src_mask=None, is_causal=False, src_key_padding_mask=padding)
    output = output.masked_fill(dropped, 0.0)
    return output if encoder.norm is None else encoder.norm(output)


def forward(
    self: Any,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Any:
    return encode(self, src, mask, src_key_padding_mask, is_causal, is_inference)
