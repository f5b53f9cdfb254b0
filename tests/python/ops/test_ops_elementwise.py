import math

import pytest
import torch
from samples import DTYPES, agree, cases, channels_last, sample, special_values
from support import check, check_raises

import rushlight as jit


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@cases(
    lambda a, b: (a + b, a * b, a / b, torch.maximum(a, b), torch.min(a, b), torch.add(a, b, alpha=2)),
    lambda a, b: (a - b, -a, +a, abs(a), torch.sub(a, b, alpha=3), torch.rsub(a, b), a.floor(), a.ceil(), a.round()),
    lambda a, b: (a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc"), 7 // b, -7 % b, a // 2, a % 3),
    lambda a, b: (a == b, a != b, a < b, a <= b, a > b, a >= b, a > 2, a.le(2.5), a.sign(), a.logical_xor(b)),
    lambda a, b: (a & b, a | b, a ^ b, ~a, a & 3, 1 | a),
    lambda a, b: (a << 2, a >> 1, 1 << (b & 3), a >> (b & 3)),
    lambda a, b: (a**0, a**1, a**2, a**3, a**0.5, a**-0.5, a**-1.0, a**-2.0, a**1.5, a.square()),
    lambda a, b: (a.clamp(2, 4), a.clamp(min=2.5), a.clamp_max(3), torch.where(a > b, a, 1), a.masked_fill(a > b, 1)),
)
def test_dtypes(function, dtype):
    agree(function, sample(3, 5, dtype=dtype), sample(5, dtype=dtype, seed=1))


@pytest.mark.parametrize("first", [torch.bool, torch.uint8, torch.int32, torch.float16, torch.float32], ids=str)
def test_promotion(first):
    def combine(a, others):
        return [(a + b, a * b[0], a[0] + b[0]) for b in others], a + 1, a * 1.5, a + True, a[0] * 2.5

    others = [torch.int8, torch.int64, torch.bfloat16, torch.float64]
    check(combine, sample(4, dtype=first), [sample(4, dtype=dtype) for dtype in others])


@pytest.mark.parametrize(
    "x", [special_values(), special_values(torch.float64), sample(7, dtype=torch.float16), torch.arange(-2, 3)]
)
@cases(
    lambda x: (x.sqrt(), x.rsqrt(), x.reciprocal(), x.exp(), x.expm1(), x.exp2(), x.sigmoid(), x.erf(), x.erfc()),
    lambda x: (x.log(), x.log1p(), x.log2(), x.log10(), x.lgamma(), x.sin(), x.cos(), x.tan(), x.atan2(x + 1)),
    lambda x: (x.asin(), x.acos(), x.atan(), x.sinh(), x.cosh(), x.tanh(), x.asinh(), x.acosh(), x.atanh()),
    lambda x: (x.isnan(), x.isinf(), x.isfinite(), x.isposinf(), x.isneginf(), x.logical_not(), x.sign(), x.trunc()),
    lambda x: (x.nan_to_num(), x.nan_to_num(1.0, 2.0, -3.0), x.clamp(-1, 1), x.clamp(2, 1), 2**x, x**0),
    lambda x: (x.frac(), x.round(decimals=1), (x * 37).round(decimals=-1)),
)
def test_functions_of_one_number(function, x):
    agree(function, x)


@cases(
    lambda a, b: (a // b, a % b, a.fmod(b), a.div(b, rounding_mode="trunc")),
    lambda a, b: (a**b, a.atan2(b), a.maximum(b), a.minimum(b), a.clamp(min=b), a.logical_and(b), a.logical_or(b)),
    lambda a, b: (a.isclose(b), a.isclose(b, rtol=0.6, atol=0.1, equal_nan=True), a >= b, a != b),
)
def test_every_pair_of_special_values(function):
    check(function, special_values()[:, None], special_values())


@pytest.mark.parametrize(
    "a, b",
    [
        (sample(), sample(seed=1)),
        (sample(0, 3), sample(3)),
        (sample(4, 3).t(), sample(3, 4, seed=1)),
        (sample(3, 4), sample(4, 3, seed=1).t()),
        (channels_last(2, 3, 4, 5)[:, :, ::2], sample(3, 1, 1)),
    ],
)
@cases(
    lambda a, b: (a + b, a > b, a // b, a % b, a**0, a**3, a.sign(), a.clamp(b), a.add(b, alpha=0.5)),
    lambda a, b: (a.lerp(b, 0.25), a.lerp(b, a / 4), a.addcmul(a, b, value=2), a.addcdiv(a, b, value=-0.5)),
    lambda a, b: (a.where(b > 0, b), torch.where(a > 0, 1, 0.5), a.masked_fill(b > 0, -math.inf), a.nan_to_num()),
    lambda a, b: (torch.div(a.numel() - 7, 2, rounding_mode="trunc"), torch.div(7.5, 2, rounding_mode="floor")),
    lambda a, b: (torch.equal(a, a + 0), torch.equal(a, b), a.allclose(a + 1e-9), a.allclose(b)),
)
def test_shapes_and_layouts(function, a, b):
    check(function, a, b)


@cases(
    lambda x: x.add_(1).mul_(x).clamp_(max=9).floor_(),
    lambda x: x[1].masked_fill_(x[0] > 0, 3).neg_(),
    lambda x: torch.mul(x[0], 2, out=x[1]),
    lambda x: ((x**1).zero_(), x.long().floor().zero_(), x.clamp(min=-99).zero_(), (x + 0).zero_()),
)
def test_writes_reach_only_their_targets(function):
    check(function, sample(2, 3))


@cases(
    lambda x, n: x + x.t(),
    lambda x, n: n // (n * 0),
    lambda x, n: n % 0,
    lambda x, n: n.byte().fmod(256),
    lambda x, n: n**-1,
    lambda x, n: n - (n > 0),
    lambda x, n: n.add(n, alpha=0.5),
    lambda x, n: n.div_(2),
    lambda x, n: x.div(2, rounding_mode="up"),
    lambda x, n: x.clamp(),
    lambda x, n: n.byte().clamp(max=300),
    lambda x, n: torch.where(n, x, x),
    lambda x, n: x.masked_fill(n, 0),
    lambda x, n: x.masked_fill(x > 0, x),
    lambda x, n: x.half().masked_fill(x > 0, -1e9),
    lambda x, n: x.lerp(x.double(), 0.5),
    lambda x, n: x.addcdiv(n, n),
    lambda x, n: x.isclose(n),
)
def test_errors(function):
    check_raises(function, sample(2, 3), sample(2, 3, dtype=torch.int64))


def test_zero_divisor_is_reported_with_its_operator():
    with pytest.raises(RuntimeError, match="remainder: ZeroDivisionError"):
        jit.script(lambda a, b: a % b)(torch.tensor([1, 2]), torch.tensor([1, 0]))
