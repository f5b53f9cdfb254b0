"""Attention."""

from __future__ import annotations

import math
from typing import Any

from rushlight._onnx import arithmetic as A
from rushlight._onnx import shaping as S
from rushlight._onnx.graph import emit, settled
from rushlight._onnx.operators.activations import TRAINING
from rushlight._onnx.operators.elementwise import real
from rushlight._onnx.operators.rearranging import repeat_interleave
from rushlight._onnx.operators.reductions import reduce
from rushlight._onnx.registry import maps
from rushlight._onnx.values import BOOL, Operand, Refusal, Value


@maps("scaled_dot_product_attention")
def attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Operand = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p:
        raise Refusal(TRAINING)
    if enable_gqa:
        key, value = (repeat_interleave(x, A.floor_divide(query.dims[-3], x.dims[-3]), -3) for x in (key, value))
    scale = A.divide(1, real("Sqrt", settled(query.dims[-1]))) if scale is None else scale
    scores = A.multiply(emit("MatMul", query, S.transpose(key, -1, -2)), scale)
    if is_causal:
        scores = A.choose(A.at_most(S.iota(key.dims[-2]), S.unsqueeze(S.iota(query.dims[-2]), 1)), scores, -math.inf)
    if attn_mask is None:
        return emit("MatMul", emit("Softmax", scores, axis=-1), value)
    bias = A.cast(A.choose(attn_mask, 0.0, -math.inf) if attn_mask.dtype == BOOL else attn_mask, query.dtype)
    result = emit("MatMul", emit("Softmax", A.add(scores, bias), axis=-1), value)
    # A query that may look at nothing gives zeros.
    return A.choose(A.equal(reduce("ReduceMax", bias, -1, True), -math.inf), 0, result).having(dims=result.dims)
