"""Functions that are series or recurrences, against eager PyTorch."""

import pytest
import torch
from samples import FLOATS, cases, sample, special_values
from support import assert_same, both_ways, check, check_raises
from torch import special

import rushlight as jit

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


@cases(
    lambda x: (x.i0(), special.i1e(x), special.log_ndtr(x * 9), torch.igamma(x.detach().abs() + 1, x * x)),
    lambda x: (special.i1(x), special.i1(x - x.detach()), special.erfcx(x), x.polygamma(0), x.polygamma(2)),
)
def test_gradients(function):
    x = sample(7).double().requires_grad_()
    expected = [torch.autograd.grad(y.sum(), x) for y in function(x)]
    for compiled in both_ways(function):
        assert_same([torch.autograd.grad(y.sum(), x, retain_graph=True) for y in compiled(x)], expected)


@cases(lambda x: torch._standard_gamma(x))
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


def waves(x):
    return special.bessel_j0(x), special.bessel_j1(x), special.bessel_y0(x), special.bessel_y1(x), special.airy_ai(x)


def decays(x):
    scaled = special.scaled_modified_bessel_k0(x), special.scaled_modified_bessel_k1(x)
    return special.modified_bessel_k0(x), special.modified_bessel_k1(x), *scaled, special.spherical_bessel_j0(x)


@pytest.mark.parametrize("function", [waves, decays])
def test_bessel_functions(function):
    x = torch.cat([POSITIVE, -POSITIVE, torch.linspace(-14, 14, 57), special_values()])
    # PyTorch's own J and Y have only six digits in places.
    tolerance = {"rtol": 1e-9, "atol": 2e-6 if function is waves else 0}
    for compiled in both_ways(function):
        torch.testing.assert_close(compiled(x), function(x), equal_nan=True, **tolerance)


def test_bessel_functions_satisfy_their_wronskian():
    x = torch.linspace(0.1, 40, 400, dtype=torch.float64)
    j0, j1, y0, y1, _ = jit.script(waves)(x)
    torch.testing.assert_close(j1 * y0 - j0 * y1, 2 / (torch.pi * x), rtol=1e-10, atol=0)


POLYNOMIALS = [name for name in dir(special) if "_polynomial_" in name]


@pytest.mark.parametrize("name", POLYNOMIALS)
def test_orthogonal_polynomials(name):
    polynomial = getattr(special, name)

    def evaluate(x, n):
        return polynomial(x, n), polynomial(x, 3), polynomial(0.5, n)

    x = torch.tensor([-1.5, -1, -0.7, 0, 0.3, 0.5, 1, 2, torch.nan], dtype=torch.float64)[:, None]
    n = torch.tensor([-2, -0.5, 0, 1, 2.7, 5, 9, 10, 21], dtype=torch.float64)
    assert_same(jit.script(evaluate)(x, n), evaluate(x, n))


def test_a_huge_degree_takes_few_steps():
    def evaluate(x, n):
        return special.chebyshev_polynomial_t(x, n), special.legendre_polynomial_p(x, n)

    x = torch.tensor([-1.0, 1.0, 50.0])
    assert_same(jit.script(evaluate)(x, 10**6 + 1), evaluate(x, 10**6 + 1))
