"""Winograd's method and skipped padding must not show in a convolution's results."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import rushlight as jit

CHANNELS = 32


def frozen_convolution(weight, padding=1, **options):
    conv = nn.Conv2d(weight.size(1), weight.size(0), 3, padding=padding, bias=False).eval().requires_grad_(False)
    conv.weight.copy_(weight)
    return jit.freeze(jit.script(conv), **options)


def uses_winograd(model, x):
    return any("winograd" in launch.operations for launch in jit.explain(model, x).kernels)


def assert_accurate(actual, x, weight, padding=1):
    """Judges each element by the size of its own window in each channel, so that a window of zeros must give zero."""
    exact = F.conv2d(x.double(), weight.double(), padding=padding)
    scale = F.conv2d(
        x.double().abs(), weight.double().abs().mean((2, 3), keepdim=True).expand_as(weight), padding=padding
    )
    finite = exact.float().isfinite()
    assert_close(actual[~finite], exact.float()[~finite], equal_nan=True)
    assert ((actual - exact).abs() <= 2e-5 * scale)[finite].all()


def hard_images(shape):
    def with_pixels(value, channels):
        x = torch.randn(shape)
        x[:, channels, ::7, 3::9] = x[:, channels, -1, -1] = value
        return x

    for value in (1e3, -1e9, 1e30, torch.inf, torch.nan):
        yield with_pixels(value, slice(None))
        yield with_pixels(value, 5)
    blank = torch.randn(shape).relu()
    blank[:, ::3] = blank[..., 2:11, 5:] = 0
    yield blank
    yield blank * 1e-30
    yield (torch.rand(shape) > 0.999).float()
    yield torch.randn(shape) * torch.logspace(-12, 12, shape[3])
    yield torch.randn(shape) * torch.randn(shape[2:]).mul(4).exp()
    yield torch.zeros(shape)


def test_each_voxel_of_a_volume_keeps_to_its_own_window():
    conv = nn.Conv3d(16, 32, 3, padding=1, bias=False).eval().requires_grad_(False)
    model, weight = jit.freeze(jit.script(conv)), conv.weight.double()
    for slices in hard_images((3, 16, 24, 26)):
        x = torch.cat([slices, torch.randn(3, 16, 24, 26)]).transpose(0, 1)[None]
        exact = F.conv3d(x.double(), weight, padding=1)
        scale = F.conv3d(x.double().abs(), weight.abs().mean((3, 4), keepdim=True).expand_as(weight), padding=1)
        actual, finite = model(x), exact.float().isfinite()
        assert_close(actual[~finite], exact.float()[~finite], equal_nan=True)
        assert ((actual - exact).abs() <= 2e-5 * scale)[finite].all()
    assert uses_winograd(model, x)


@pytest.mark.parametrize(
    ("target", "shape", "padding"),
    [
        ("avx512", (1, 32, 40, 132), 1),
        ("avx512", (2, 128, 9, 9), 1),
        ("avx2", (3, 32, 37, 50), 0),
        ("avx2", (1, 256, 8, 7), 1),
        ("neon", (1, 32, 22, 29), 3),
    ],
)
def test_each_result_is_as_accurate_as_its_own_window_allows(monkeypatch, target, shape, padding):
    monkeypatch.setenv("RUSHLIGHT_TARGET", target)
    weight = torch.randn(shape[1], shape[1], 3, 3)
    model = frozen_convolution(weight, padding)
    assert uses_winograd(model, torch.randn(shape))
    for x in hard_images(shape):
        assert_accurate(model(x), x, weight, padding)


def test_a_large_channel_with_small_weights_hides_nothing():
    scales = torch.logspace(-6, 6, CHANNELS).view(-1, 1, 1)
    weight = torch.randn(CHANNELS, CHANNELS, 3, 3) / scales * torch.logspace(-2, 2, CHANNELS).view(-1, 1, 1, 1)
    weight[3] = weight[:, 7] = 0
    model = frozen_convolution(weight)
    for x in hard_images((1, CHANNELS, 24, 24)):
        assert_accurate(model(x * scales.clamp(max=1e4)), x * scales.clamp(max=1e4), weight)
    assert uses_winograd(model, x)


def test_results_near_overflow_stay_finite():
    weight, x = torch.randn(CHANNELS, CHANNELS, 3, 3) / 1000, torch.rand(1, CHANNELS, 24, 24) * 3e38
    assert_accurate(frozen_convolution(weight)(x), x, weight)


def scaled_at(index, factor):
    def change(weight):
        weight[index] *= factor
        return weight

    return change


UNEVEN_WEIGHTS = {
    "whole": lambda w: w.mul(3).round() * 2 + 1,
    "quarters": lambda w: w.sign() / 4,
    "masked": scaled_at((..., 2, slice(None)), 0),
    "one weak tap": scaled_at((20, ..., 0, 0), 1e-6),
    "one weak kernel": scaled_at((20, 5), 1e-6),
    "blocks": scaled_at((slice(16), slice(16)), 1e-6),
    "no probes": scaled_at(slice(16), 0),
    "pruned": lambda w: w * (w.abs() > 0.1),
    "identity": lambda w: nn.init.dirac_(torch.empty_like(w)) + w * 1e-5,
    "infinite": scaled_at((20, 5, 1, 1), torch.inf),
}


@pytest.mark.parametrize("name", UNEVEN_WEIGHTS)
def test_uneven_weights_keep_to_the_direct_method(name):
    weight = UNEVEN_WEIGHTS[name](torch.randn(CHANNELS, CHANNELS, 3, 3))
    model, x = frozen_convolution(weight), torch.randn(1, CHANNELS, 24, 24).relu()
    assert not uses_winograd(model, x)
    assert_accurate(model(x), x, weight)


def test_freezing_without_optimize_numerics_keeps_to_the_direct_method():
    weight, x = torch.randn(CHANNELS, CHANNELS, 3, 3), torch.randn(1, CHANNELS, 24, 24)
    assert uses_winograd(frozen_convolution(weight), x)
    assert not uses_winograd(frozen_convolution(weight, optimize_numerics=False), x)


class Masked(nn.Module):
    def __init__(self, mask):
        super().__init__()
        self.weight, self.mask = torch.randn(CHANNELS, CHANNELS, 3, 3), mask

    def forward(self, x):
        return F.conv2d(x, self.weight * self.mask)


def test_weights_are_judged_as_they_are_computed():
    x = torch.randn(1, CHANNELS, 24, 24)
    assert uses_winograd(jit.freeze(jit.script(Masked(torch.ones(3, 3)).eval())), x)
    assert not uses_winograd(jit.freeze(jit.script(Masked(torch.ones(3, 3).tril()).eval())), x)


class Block(nn.Module):
    def __init__(self, activation):
        super().__init__()
        self.first, self.second = (nn.Conv2d(CHANNELS, CHANNELS, 3, padding=1, bias=False) for _ in range(2))
        self.activation = activation

    def forward(self, x):
        x = F.max_pool2d(x, 2)
        return self.activation(self.second(self.first(x).relu()) + x)


@pytest.mark.parametrize("activation", [nn.ReLU(), nn.Tanh()])
def test_direct_tiles_in_a_pipeline_with_an_epilogue(activation):
    model, x = Block(activation).eval(), torch.randn(2, CHANNELS, 150, 202)
    x[..., 20:90, 33:160] = 0
    x[1, 3, 120, 77] = torch.nan
    with torch.no_grad():
        actual, expected = jit.freeze(jit.script(model))(x), model(x)
    assert_close(actual, expected, equal_nan=True)
    assert not actual[..., 13:42, 20:77].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_padding_times_an_infinity_is_nan_at_any_batch(dtype):
    def convolve(x, weight):
        return F.conv2d(x, weight, padding=1)

    x, weight = torch.randn(256, 8, 8, 8, dtype=dtype), torch.randn(12, 8, 3, 3, dtype=dtype)
    weight[0, 0, 0, 0] = torch.inf
    gradient = torch.ones(256, 12, 8, 8, dtype=dtype)
    gradient[0, 1, 0, 0] = torch.inf

    # In float32, whether PyTorch multiplies its padding depends on the library that it picks.
    def results(function, precision):
        y = function(x.to(precision), own := weight.to(precision, copy=True).requires_grad_())
        return [each.to(dtype) for each in (y, *torch.autograd.grad(y, own, gradient.to(precision)))]

    assert_close(
        results(jit.script(convolve), dtype), results(convolve, torch.float64), equal_nan=True, atol=1e-2, rtol=0
    )


def test_a_very_deep_product_does_not_drift():
    layer = nn.Linear(200_003, 16, bias=False).eval().requires_grad_(False)
    layer.weight.fill_(0.1)
    x = torch.ones(2, 200_003)
    assert_close(
        jit.freeze(jit.script(layer))(x), layer.weight.double().sum(1).float().expand(2, 16), rtol=3e-5, atol=0
    )
