"""The same inputs give the same bits in every call, whether it is evaluated, planned or replayed."""

import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight as jit


def bits_of(result):
    return result.detach().flatten().contiguous().view(torch.uint8).tolist()


def assert_repeats(compiled, *arguments):
    first, *later = (bits_of(compiled(*arguments)) for _ in range(5))
    assert later == [first] * 4


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x @ x.t()).softmax(1),
        lambda x: x.sum(1) + x.mean() + x.prod(1),
        lambda x: x.exp() + F.gelu(x) * x.abs() ** 0.3,
        lambda x: (x * 0.1 + x[0]) / x.abs().sqrt() - x.round() % 0.3,
        lambda x: (x * 0).clamp(min=0) - (x * 0).maximum(x[0] * 0),
        lambda x: (x * 0).amax(1),
        lambda x: x.cumsum(1).sort(0).values.flip(1),
        lambda x: F.conv1d(x[None], x[None, :, :3], padding=1),
        lambda x: torch.fft.rfft(x.float()).abs(),
    ],
)
def test_a_tiny_function(function, dtype):
    assert_repeats(jit.script(function), (torch.randn(13, 19) / 2).to(dtype))


def loaded(module):
    return jit.load(io.BytesIO(module.save_to_buffer()))


@pytest.mark.parametrize("convert", [lambda module: module, jit.freeze, loaded], ids=["scripted", "frozen", "loaded"])
def test_a_small_model(convert):
    model = nn.Sequential(nn.Linear(11, 12), nn.BatchNorm1d(5), nn.TransformerEncoderLayer(12, 2, 20)).eval()
    with torch.no_grad():
        assert_repeats(convert(jit.script(model)), torch.randn(3, 5, 11))


def test_a_scalar_that_meets_weights_and_comes_back():
    class Tempered(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.randn(300, 40)

        def forward(self, x, temperature: float):
            return x @ (self.weight / temperature).softmax(0)

    model, x = jit.freeze(jit.script(Tempered().eval())), torch.randn(3, 300)
    first = {temperature: bits_of(model(x, temperature)) for temperature in (0.7, 1.3, 2.1)}
    for temperature in (0.7, 2.1, 1.3, 0.7):
        assert bits_of(model(x, temperature)) == first[temperature]
