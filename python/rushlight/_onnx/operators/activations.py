"""Activations and dropout."""

from __future__ import annotations

import math
from typing import Any

from rushlight._onnx import arithmetic as A
from rushlight._onnx.graph import current, emit
from rushlight._onnx.memory import Tensor
from rushlight._onnx.operators.elementwise import clamp, real
from rushlight._onnx.registry import Memory, maps
from rushlight._onnx.shaping import axis_in, cut, reshape
from rushlight._onnx.values import Refusal, Value, numbered_dtype

TRAINING = "the module is in training mode: call eval() before scripting or tracing it"

maps("relu")(lambda x: emit("Relu", x) if x.dtype.kind == "f" else A.larger(x, 0))
maps("relu6")(lambda x: clamp(x, 0, 6))
maps("hardtanh")(lambda x, min_val=-1, max_val=1: A.cast(clamp(x, min_val, max_val), x.dtype))
maps("silu")(lambda x: A.multiply(x, emit("Sigmoid", x)))
maps("mish")(lambda x: A.multiply(x, emit("Tanh", emit("Softplus", x))))
maps("selu")(lambda x: emit("Selu", x))
maps("hardswish")(lambda x: emit("HardSwish", x))
maps("hardsigmoid")(lambda x: emit("HardSigmoid", x, alpha=1 / 6, beta=0.5))
maps("log_sigmoid")(lambda x: emit("Neg", emit("Softplus", emit("Neg", x))))
maps("threshold")(lambda x, threshold, value: A.choose(A.at_most(x, threshold), A.cast(value, x.dtype), x))
maps("hardshrink")(lambda x, lambd=0.5: A.choose(A.at_most(emit("Abs", x), lambd), 0, x))
maps("softshrink")(lambda x, lambd=0.5: A.subtract(x, clamp(x, A.subtract(0, lambd), lambd)))
maps("prelu")(lambda x, weight: emit("PRelu", x, reshape(weight, [-1] + [1] * (x.rank - 2))))


@maps("leaky_relu")
def leaky_relu(x: Value, negative_slope: float = 0.01) -> Value:
    return emit("LeakyRelu", x, alpha=float(negative_slope))


@maps("elu")
def elu(x: Value, alpha: float = 1.0, scale: float = 1, input_scale: float = 1) -> Any:
    if input_scale != 1:
        raise Refusal("ONNX's Elu has no scale for its input")
    return A.multiply(emit("Elu", x, alpha=float(alpha)), scale)


@maps("celu")
def celu(x: Value, alpha: float = 1.0) -> Value:
    return emit("Celu", x, alpha=float(alpha))


@maps("softplus")
def softplus(x: Value, beta: float = 1, threshold: float = 20) -> Any:
    scaled = A.multiply(x, beta)
    return A.choose(A.less(threshold, scaled), x, A.divide(emit("Softplus", scaled), beta))


@maps("gelu")
def gelu(x: Value, approximate: str = "none") -> Any:
    if current().opset >= 20:
        return emit("Gelu", x, approximate=approximate)
    if approximate == "none":
        curve = real("Erf", A.divide(x, math.sqrt(2)))
    else:
        cubic = A.add(x, A.multiply(A.multiply(A.multiply(x, x), x), 0.044715))
        curve = real("Tanh", A.multiply(cubic, math.sqrt(2 / math.pi)))
    return A.multiply(A.multiply(x, A.add(curve, 1.0)), 0.5)


@maps("glu")
def glu(x: Value, dim: int = -1) -> Any:
    half = A.floor_divide(x.dims[dim], 2)
    return A.multiply(cut(x, dim, 0, half, length=half), emit("Sigmoid", cut(x, dim, half, None, length=half)))


@maps("softmax special_softmax")
def softmax(x: Value, dim: int, dtype: int | None = None) -> Value:
    return emit("Softmax", A.cast(x, numbered_dtype(dtype, x.dtype)), axis=axis_in(x.rank, dim))


@maps("log_softmax special_log_softmax")
def log_softmax(x: Value, dim: int, dtype: int | None = None) -> Value:
    return emit("LogSoftmax", A.cast(x, numbered_dtype(dtype, x.dtype)), axis=axis_in(x.rank, dim))


@maps("dropout feature_dropout alpha_dropout feature_alpha_dropout", Memory.OWN)
def dropout(x: Tensor, p: float, train: bool) -> Tensor:
    if train and p:
        raise Refusal(TRAINING)
    return x
