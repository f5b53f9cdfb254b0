"""Products, convolutions and attention, which go through NVIDIA's libraries."""

import pytest
import simulator
import torch
import torch.nn.functional as F
from gpu_support import check, from_gpu, needs_simulator, on, warm_counts
from support import assert_same
from torch import nn

import rushlight as jit

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def exact(*shape, dtype=torch.float32):
    return torch.randint(-2, 3, shape).to(dtype)


def check_gradients(function, *args):
    def with_gradients(*args):
        result = function(*args)
        return result, torch.autograd.grad((result * result.detach().sign()).sum(), args)

    check(with_gradients, *(x.requires_grad_() for x in args), strides=False)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "product",
    [
        lambda a, b: a[0] @ b[0],
        lambda a, b: a @ b,
        lambda a, b: a.mT @ b[0].mT,
        lambda a, b: a[0, 1:, 1:] @ b[:, 1:, 3:],
        lambda a, b: a[:, ::2, ::2] @ b[:, ::2].flip(0),
        lambda a, b: a[0, 0] @ b[1],
        lambda a, b: a[:, :, :0] @ b[:, :0],
        lambda a, b: F.linear(a, b[0], b[1, 0]) + a,
        lambda a, b: torch.addmm(a[2], a[0], b[0]).relu(),
        lambda a, b: torch.einsum("bij,cjk->bcki", a, b),
    ],
)
def test_products_in_any_layout(product, dtype):
    check(product, exact(3, 40, 40, dtype=dtype), exact(3, 40, 40, dtype=dtype), strides=False)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rows", [1, 3])
def test_products_of_few_rows_are_generated(rows, dtype):
    model = nn.Sequential(nn.Linear(48, 70), nn.Hardtanh(), nn.Linear(70, 5)).to(dtype).eval().requires_grad_(False)
    for weight in model.parameters():
        weight.copy_(exact(*weight.shape).sign())
    x = exact(rows, 48, dtype=dtype)
    expected, frozen, on_gpu = model(x), jit.freeze(jit.script(model.cuda())), x.cuda()
    assert_same(from_gpu(frozen(on_gpu)), expected)
    if simulator.is_running():
        counts = warm_counts(lambda: frozen(on_gpu))
        assert (counts["products"], counts["kernels"]) == (0, 2)


def test_products_of_whole_numbers():
    check(lambda a, b: a @ b, exact(20, 30, dtype=torch.int64), exact(30, 40, dtype=torch.int64))


@needs_simulator
def test_a_bias_and_a_residual_are_part_of_the_product():
    x, weight, bias = on("cuda", (exact(128, 128), exact(128, 128), exact(128)))
    compiled = jit.script(lambda x, weight, bias: F.linear(x, weight, bias) + x)
    counts = warm_counts(lambda: compiled(x, weight, bias))
    assert (counts["products"], counts["kernels"]) == (1, 0)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("options", [{}, {"stride": 2, "padding": 1}, {"dilation": 2, "groups": 2}, {"groups": 4}])
@pytest.mark.parametrize("kind", ["conv", "conv_transpose"])
def test_convolutions_and_their_gradients(kind, options, rank, dtype):
    convolve = getattr(F, f"{kind}{rank}d")
    x, weight = exact(1, 4, *[5, 4, 3][:rank]), exact(4, 4 // options.get("groups", 1), *[2] * rank)
    check_gradients(lambda *args: convolve(*args, **options), *(t.sign().to(dtype) for t in (x, weight, exact(4))))


NORMS = {
    "batch": lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True),
    "instance": lambda x, w, b: F.instance_norm(x, weight=w, bias=b),
    "group": lambda x, w, b: F.group_norm(x, 2, w, b),
    "layer": lambda x, w, b: F.layer_norm(x.transpose(1, 2), (4,), w, b),
    "bare": lambda x, w, b: F.layer_norm(x, (4, 6)) * w[:, None] + b[:, None],
}


@pytest.mark.parametrize("name", NORMS)
def test_two_derivatives_of_a_norm(name):
    def derivatives(*args):
        first = torch.autograd.grad(NORMS[name](*args).sin().sum(), args, create_graph=True)
        return first, torch.autograd.grad(sum(x.square().sum() for x in first), args)

    args = [torch.randn(shape, dtype=torch.float64).requires_grad_() for shape in [(3, 4, 6), 4, 4]]
    check(derivatives, *args, strides=False)
    check_gradients(lambda *args: NORMS[name](*args).sin(), *(x.detach().float() for x in args))


def test_a_convolution_keeps_its_channels_last():
    check(nn.Conv2d(8, 16, 3), torch.randn(2, 8, 6, 6).contiguous(memory_format=torch.channels_last))


@pytest.mark.parametrize("options", [{}, {"is_causal": True}, {"enable_gqa": True}, {"attn_mask": True}])
def test_attention_and_its_gradients(options):
    def attend(query, key, value):
        mask = {"attn_mask": (key[:, :1, None, :, 0] > -1).detach()} if "attn_mask" in options else {}
        return F.scaled_dot_product_attention(query, key, value, **(options | mask))

    heads = 2 if "enable_gqa" in options else 4
    check_gradients(attend, torch.randn(2, 4, 40, 16), torch.randn(2, heads, 40, 16), torch.randn(2, heads, 40, 16))


@pytest.mark.parametrize("kind", ["cublas", "cudnn"])
def test_tf32_is_used_only_while_pytorch_allows_it(kind):
    function = (lambda x, w: x[0, :, 0].t() @ w[:, :, 0, 0]) if kind == "cublas" else (lambda x, w: F.conv2d(x, w))
    args = torch.randn(1, 64, 32, 32), torch.randn(64, 64, 1, 1)
    compiled, on_gpu, errors = jit.script(function), on("cuda", args), []
    for allows in (False, True, False):
        getattr(torch._C, f"_set_{kind}_allow_tf32")(allows)
        errors.append(max((from_gpu(compiled(*on_gpu)) - function(*args)).abs().max().item() for _ in range(3)))
    assert max(errors[0], errors[2]) < 1e-4
    # A real library need not use what it is allowed.
    assert errors[1] < 0.1 and (errors[1] > 1e-3 or needs_simulator.args[0])


def test_what_has_no_kernel_goes_to_pytorch_with_a_warning(monkeypatch):
    def ranked(x):
        return torch.linalg.inv(x @ x.t() + torch.eye(20, device=x.device)).sort(1).values * 2

    x = torch.randn(20, 20)
    with pytest.raises(jit.Error, match="on a GPU"):
        jit.script(ranked)(x.cuda())
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    with pytest.warns(RuntimeWarning, match="on a GPU"):
        assert_same(from_gpu(jit.script(ranked)(x.cuda())), ranked(x), strides=False)


def test_a_batch_that_is_too_long_for_one_call():
    check(lambda a, b, c: a @ b + c, exact(66_000, 1, 9), exact(66_000, 9, 2), exact(66_000, 1, 2))


@pytest.mark.parametrize("dtype", FLOATS)
def test_one_plan_meets_operands_at_each_alignment(dtype):
    def layers(x, weight, bias):
        images = F.conv2d(x.view(1, 8, 8, 8), weight.view(8, 8, 4, 4)).clamp(-1, 1)
        return F.linear(x.view(16, 32), weight.view(32, 32), bias).relu(), images

    compiled, memory = jit.script(layers), exact(1100, dtype=dtype).sign()
    on_gpu = memory.cuda()
    for start in [0, 0, 0, 1, 0, 2, 2, 8, 1]:
        args = [[each[start : start + size] for size in (512, 1024, 32)] for each in (on_gpu, memory)]
        assert_same(from_gpu(compiled(*args[0])), layers(*args[1]), strides=False)
