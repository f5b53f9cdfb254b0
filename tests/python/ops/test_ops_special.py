"""Functions that are series or recurrences, against eager PyTorch."""

import pytest
import torch
from samples import FLOATS, cases, sample, special_values
from support import assert_same, both_ways, check, check_raises
from torch import special

POSITIVE = torch.logspace(-3, 2.5, 23, dtype=torch.float64)


@cases(
    lambda x: (x.i0(), special.i1(x), special.i0e(x), special.i1e(x), special.erfcx(x), special.log_ndtr(x)),
    lambda x: (x.polygamma(2), special.polygamma(3, x), special.zeta(4, x), special.zeta(x, 1.5)),
)
def test_functions_over_their_range(function):
    check(function, torch.cat([POSITIVE, -POSITIVE, torch.tensor([0.0, 1.0, -3.0, torch.nan])]))


def test_trigamma():
    check(lambda x: x.polygamma(1), torch.cat([POSITIVE.float(), sample(9), torch.arange(-3, 3)]))


def test_incomplete_gamma():
    edges = torch.cat([POSITIVE.float(), torch.tensor([0, -1, torch.inf, 2e6, 2.001e6])])
    check(lambda a, x: (a.igamma(x), a.igammac(x)), edges[:, None], edges)


@cases(lambda x: (x.i0(), special.i1e(x), special.log_ndtr(x * 9), torch.igamma(x.detach().abs() + 1, x * x)))
def test_gradients(function):
    x = sample(7).double().requires_grad_()
    expected = [torch.autograd.grad(y.sum(), x) for y in function(x)]
    for compiled in both_ways(function):
        assert_same([torch.autograd.grad(y.sum(), x, retain_graph=True) for y in compiled(x)], expected)


@cases(
    lambda x: x.polygamma(1), lambda x: special.i1(x), lambda x: special.erfcx(x), lambda x: torch._standard_gamma(x)
)
def test_a_missing_derivative_raises(function):
    for compiled in both_ways(function):
        with pytest.raises(RuntimeError, match=r"derivative of .* is not supported"):
            compiled(torch.ones(3, requires_grad=True)).sum().backward()


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_digits(dtype):
    def split(x):
        return (x[:, None].nextafter(x), *x.frexp())

    x = torch.cat(
        [special_values(dtype), torch.tensor([torch.finfo(dtype).tiny / 4, torch.finfo(dtype).max], dtype=dtype)]
    )
    for compiled in both_ways(split):
        torch.testing.assert_close(compiled(x), split(x), rtol=0, atol=0, equal_nan=True)


def test_divisors():
    numbers = torch.tensor([0, 1, -12, 18, 701408733, 433494437])
    check(lambda a, b: (a.gcd(b), a.lcm(b)), numbers[:, None], numbers)


def test_kaiser_window():
    check(lambda: (torch.kaiser_window(9), torch.kaiser_window(8, False, 3.5), torch.kaiser_window(1)))


@cases(lambda x: x.polygamma(-1), lambda x: x.gcd(x), lambda x: x.long().frexp(), lambda x: x.long().igamma(x.long()))
def test_errors(function):
    check_raises(function, sample(3))
