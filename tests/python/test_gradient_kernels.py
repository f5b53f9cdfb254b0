"""The gradients of products and of pooling, at sizes that reach each way of laying them out."""

import pytest
import torch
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
