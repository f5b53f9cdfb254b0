"""Products, convolutions and normalization."""

from __future__ import annotations

from typing import Any

import numpy as np

from rushlight._onnx import arithmetic as A
from rushlight._onnx import shaping as S
from rushlight._onnx.checks import expect, fixed
from rushlight._onnx.graph import constant, emit
from rushlight._onnx.operators.activations import TRAINING
from rushlight._onnx.operators.elementwise import real
from rushlight._onnx.operators.reductions import norm, reduce
from rushlight._onnx.registry import maps
from rushlight._onnx.values import Ints, Operand, Refusal, Sizes, Value, is_same


@maps("matmul mm bmm mv dot")
def matmul(a: Value, b: Value) -> Value:
    expect(a.dims[-1], b.dims[max(b.rank - 2, 0)])
    return emit("MatMul", a, b)


@maps("linear")
def linear(x: Value, weight: Value, bias: Value | None = None) -> Any:
    result = matmul(x, S.permute(weight, range(weight.rank)[::-1]))
    return result if bias is None else A.add(result, bias)


@maps("addmm baddbmm addmv")
def addmm(x: Value, a: Value, b: Value, beta: Operand = 1, alpha: Operand = 1) -> Any:
    result = A.multiply(matmul(a, b), alpha)
    return result if is_same(beta, 0) or is_same(beta, 0.0) else A.add(result, A.multiply(x, beta))


@maps("einsum")
def einsum(equation: str, tensors: list[Value], path: Any = None) -> Value:
    terms, arrow, result = equation.replace(" ", "").partition("->")
    # The ellipsis and the implicit result are spelled out, in small letters, since runtimes differ on the rest.
    letters = sorted(set(terms) - set(".,"))
    spans = [x.rank - len(term.replace("...", "")) for term, x in zip(terms.split(","), tensors, strict=True)]
    if len(letters) + max(spans) > 26:
        raise Refusal("the equation has too many axes")
    names = {letter: chr(ord("a") + index) for index, letter in enumerate(letters)}
    batch = "".join(chr(ord("z") - index) for index in range(max(spans)))
    result = result if arrow else "..." + "".join(letter for letter in letters if terms.count(letter) == 1)

    def spelled(term: str, span: int) -> str:
        return term.translate(str.maketrans(names)).replace("...", batch[len(batch) - span :])

    inputs, output = list(map(spelled, terms.split(","), spans)), spelled(result, len(batch))
    sizes: dict[str, Any] = {}
    for letter, size in (
        pair for term, x in zip(inputs, tensors, strict=True) for pair in zip(term, x.dims, strict=True)
    ):
        known = sizes.get(letter, 1)
        sizes[letter] = size if is_same(known, 1) else known if is_same(size, 1) or is_same(size, known) else None
    return emit("Einsum", *tensors, equation=f"{','.join(inputs)}->{output}", shape=[sizes[axis] for axis in output])


@maps("tensordot")
def tensordot(a: Value, b: Value, dims_self: Ints, dims_other: Ints) -> Value:
    left, right = [chr(ord("a") + i) for i in range(a.rank)], [chr(ord("A") + i) for i in range(b.rank)]
    for own, other in zip(dims_self, dims_other, strict=True):
        right[other] = left[own]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", [a, b])


maps("outer ger")(lambda a, b: A.multiply(S.unsqueeze(a, 1), b))


@maps("bilinear")
def bilinear(a: Value, b: Value, weight: Value, bias: Value | None = None) -> Any:
    result = einsum("...i,oij,...j->...o", [a, weight, b])
    return result if bias is None else A.add(result, bias)


@maps("convolution _convolution")
def convolution(
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    transposed: bool,
    output_padding: Ints,
    groups: int,
    *_: Any,
) -> Value:
    if x.rank < weight.rank:
        settings = (stride, padding, dilation, transposed, output_padding, groups)
        return S.drop_axes(convolution(S.unsqueeze(x, 0), weight, bias, *settings), 0)
    count = weight.rank - 2
    kernel = [fixed(size, "ONNX has to know the size of a filter") for size in weight.dims[2:]]
    reach = [
        gap * (size - 1) * (str(padding) == "same") for gap, size in zip(S.each(dilation, count), kernel, strict=True)
    ]
    pads = (
        [n // 2 for n in reach] + [n - n // 2 for n in reach]
        if isinstance(padding, str)
        else S.each(padding, count) * 2
    )
    more = {"output_padding": S.each(output_padding, count)} if transposed else {}
    expect(x.dims[1], weight.dims[0] if transposed else A.multiply(weight.dims[1], groups))
    steps = {"strides": S.each(stride, count), "dilations": S.each(dilation, count), "kernel_shape": kernel, **more}
    return emit("ConvTranspose" if transposed else "Conv", x, weight, bias, pads=pads, group=groups, **steps)


@maps("conv1d conv2d conv3d")
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    dilation: Ints = (1,),
    groups: int = 1,
) -> Value:
    return convolution(x, weight, bias, stride, padding, dilation, False, [0], groups)


@maps("conv_transpose1d conv_transpose2d conv_transpose3d")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Ints = (1,),
    padding: Ints = (0,),
    output_padding: Ints = (0,),
    groups: int = 1,
    dilation: Ints = (1,),
) -> Value:
    return convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Any:
    x = x if weight is None else A.multiply(x, S.unsqueeze(weight, *range(1, x.rank - 1)))
    return x if bias is None else A.add(x, S.unsqueeze(bias, *range(1, x.rank - 1)))


def _standardized(x: Value, axes: Ints, eps: float) -> Any:
    centred = A.subtract(x, reduce("ReduceMean", x, axes, True))
    return A.divide(centred, real("Sqrt", A.add(reduce("ReduceMean", A.multiply(centred, centred), axes, True), eps)))


@maps("batch_norm")
def batch_norm(
    x: Value, weight: Any, bias: Any, mean: Any, var: Any, training: bool, _: Any, eps: float, *__: Any
) -> Any:
    if mean is None:
        return _affine(_standardized(x, [0, *range(2, x.rank)], eps), weight, bias)
    if training:
        raise Refusal(TRAINING)
    expect(x.dims[1], mean.dims[0])
    weight = S.filled(mean.dims, 1, x.dtype) if weight is None else weight
    bias = S.filled(mean.dims, 0, x.dtype) if bias is None else bias
    return emit("BatchNormalization", x, weight, bias, mean, var, epsilon=eps)


@maps("instance_norm")
def instance_norm(
    x: Value, weight: Any, bias: Any, mean: Any, var: Any, own: bool, _: Any, eps: float, *__: Any
) -> Any:
    if not own:
        return batch_norm(x, weight, bias, mean, var, False, None, eps)
    if mean is not None:
        raise Refusal(TRAINING)
    return _affine(_standardized(x, range(2, x.rank), eps), weight, bias)


@maps("group_norm")
def group_norm(x: Value, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any) -> Any:
    grouped = S.reshape(x, [x.dims[0], num_groups, -1])
    ones, zeros = (A.row([value] * num_groups, x.dtype) for value in (1, 0))
    return _affine(S.reshape(emit("InstanceNormalization", grouped, ones, zeros, epsilon=eps), x.dims), weight, bias)


@maps("layer_norm")
def layer_norm(
    x: Value, normalized_shape: Sizes, weight: Any = None, bias: Any = None, eps: float = 1e-5, *_: Any
) -> Any:
    for size, wanted in zip(x.dims[::-1], normalized_shape[::-1], strict=False):
        expect(size, wanted)
    if weight is None and any(isinstance(size, Value) for size in normalized_shape):
        result = _standardized(x, range(-len(normalized_shape), 0), eps)
        return result if bias is None else A.add(result, bias)
    weight = constant(np.ones(normalized_shape), x.dtype) if weight is None else weight
    return emit("LayerNormalization", x, weight, bias, axis=-len(normalized_shape), epsilon=eps)


@maps("rms_norm")
def rms_norm(x: Value, normalized_shape: Sizes, weight: Any = None, eps: float | None = None) -> Any:
    squares = reduce("ReduceMean", A.multiply(x, x), range(-len(normalized_shape), 0), True)
    x = A.divide(x, real("Sqrt", A.add(squares, float(np.finfo(x.dtype).eps) if eps is None else eps)))
    return x if weight is None else A.multiply(x, weight)


@maps("_weight_norm")
def weight_norm(v: Value, g: Value, dim: int = 0) -> Any:
    return A.multiply(v, A.divide(g, norm(v, 2, [axis for axis in range(v.rank) if axis != dim], True)))
