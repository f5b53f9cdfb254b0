"""Makes quantized tensors and models, and compares results in steps of their scale."""

import contextlib

import pytest
import torch
from torch import nn
from torch.ao import quantization


def quantized(*shape, scale=0.037, zero_point=70, dtype=torch.quint8):
    """Codes of 7 bits, since FBGEMM's sums saturate beyond that on some processors."""
    codes = torch.randint(0, 128, shape) - (64 if dtype == torch.qint8 else 0)
    return torch.quantize_per_tensor((codes - zero_point) * scale, scale, zero_point, dtype)


def weight(*shape, by_channel=False, zero_point=0):
    values = torch.randn(shape) * 0.2
    if not by_channel:
        return torch.quantize_per_tensor(values, 0.011, zero_point, torch.qint8)
    rows = torch.arange(shape[0])
    return torch.quantize_per_channel(values, 0.01 + rows * 0.0013, rows % 3 * zero_point, 0, torch.qint8)


def assert_within_a_step(actual, expected, atol=1e-5):
    """Floats are compared by `atol`."""
    if isinstance(expected, (list, tuple)):
        for got, want in zip(actual, expected, strict=True):
            assert_within_a_step(got, want, atol)
    elif not isinstance(expected, torch.Tensor):
        assert actual == (pytest.approx(expected) if isinstance(expected, float) else expected)
    elif not expected.is_quantized:
        torch.testing.assert_close(actual, expected.detach(), rtol=1e-5, atol=atol)
    else:
        assert (actual.dtype, actual.shape, actual.qscheme()) == (expected.dtype, expected.shape, expected.qscheme())
        assert_within_a_step(_quantizer(actual), _quantizer(expected), 0)
        assert ((actual.int_repr().long() - expected.int_repr().long()).abs() <= 1).all()


def _quantizer(x):
    if x.qscheme() == torch.per_tensor_affine:
        return x.q_scale(), x.q_zero_point()
    return x.q_per_channel_scales(), x.q_per_channel_zero_points(), x.q_per_channel_axis()


@contextlib.contextmanager
def engine(name):
    if name not in torch.backends.quantized.supported_engines:
        pytest.skip(f"PyTorch has no {name} engine")
    before, torch.backends.quantized.engine = torch.backends.quantized.engine, name
    try:
        yield
    finally:
        torch.backends.quantized.engine = before


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.quantize, self.dequantize = quantization.QuantStub(), quantization.DeQuantStub()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2))
        self.depthwise = nn.Conv2d(8, 8, 3, padding=1, groups=8, bias=False)
        self.sum, self.join = nn.quantized.FloatFunctional(), nn.quantized.FloatFunctional()
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(16, 5))

    def forward(self, x):
        x = self.stem(self.quantize(x))
        x = self.join.cat([self.sum.add_relu(self.depthwise(x), x), x], 1)
        return self.dequantize(self.head(x))


def static_model(example):
    """A small convolutional network, and the scale of its result."""
    model = quantization.fuse_modules(Residual().eval(), ["stem.0", "stem.1", "stem.2"])
    model.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    model = quantization.prepare(model)
    model(example)
    model = quantization.convert(model)
    return model, model.head[-1].scale
