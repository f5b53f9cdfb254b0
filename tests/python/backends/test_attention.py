"""The kernels of attention, which never store the scores."""

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, with_kernels

import rushlight as jit


def attention(q, k, v, mask, causal):
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, enable_gqa=q.size(1) != k.size(1))


def mask_of(kind, queries, keys):
    if kind == "padding":
        return torch.arange(keys) >= torch.tensor([keys - 2, 0]).view(2, 1, 1, 1)
    if kind == "band":
        return (torch.arange(queries)[:, None] - torch.arange(keys) - 9).abs() < 5
    return torch.randn(4, queries, keys) if kind == "bias" else None


def observe(function, operands, *settings):
    operands = [x.clone().requires_grad_() for x in operands]
    result = function(*operands, *settings)
    return result, *torch.autograd.grad(result.sin().sum(), operands)


@pytest.mark.parametrize("target", ["avx2", "avx512", "neon"])
@pytest.mark.parametrize("kind", ["plain", "causal", "padding", "band", "bias"])
@pytest.mark.parametrize(
    ("queries", "keys", "heads", "widths", "dtype"),
    [(70, 131, 4, (16, 16), torch.float32), (101, 9, 2, (5, 19), torch.float64)],
)
def test_results_and_gradients(monkeypatch, target, kind, queries, keys, heads, widths, dtype):
    monkeypatch.setenv("RUSHLIGHT_TARGET", target)
    shapes = (2, queries, 4, widths[0]), (2, keys, heads, widths[0]), (2, keys, heads, widths[1])
    operands = [torch.randn(shape, dtype=dtype).transpose(1, 2) for shape in shapes]
    mask = mask_of(kind, queries, keys)
    settings = mask.to(dtype) if kind == "bias" else mask, kind == "causal"
    expected = observe(attention, operands, *settings)
    assert_same(observe(jit.script(attention), operands, *settings), expected, strides=False)
    assert_same(jit.script(attention)(*operands, *settings), expected[0].detach(), strides=False)


@pytest.mark.parametrize("target", ["avx2", "avx512", "neon"])
@pytest.mark.parametrize("kind", ["plain", "causal", "padding", "band", "bias"])
@pytest.mark.parametrize(
    ("queries", "keys", "heads", "widths", "dtype"),
    [(1, 131, 2, (64, 64), torch.float32), (7, 3, 4, (5, 147), torch.float64), (2, 1024, 1, (20, 3), torch.float32)],
)
def test_a_few_queries(monkeypatch, target, kind, queries, keys, heads, widths, dtype):
    monkeypatch.setenv("RUSHLIGHT_TARGET", target)
    shapes = (2, queries, 4, widths[0]), (2, keys, heads, widths[0]), (2, keys, heads, widths[1])
    operands = [torch.randn(shape, dtype=dtype).transpose(1, 2) for shape in shapes]
    mask = mask_of(kind, queries, keys)
    arguments = *operands, mask.to(dtype) if kind == "bias" else mask, kind == "causal"
    assert_same(jit.script(attention)(*arguments), attention(*arguments), strides=False)
    assert "attention" in [launch.kind for launch in jit.explain(jit.script(attention), *arguments).kernels]


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.parametrize("operand", range(3))
def test_what_is_not_finite_reaches_a_single_query(operand, value):
    operands = [torch.randn(1, 2, length, 8) for length in (1, 20, 20)]
    operands[operand][0, 0, -1, 3] = value
    for mask in (None, torch.arange(20)[None] < 11):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            expected = attention(*operands, mask, False)
        assert_same(jit.script(attention)(*operands, mask, False), expected, strides=False)


def test_the_plain_evaluator_agrees():
    operands = [torch.randn(1, 2, 20, 8) for _ in range(3)]
    plain = jit.script(attention, optimize=False)
    assert_same(observe(plain, operands, None, True), observe(attention, operands, None, True), strides=False)


def test_second_derivatives():
    def curvature(function, x):
        [slope] = torch.autograd.grad(function(x, x * 2, x.cos(), None, True).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), x)

    x = torch.randn(1, 2, 20, 8, dtype=torch.float64, requires_grad=True)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        assert_same(curvature(jit.script(attention), x), curvature(attention, x), strides=False)


def test_a_masked_nan_spreads_as_in_eager():
    q, k, v = torch.randn(3, 2, 2, 130, 8)
    v[0, 0, 0, 3] = torch.nan
    mask = mask_of("padding", 130, 130)
    assert_same(with_kernels(jit.script(attention))(q, k, v, mask, False), attention(q, k, v, mask, False))


def test_grouped_heads_are_not_repeated():
    q, k = torch.randn(1, 8, 16, 32), torch.randn(1, 2, 500, 32)
    launches = jit.explain(jit.script(attention), q, k, k, None, False).kernels
    assert all(torch.Size(shape).numel() <= k.numel() for launch in launches for shape in launch.outputs)
