"""Attention in 16-bit floats, which is one of cuDNN's kernels, and in blocks of queries otherwise."""

import pytest
import simulator
import torch
import torch.nn.functional as F
from gpu_support import from_gpu, needs_simulator, on, warm_counts

import rushlight as jit

HALVES = [torch.float16, torch.bfloat16]


def operands(dtype, queries=40, keys=27, width=16, key_heads=4, batch=2):
    shapes = [(batch, 4, queries, width)] + [(batch, key_heads, keys, width)] * 2
    return [torch.randn(shape).to(dtype).requires_grad_() for shape in shapes]


def assert_near(actual, expected, dtype):
    for got, want in zip(actual, expected, strict=True):
        assert got.dtype == dtype
        torch.testing.assert_close(
            from_gpu(got).double(),
            want.detach(),
            rtol=0,
            atol=6 * torch.finfo(dtype).eps * max(want.abs().max().item(), 1),
        )


def check_attention(attend, tensors, *others):
    """Beside float64 on the CPU, with and without gradients, as it is interpreted and replayed."""

    def with_gradients(query, key, value, *others):
        result = attend(query, key, value, *others)
        pull = torch.arange(result.size(-1), device=result.device).remainder(3).to(result.dtype) - 0.5
        return result, *torch.autograd.grad((result * pull).sum(), (query, key, value))

    wide = [
        x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x for x in (*tensors, *others)
    ]
    expected = with_gradients(*wide)
    compiled, plain = jit.script(with_gradients), jit.script(attend)
    for _ in range(3):
        on_gpu = on("cuda", (*tensors, *others))
        assert_near(compiled(*on_gpu), expected, tensors[0].dtype)
        with torch.no_grad():
            assert_near([plain(*on_gpu)], expected[:1], tensors[0].dtype)
    result = plain(*on_gpu)
    assert_near(
        torch.autograd.grad(result.sum(), on_gpu[:3]), torch.autograd.grad(attend(*wide).sum(), wide[:3]), result.dtype
    )


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("is_causal", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [
        {},
        {"keys": 70},
        {"key_heads": 2},
        {"key_heads": 1, "batch": 1},
        {"width": 40},
        {"width": 12},
        {"queries": 3},
        {"keys": 1},
    ],
)
def test_sizes(sizes, is_causal, dtype):
    check_attention(
        lambda *args: F.scaled_dot_product_attention(*args, is_causal=is_causal, enable_gqa=True),
        operands(dtype, **sizes),
    )


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize("shape", [(2, 4, 40, 150), (2, 1, 1, 150), (40, 150), (1, 4, 40, 1)])
@pytest.mark.parametrize("kind", ["bool", "float"])
def test_masks_that_hide_whole_blocks_and_whole_rows(shape, kind, dtype):
    mask = torch.rand(shape) > 0.3
    if shape[-1] > 1:
        mask[..., :130] = False
    mask.view(-1, shape[-1])[0] = False
    if kind == "float":
        mask = torch.randn(shape).masked_fill(~mask, -torch.inf).to(dtype)
    check_attention(
        lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, mask, scale=0.3), operands(dtype, keys=150), mask
    )


@pytest.mark.parametrize("start", [0, 1])
def test_heads_that_are_views_of_one_projection(start):
    def attend(packed):
        query, key, value = packed[start:].view(2, 24, 3, 4, 8).permute(2, 0, 3, 1, 4)
        return F.scaled_dot_product_attention(query, key, value).transpose(1, 2).reshape(2, 24, 32)

    packed = torch.randn(2 * 24 * 96 + start).half()
    assert_near([jit.script(attend)(packed.cuda())], [attend(packed.double())], torch.float16)


def test_a_second_derivative():
    def penalty(query, key, value):
        result = F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        first = torch.autograd.grad(result.square().sum(), (query, key), create_graph=True)
        return torch.autograd.grad(first[0].mean() + first[1].square().mean(), (query, key, value))

    tensors = operands(torch.float16, key_heads=2)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        expected = penalty(*(x.detach().double().requires_grad_() for x in tensors))
    assert_near(jit.script(penalty)(*on("cuda", tensors)), expected, torch.float16)


def test_dropout_has_the_same_mask_both_ways_and_a_new_one_each_call():
    def weights_and_gradient(query, key, value):
        # With the identity for values, the result is the weights.
        weights = F.scaled_dot_product_attention(query, key, value, dropout_p=0.25)
        return weights, torch.autograd.grad(weights.sum(), value)[0]

    query, key, _ = operands(torch.float16, queries=64, keys=32, width=32)
    args = on("cuda", (query, key, torch.eye(32).half().repeat(2, 4, 1, 1).requires_grad_()))
    compiled, masks = jit.script(weights_and_gradient), []
    for seed in (1, 2, 3, 4, 1):
        torch.manual_seed(seed)
        weights, gradient = compiled(*args)
        masks.append(from_gpu(weights) != 0)
        expected = (query.double() @ key.double().mT / 32**0.5).softmax(-1) * masks[-1] / 0.75
        assert_near([weights, gradient], [expected, expected.sum(-2)[..., None].expand(gradient.shape)], torch.float16)
        assert masks[-1].float().mean().item() == pytest.approx(0.75, abs=0.02)
    assert [torch.equal(masks[0], mask) for mask in masks] == [True, False, False, False, True]


def test_gradients_under_determinism():
    torch.use_deterministic_algorithms(True)
    try:
        check_attention(F.scaled_dot_product_attention, operands(torch.bfloat16, keys=200))
    finally:
        torch.use_deterministic_algorithms(False)


@needs_simulator
def test_it_is_one_kernel():
    args = [x.detach().cuda() for x in operands(torch.bfloat16)]
    compiled = jit.script(lambda *args: F.scaled_dot_product_attention(*args, is_causal=True))
    counts = warm_counts(lambda: compiled(*args))
    assert (counts["attentions"], counts["products"], counts["kernels"]) == (1, 0, 0)


@pytest.mark.skipif(simulator.is_running(), reason="it would take the simulator minutes")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_many_blocks_of_queries(dtype):
    def attend(*args):
        return F.scaled_dot_product_attention(*args, is_causal=True)

    tensors = operands(dtype, queries=2100, keys=2300, width=8)
    on_gpu, wide = on("cuda", tensors), [x.detach().double().requires_grad_() for x in tensors]
    result, expected = jit.script(attend)(*on_gpu), attend(*wide)
    actual = result, *torch.autograd.grad(result.square().sum(), on_gpu)
    for got, want in zip(actual, (expected, *torch.autograd.grad(expected.square().sum(), wide)), strict=True):
        assert (from_gpu(got) - want).norm() < max(4 * torch.finfo(dtype).eps, 1e-5) * want.norm()
