"""Values and gradients that a natural formula gets wrong, beside eager PyTorch's."""

import io
import math

import pytest
import torch
import torch.nn.functional as F
from support import both_ways, check, check_raises
from torch import nn
from torch.testing import assert_close

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore")


def reloaded(compiled):
    return jit.load(io.BytesIO(compiled.save_to_buffer()))


def every_route(function, *args):
    return (*both_ways(function), reloaded(jit.script(function)), reloaded(jit.trace(function, args)))


def check_gradients(function, *args, **tolerance):
    def observe(f):
        leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in args]
        result = f(*leaves)
        weights = torch.arange(result.numel()).cos().view_as(result).to(result.dtype)
        return result, torch.autograd.grad(result, [x for x in leaves if x.requires_grad], weights)

    for compiled in both_ways(function):
        assert_close(observe(compiled), observe(function), equal_nan=True, **tolerance)


LEFT_PADDED = torch.ones(4, 4, dtype=torch.bool).tril() & (torch.arange(4) > 0)


@pytest.mark.parametrize("mask", [LEFT_PADDED, LEFT_PADDED.float().log()], ids=["bool", "float"])
def test_attention_with_a_wholly_masked_row(mask):
    check_gradients(lambda q, mask: F.scaled_dot_product_attention(q, q, q, mask), torch.randn(1, 2, 4, 8), mask)


@pytest.mark.parametrize("need_weights", [False, True])
def test_multihead_attention_with_a_wholly_padded_sequence(need_weights):
    layer = nn.MultiheadAttention(8, 2, batch_first=True)

    def attend(x, padding):
        return layer(x, x, x, key_padding_mask=padding, need_weights=need_weights)[0]

    check_gradients(attend, torch.randn(2, 3, 8), torch.arange(3) >= torch.tensor([[0], [2]]))


def test_binary_cross_entropy_of_a_saturated_probability():
    def loss(z):
        return F.binary_cross_entropy(z.softmax(1)[:, 0], torch.ones(3))

    check_gradients(loss, torch.tensor([[-45.0, 45.0], [-15.0, 15.0], [-200.0, 0.0]]), rtol=1e-5, atol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_std_beside_a_large_mean(scale, dtype):
    x = (48.8566 + 1e-4 * torch.randn(4000, 16, dtype=dtype)) * scale
    for compiled in both_ways(lambda x: x.std(0)):
        assert_close(compiled(x), x.std(0), rtol=1e-6, atol=0)


NORMS = {
    "layer": lambda x: F.layer_norm(x, (4000,)),
    "group": lambda x: F.group_norm(x, 2),
    "instance": lambda x: F.instance_norm(x),
    "batch": lambda x: F.batch_norm(x.flatten(0, 1).t(), None, None, training=True),
    "std": lambda x: x.std(-1),
}


@pytest.mark.parametrize("name", NORMS)
def test_constant_rows_normalize_to_zero(name):
    x = torch.tensor([101325.3, 0.1, -1e30, torch.finfo().min]).view(4, 1, 1).repeat(1, 4, 4000)
    for compiled in both_ways(NORMS[name]):
        assert not compiled(x).any()


def test_running_statistics_beside_a_large_mean():
    eager, compiled = nn.BatchNorm1d(16, momentum=1), jit.script(nn.BatchNorm1d(16, momentum=1))
    x = 48.8566 + 1e-3 * torch.randn(4000, 16)
    eager.double()(x.double())
    compiled(x)
    assert_close(compiled.running_mean, eager.running_mean.float(), rtol=1e-7, atol=0)
    assert_close(compiled.running_var, eager.running_var.float(), rtol=1e-5, atol=0)


def test_a_residual_and_its_layer_norm_are_one_kernel():
    compiled = jit.script(lambda x, y, w: F.layer_norm(x + y, (768,), w, w))
    assert len(jit.explain(compiled, torch.randn(64, 768), torch.randn(64, 768), torch.randn(768)).kernels) == 1


def test_a_number_over_a_tensor_rounds_as_in_pytorch():
    def quotients(x):
        return 320.0 / x, 7 / x, torch.true_divide(0.1, x), torch.divide(7, x)

    for dtype in (torch.float32, torch.float64, torch.float16, torch.int64):
        x = torch.arange(200, 300).to(dtype)
        for compiled in every_route(quotients, x):
            assert_close(compiled(x), quotients(x), rtol=0, atol=0)


def test_torch_div_of_a_number_does_not_take_the_reciprocal():
    def quotient(x):
        return torch.div(320.0, x)

    x = torch.arange(200.0, 300.0)
    in_torch = torch.jit.load(io.BytesIO(jit.script(quotient).save_to_buffer()))
    for compiled in (*both_ways(quotient), jit.trace(quotient, (x,)), in_torch):
        assert torch.equal(compiled(x), quotient(x))


def test_a_comparison_function_wants_a_tensor_first():
    check(lambda x: 2 < x, torch.arange(4))  # noqa: SIM300
    check_raises(lambda x: torch.lt(2, x), torch.arange(4))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("value", "factor"), [(1e-3, 65537.0), (3e4, 1e-8)])
def test_halves_are_scaled_by_an_unrounded_factor(value, factor, dtype):
    def scale(x, s):
        return x * s, x / (1 / s), x.clone().mul_(s), x * factor, factor * x

    x, s = torch.full((40,), value, dtype=dtype), torch.tensor(factor)
    for compiled in every_route(scale, x, s):
        assert_close(compiled(x, s), scale(x, s), rtol=0, atol=0)
    check_gradients(lambda x, s: x * s.detach() + s * 0, x, s)


def test_flush_denormal_keeps_small_halves():
    x = torch.tensor([3e-5, -6e-8], dtype=torch.float16)
    torch.set_flush_denormal(True)
    try:
        for compiled in both_ways(lambda x: (x.tolist(), (x * 2).tolist())):
            assert compiled(x) == (x.tolist(), (x * 2).tolist())
    finally:
        torch.set_flush_denormal(False)


TIES = torch.tensor([0.0, 1.0, 1.0, -3.0, 3.0, 1.0, 0.0])
KINKS = {
    "clamp": lambda x: x.clamp(x.flip(0), torch.ones(7)),
    "fmax": lambda x: torch.fmax(x, x.roll(1)),
    "median": lambda x: x.median(),
    "margin": lambda x: F.margin_ranking_loss(x, x.roll(1), torch.ones(7)),
    "scatter": lambda x: torch.zeros(2).scatter_reduce(0, (x > 0).long(), x, "amax", include_self=False),
    "floor division": lambda x: torch.div(x.roll(1), x, rounding_mode="floor"),
    "huber": lambda x: F.smooth_l1_loss(x.masked_fill(x > 2, math.inf), x.flip(0), reduction="none"),
    "xlogy": lambda x: torch.xlogy(x.abs(), x.roll(1).abs()),
}


@pytest.mark.parametrize("name", KINKS)
def test_gradients_at_ties_and_zeros(name):
    check_gradients(KINKS[name], TIES)


@pytest.mark.parametrize("mode", [0, 1, 2])
@pytest.mark.parametrize("padding", [None, 1])
def test_all_results_of_embedding_bag(mode, padding):
    def bags(weight, indices, offsets):
        return torch.embedding_bag(weight, indices, offsets, False, mode, False, None, False, padding)

    check(bags, torch.randn(5, 2), torch.arange(5), torch.tensor([0, 2, 2]))


class Pooled(nn.Module):
    def __init__(self, **options):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, nn.LayerNorm(8), **options)
        nn.init.normal_(self.encoder.norm.bias)

    def forward(self, x, padding):
        return self.encoder(x, src_key_padding_mask=padding).mean(1)


def from_torch_jit(module, args):
    archive = io.BytesIO()
    torch.jit.save(torch.jit.script(module), archive)
    return jit.load(io.BytesIO(archive.getvalue()))


ENCODER_ROUTES = {
    "script": lambda module, args: jit.script(module),
    "saved": lambda module, args: reloaded(jit.script(module)),
    "saved for torch.jit": lambda module, args: torch.jit.load(io.BytesIO(jit.script(module).save_to_buffer())),
    "trace": jit.trace,
    "torch.jit": from_torch_jit,
}


@pytest.mark.parametrize("route", ENCODER_ROUTES)
def test_transformer_encoder_has_zeros_at_its_padding_in_inference(route):
    module, x = Pooled().eval(), torch.randn(3, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[5], [3], [1]])
    compiled = ENCODER_ROUTES[route](module, (x, padding))
    for mask, tracks in ((padding, False), (padding, True), (padding.flip(1), False)):
        with torch.set_grad_enabled(tracks):
            assert_close(compiled(x, mask), module(x, mask), rtol=0, atol=1e-5)
    with torch.no_grad():
        x[padding] = math.nan
        assert_close(compiled(x, padding), module(x, padding), rtol=0, atol=1e-5)


@pytest.mark.parametrize("route", ["script", "trace"])
def test_transformer_encoder_with_padding_goes_to_onnx(route, tmp_path):
    args = torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [3]])
    jit.export_onnx(ENCODER_ROUTES[route](Pooled().eval(), args), args, tmp_path / "encoder.onnx")
    assert (tmp_path / "encoder.onnx").stat().st_size > 0


@pytest.mark.parametrize("options", [{"mask_check": False}, {"enable_nested_tensor": False}], ids=str)
def test_transformer_encoder_options(options):
    module, x = Pooled(**options).eval(), torch.randn(2, 5, 8)
    padding = torch.arange(5) < torch.tensor([[0], [2]])
    with torch.no_grad():
        assert_close(jit.script(module)(x, padding), module(x, padding), rtol=0, atol=1e-5)


def test_a_singular_matrix_raises_linalg_error():
    def solved_or_zeros(a, b):
        try:
            return torch.linalg.solve(a, b)
        except torch.linalg.LinAlgError:
            return torch.zeros_like(b)

    a, b = torch.ones(3, 3), torch.ones(3)
    for compiled in (*both_ways(solved_or_zeros), reloaded(jit.script(solved_or_zeros))):
        assert_close(compiled(a, b), torch.zeros(3))
    for function in (lambda a: a.inverse(), lambda a: torch.linalg.cholesky(-a)):
        with pytest.raises(torch.linalg.LinAlgError) as caught:
            jit.script(function)(a)
        assert isinstance(caught.value, jit.Error)
