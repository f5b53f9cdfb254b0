"""Random numbers: their seeds and their distributions."""

import pytest
import torch
import torch.nn.functional as F
from samples import cases
from support import both_ways, check_raises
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


@cases(
    lambda x: torch.randint(-3, 9, x.shape),
    lambda x: torch.randint_like(x, 5),
    lambda x: torch.randint(-3 * 2**61, 3 * 2**61, x.shape),
    lambda x: x.byte().random_(),
    lambda x: x.random_(2, 6),
    lambda x: x.uniform_(-2, 5),
    lambda x: x.normal_(3, 2),
    lambda x: torch.normal(x + 1, x + 2),
    lambda x: torch.normal(1.0, 3.0, x.shape),
    lambda x: x.log_normal_(),
    lambda x: x.exponential_(3),
    lambda x: x.geometric_(0.3),
    lambda x: x.cauchy_(1, 2),
    lambda x: torch.bernoulli(x + 0.3),
    lambda x: x.bool().bernoulli_(0.8),
    lambda x: torch.multinomial(torch.tensor([0.0, 1, 5, 0, 2, 0]), len(x), True),
    lambda x: torch.multinomial(torch.tensor([0.0, 1, 5, 2]).expand(len(x), 4), 2)[:, 1],
    lambda x: torch.poisson(x + torch.tensor([0, 0.3, 4, 900]).repeat(len(x) // 4)),
    lambda x: torch.binomial(x + 300, x + 0.1) + torch.binomial(x + 1, x + 0.5),
    lambda x: torch._standard_gamma(x + torch.tensor([0.2, 6]).repeat(len(x) // 2)),
    lambda x: torch._sample_dirichlet(x[:, None] + torch.tensor([0.5, 2, 3]))[:, 0],
    lambda x: F.rrelu(x - 1, training=True),
    lambda x: F.gumbel_softmax(x[:, None] + torch.arange(3), hard=True).argmax(1),
)
def test_draws_are_distributed_as_eagers(function):
    """Kolmogorov and Smirnov's distance, which chance takes past this bound less than once in a million."""
    torch.manual_seed(0)
    ours, theirs = jit.script(function)(torch.zeros(20_000)), function(torch.zeros(20_000))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    ours, theirs = ours.double().sort().values, theirs.double().sort().values
    below = [torch.searchsorted(values, torch.cat([ours, theirs]), right=True) for values in (ours, theirs)]
    assert (below[0] - below[1]).abs().max() / len(ours) < 0.027


def test_randperm_shuffles():
    first, second = jit.script(lambda: (torch.randperm(500), torch.randperm(500)))()
    assert sorted(first.tolist()) == list(range(500))
    assert (first == second).sum() < 10


@cases(
    lambda x: torch.randint(3, 3, (2,)),
    lambda x: torch.randint(300, (2,), dtype=torch.uint8),
    lambda x: torch.bernoulli(x + 2),
    lambda x: torch.normal(x, x - 1),
    lambda x: torch.poisson(x - 1),
    lambda x: x.uniform_(1, 0),
    lambda x: x.long().normal_(),
    lambda x: torch.multinomial(x, 1),
    lambda x: torch.multinomial(x + 1, 4),
)
def test_errors(function):
    check_raises(function, torch.zeros(3))
