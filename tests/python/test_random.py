"""Random numbers: their seeds and their distributions."""

import pytest
import torch
import torch.nn.functional as F
from support import both_ways
from torch import nn

import rushlight as jit

COUNT = 200_000


def test_the_seed_decides_and_every_draw_differs():
    plain, fused = both_ways(lambda x: (torch.rand_like(x), torch.rand_like(x)))
    x = torch.empty(50, 40)
    torch.manual_seed(5)
    first, later = fused(x), fused(x)
    torch.manual_seed(5)
    assert all(map(torch.equal, plain(x), first))
    assert not torch.equal(first[0], first[1])
    assert not torch.equal(first[0], later[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_distributions(dtype):
    flat, bell = jit.script(lambda: (torch.rand(COUNT, dtype=dtype), torch.randn(2, COUNT // 2, dtype=dtype)))()
    assert (flat.dtype, bell.dtype, bell.shape) == (dtype, dtype, (2, COUNT // 2))
    assert 0 <= flat.min() <= flat.max() < 1
    steps = torch.linspace(0, 1, COUNT, dtype=torch.float64)
    assert (flat.double().sort().values - steps).abs().max() < 0.01
    assert (torch.special.ndtr(bell.double().flatten().sort().values) - steps).abs().max() < 0.01
    assert torch.corrcoef(torch.stack([flat[1:], flat[:-1]]).double())[0, 1].abs() < 0.01


@pytest.mark.parametrize("layer", [nn.Dropout(0.25), nn.Dropout(0.25, inplace=True), nn.AlphaDropout(0.25)])
def test_dropout_gives_eagers_values_as_often(layer):
    values, counts = jit.script(layer)(torch.ones(COUNT)).unique(return_counts=True)
    torch.testing.assert_close(values, layer(torch.ones(COUNT)).unique())
    assert counts[0].item() / COUNT == pytest.approx(0.25, abs=0.005)


def test_dropout_of_channels():
    result = jit.script(nn.Dropout2d(0.5))(torch.ones(20, 30, 4, 4)).flatten(2)
    assert torch.equal(result.amin(2), result.amax(2))
    assert result.unique().tolist() == [0, 2]


def test_dropout_fuses():
    assert len(jit.explain(jit.script(lambda x: F.dropout(x.tanh(), 0.5) + x), torch.ones(90, 90)).kernels) == 1


def test_dropout_inside_layers():
    x, lstm = torch.randn(5, 2, 8), nn.LSTM(8, 8, 2, dropout=1.0)
    torch.testing.assert_close(jit.script(lstm)(x)[0], lstm(x)[0])
    attend = jit.script(lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5))
    assert attend(torch.ones(1000, 1, 1)).unique().tolist() == [0, 2]
