"""The elementary functions of kernels, in units of the last place."""

import math

import numpy as np
import pytest
import torch

import rushlight as jit

NAMES = "exp expm1 log log1p log2 log10 tanh sigmoid sin cos tan asin acos atan sinh cosh asinh acosh atanh erf erfc"
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, 2.0, -2.0, 3.0, -3.0, math.inf, -math.inf, math.nan]


def arguments(dtype):
    limits = torch.finfo(dtype)
    sizes = torch.linspace(math.log(limits.tiny) - 5, math.log(limits.max), 5000, dtype=torch.float64).exp()
    edges = math.log(limits.max) + torch.linspace(-1, 1, 100, dtype=torch.float64)
    turns = torch.arange(1, 2000, dtype=torch.float64) * (math.pi / 2)
    ordinary = torch.randn(5000, dtype=torch.float64)
    return torch.cat([sizes, -sizes, edges, -edges, turns, ordinary, ordinary * 20, torch.tensor(SPECIAL)]).to(dtype)


def assert_near(actual, expected, ulps):
    limits = torch.finfo(actual.dtype)
    torch.testing.assert_close(actual, expected, rtol=ulps * limits.eps, atol=limits.tiny, equal_nan=True)


def exact(name, value):
    try:
        return 1 / (1 + math.exp(-value)) if name == "sigmoid" else getattr(math, name)(value)
    except (ValueError, OverflowError):
        return getattr(torch, name)(torch.tensor(value, dtype=torch.float64)).item()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", NAMES.split())
def test_functions(name, dtype):
    x, function = arguments(dtype), getattr(torch, name)
    expected = torch.tensor([exact(name, value) for value in x.tolist()], dtype=torch.float64).to(dtype)
    assert_near(jit.script(lambda x: function(x))(x), expected, ulps=4 if name == "erf" else 2.5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("function", [torch.pow, torch.atan2, torch.fmod])
def test_functions_of_two(function, dtype):
    values = torch.cat([torch.randn(100) * 10, torch.tensor([*SPECIAL, 1e-30, 1e6 + 1, 2.0**30])]).to(dtype)
    actual = jit.script(lambda a, b: function(a, b))(values[:, None], values)
    expected = function(values[:, None].double(), values.double()).to(dtype)
    assert_near(actual, expected, ulps=1.5)
    assert torch.equal(actual.nan_to_num().signbit(), expected.nan_to_num().signbit())


def test_expm1_is_nearly_always_rounded_correctly():
    x = torch.linspace(-15, 15, 100_001)
    assert (jit.script(lambda x: x.expm1())(x) != x.double().expm1().float()).float().mean() < 0.02


@pytest.mark.parametrize("scale", [1.0, 1e-310, 1e290, 1e300])
def test_remainders_of_doubles_are_exact(scale):
    divisors = torch.randn(20_000, dtype=torch.float64) * scale
    multiples = divisors * torch.rand_like(divisors).mul(24).exp2().floor()
    values = torch.stack([multiples, multiples.nextafter(divisors * 0), multiples * 1.37])
    actual = jit.script(lambda a, b: a.fmod(b))(values, divisors)
    assert_near(actual, torch.from_numpy(np.fmod(values.numpy(), divisors.numpy())), ulps=0)


def test_whole_results_are_exact():
    steps = torch.arange(11.0)
    powers, logarithms = jit.script(lambda x: (10**x, (10**x).log10()))(steps)
    assert powers.tolist() == [10.0**n for n in range(11)]
    assert torch.equal(logarithms, steps)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_erfinv_from_zero_to_its_poles(dtype):
    eps = torch.finfo(dtype).eps
    small = torch.logspace(math.log10(eps), 0, 5000, dtype=dtype)
    y = torch.cat([small, small - 1, small * eps, torch.tensor([0, -0.0, 1, -1, 1.5, math.nan], dtype=dtype)])
    actual, expected = jit.script(lambda y: y.erfinv())(y), y.double().erfinv()
    torch.testing.assert_close(actual.double(), expected, rtol=4 * eps, atol=0, equal_nan=True)
    assert torch.equal(actual[:-2].signbit(), y[:-2].signbit())
