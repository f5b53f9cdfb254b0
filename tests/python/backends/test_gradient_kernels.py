"""The gradients of products and of pooling, at sizes that reach each way of laying them out."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from support import with_kernels
from torch import nn

import rushlight as jit


def gradients(layers, x):
    y = layers(x)
    return y, torch.autograd.grad((y * y.detach().cos()).sum(), [x, *layers.parameters()])


def check_gradients(layers, shape):
    x = torch.randn(shape, requires_grad=True)
    result, slopes = with_kernels(jit.script(gradients))(layers, x)
    expected_result, expected_slopes = gradients(layers, x)
    for actual, expected in zip((result, *slopes), (expected_result, *expected_slopes), strict=True):
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5 * expected.abs().max().item())


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        ([nn.Conv2d(1, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(6, 16, 5, padding=2)], (300, 1, 12, 12)),
        (
            [nn.Conv2d(3, 5, 3, 2), nn.Tanh(), nn.Conv2d(5, 10, 1, groups=5), nn.Flatten(), nn.Linear(90, 7)],
            (131, 3, 8, 7),
        ),
        ([nn.Conv1d(2, 3, 4, dilation=2, padding=1), nn.AvgPool1d(3, 2, 1)], (257, 2, 40)),
        ([nn.Conv2d(3, 32, 3, padding=1), nn.MaxPool2d(3, 2, 1), nn.Conv2d(32, 40, 3, 2, 1)], (5, 3, 30, 30)),
        ([nn.Conv2d(64, 9, 3, padding=1).to(memory_format=torch.channels_last)], (1, 64, 3, 3)),
        ([nn.Linear(70, 33), nn.GELU(), nn.Linear(33, 5)], (9, 70)),
        ([nn.Linear(12, 20)], (4, 2100, 12)),
    ],
)
def test_products(layers, shape):
    check_gradients(nn.Sequential(*layers), shape)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(8, 24, 3, 2, 1), (2, 8, 31, 20)),
        (nn.Conv2d(6, 4, (1, 4), (2, 3), (0, 2), groups=2), (3, 6, 9, 23)),
        (nn.Conv2d(3, 4, 3, (2, 4), 5, (2, 6)), (2, 3, 12, 17)),
        (nn.Conv2d(3, 20, 4, 4), (2, 3, 18, 17)),
        (nn.Conv2d(12, 12, 3, padding=1, groups=12), (3, 12, 40, 45)),
        (nn.Conv2d(12, 24, 5, 2, 2, groups=12), (2, 12, 70, 69)),
        (nn.Conv2d(32, 32, 3, 2, 1, groups=8), (4, 32, 7, 6)),
        (nn.Conv1d(4, 6, 5, 50), (2, 4, 9)),
        (nn.Conv1d(20, 20, 4, dilation=3, groups=20), (2, 20, 300)),
        (nn.Conv3d(2, 6, 3, 3, groups=2), (2, 2, 7, 9, 10)),
        (nn.ConvTranspose2d(6, 4, 4, 2, 1, 1, dilation=3), (2, 6, 5, 7)),
    ],
    ids=str,
)
def test_strides_dilations_and_groups(layer, shape):
    check_gradients(nn.Sequential(layer), shape)


@pytest.mark.parametrize(
    "layer",
    [
        nn.MaxPool2d(2),
        nn.MaxPool2d((3, 2), (1, 3), 1, ceil_mode=True),
        nn.MaxPool2d(3, 2, dilation=(2, 3)),
        nn.MaxPool2d(8),
        nn.AvgPool2d(3, 2, 1, count_include_pad=False),
        nn.AvgPool2d(2, 3, ceil_mode=True),
        nn.AvgPool3d((2, 5, 3), 1),
        nn.AdaptiveAvgPool2d((1, 5)),
    ],
)
def test_pooling(layer):
    check_gradients(nn.Sequential(nn.ReLU(), layer), (2, 3, 9, 10))


@pytest.mark.parametrize("target", ["avx2", "avx512", "neon"])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(7, 5, 5, padding=2), (260, 7, 6, 9)),
        (nn.Conv2d(10, 6, (3, 4), (2, 1), (4, 3), groups=2), (131, 10, 5, 4)),
        (nn.Conv2d(26, 3, 3, padding=(0, 2), dilation=2), (150, 26, 7, 3)),
        (nn.Conv1d(9, 3, 7, 2, 6), (900, 9, 11)),
        (nn.Conv3d(8, 3, 3, padding=1), (129, 8, 2, 3, 4)),
    ],
)
def test_small_images_that_are_mostly_padding(layer, shape, target, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_TARGET", target)
    check_gradients(nn.Sequential(layer), shape)


@pytest.mark.parametrize(
    ("mode", "corners"),
    [("nearest", None), ("nearest-exact", None), *itertools.product(["bilinear", "bicubic"], [False, True])],
)
@pytest.mark.parametrize(
    "target", [{"scale_factor": 1.7}, {"scale_factor": (0.3, 9.5)}, {"size": (1, 40)}, {"size": (27, 2)}], ids=str
)
@pytest.mark.parametrize("shape", [(2, 3, 13, 10), (1, 2, 4, 1)], ids=str)
def test_resizing(mode, corners, target, shape):
    check_gradients(nn.Upsample(mode=mode, align_corners=corners, **target), shape)


@pytest.mark.parametrize("target", ["avx2", "avx512", "neon"])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv2d(3, 3, 5, padding=2), (2, 3, 9, 131)),
        (nn.Conv2d(8, 16, 3, (2, 1), (1, 3), 2, groups=4), (1, 8, 11, 70)),
        (nn.Conv1d(5, 1, 9), (3, 5, 200)),
        (nn.Conv3d(4, 4, 3, padding=1, groups=4), (2, 4, 3, 5, 67)),
    ],
    ids=str,
)
def test_few_filters_on_wide_images(layer, shape, target, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_TARGET", target)
    check_gradients(nn.Sequential(layer), shape)


def test_padding_that_the_program_asks_for_is_multiplied():
    def convolve(x, weight):
        return F.conv2d(F.pad(x, (2, 2, 2, 2)), weight)

    x, weight = torch.rand(260, 7, 6, 6), torch.rand(5, 7, 5, 5)
    weight[0, 0, 0, 0] = torch.inf
    torch.testing.assert_close(with_kernels(jit.script(convolve))(x, weight), convolve(x, weight), equal_nan=True)


def pooled_alone(x, y, pool):
    return torch.autograd.grad((pool(y) + 1).square().sum(), [x])


def pooled_and_asked_for(x, y, pool):
    return torch.autograd.grad((pool(y) + 1).square().sum(), [x, y])


def pooled_and_hooked(x, y, pool):
    y.register_hook(lambda gradient: gradient + 1)
    return torch.autograd.grad((pool(y) + 1).square().sum(), [x])


def pooled_and_used_again(x, y, pool):
    return torch.autograd.grad(y.cos().sum() + pool(y).sum() + pool(y).exp().sum(), [x])


def pooled_through_a_view(x, y, pool):
    return torch.autograd.grad((pool(y.transpose(2, 3)) + 1).square().sum(), [x])


def pooled_and_differentiated_twice(x, y, pool):
    (slope,) = torch.autograd.grad((pool(y) + 1).pow(3).sum(), [x], create_graph=True)
    return torch.autograd.grad(slope.square().sum(), [x])


@pytest.mark.parametrize("in_place", [False, True])
@pytest.mark.parametrize("pool", [nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1)])
@pytest.mark.parametrize(
    "use",
    [
        pooled_alone,
        pooled_and_asked_for,
        pooled_and_hooked,
        pooled_and_used_again,
        pooled_through_a_view,
        pooled_and_differentiated_twice,
    ],
)
def test_a_relu_before_a_max_pooling(use, pool, in_place):
    def slopes(x):
        return use(x, F.relu(x - 0.7, in_place), pool)

    x = torch.randn(2, 3, 8, 8, requires_grad=True)
    torch.testing.assert_close(jit.script(slopes)(x), slopes(x))


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize(("side", "stride", "dilation"), [(3, 1, 1), (7, 2, 1), (20, 1, 2), (33, 2, 1)])
def test_depthwise_weights(side, stride, dilation, channels_last):
    def gradients(x, weight):
        y = torch.nn.functional.conv2d(x, weight, None, stride, 1, dilation, x.size(1))
        [first] = torch.autograd.grad(y.square().sum(), weight, create_graph=True)
        return first.detach(), torch.autograd.grad(first.square().sum(), (x, weight))

    x = torch.randn(3, 12, side, side + 1, dtype=torch.float64)
    x = x.contiguous(memory_format=torch.channels_last) if channels_last else x
    arguments = x.requires_grad_(), torch.randn(12, 1, 3, 2, dtype=torch.float64, requires_grad=True)
    torch.testing.assert_close(jit.script(gradients)(*arguments), gradients(*arguments))


@pytest.mark.parametrize(
    "parts",
    [
        lambda x: x.chunk(3, 2),
        lambda x: x.unbind(1)[1:],
        lambda x: (x[1], x[3], x[1]),
        lambda x: (x[:, 1:4], x[:, 2:5]),
        lambda x: (x[:, :2], x[:, :3], x[:, 4:]),
        lambda x: (x[..., :2], x[0], x[..., 4:]),
        lambda x: (x[1:3, 1:3], x[:, :, ::2]),
        lambda x: (x.permute(2, 0, 1)[1], x.flatten(1)[:, 7:20].t(), x.flatten()[5:]),
        lambda x: (x[:, 2:3].expand(4, 3, 6), x[:, 4]),
    ],
)
@pytest.mark.parametrize("order", [(0, 1, 2), (2, 0, 1)])
def test_the_gradients_of_slices_are_joined(parts, order):
    def gradient(x):
        loss = sum((part * (i + 1)).sin().sum() for i, part in enumerate(parts(x * 2)))
        return torch.autograd.grad(loss, x)

    x = torch.empty_permuted((4, 5, 6), order, dtype=torch.float64).normal_().requires_grad_()
    torch.testing.assert_close(jit.script(gradient)(x), gradient(x))
