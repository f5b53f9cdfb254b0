"""Saved TorchScript gives Python's result in torch.jit too, or raises."""

import itertools
import math

import pytest
import torch
from reloading import load_here, load_in_torch, saved

import rushlight as jit

INTS = [0, 1, -1, 3, -7, 10, 64, 70, 2**29, 2**47, 2**62]
FLOATS = [0.0, 1e-20, -1e-20, 0.1, -0.5, 1.0, 2.5, -7.5, 2.0**29, 2.0**-29, 1e10, 1e300, math.inf, -math.inf, math.nan]
TEXTS = ["", "ab", "éb", "a€𝄞b", " a  b "]


def compiled(expression, **types):
    parameters = ", ".join(f"{name}: {kind.__name__}" for name, kind in types.items())
    archive, is_portable = saved(jit.CompilationUnit(f"def f({parameters}):\n    return {expression}\n").f)
    assert is_portable
    return eval(f"lambda {', '.join(types)}: {expression}"), load_in_torch(archive), load_here(archive)


def outcome(function, arguments):
    try:
        result = function(*arguments)
    except Exception:
        return "raises"
    too_large = isinstance(result, int) and not -(2**63) <= result < 2**63
    return "raises" if too_large or isinstance(result, complex) else result


def check(expression, cases, may_raise=False, **types):
    python, *loaded = compiled(expression, **types)
    for arguments in cases:
        expected = outcome(python, arguments)
        for function in loaded:
            actual = outcome(function, arguments)
            if isinstance(expected, float) and not expected.is_integer():
                assert actual == pytest.approx(expected, rel=1e-13, abs=0, nan_ok=True), (arguments, function)
            elif not (may_raise and actual == "raises"):
                assert repr(actual) == repr(expected), (arguments, function)


@pytest.mark.parametrize("name", ["log2", "log10", "log", "log1p", "sqrt", "exp", "acos", "atanh"])
def test_math(name):
    check(f"math.{name}(a)", zip(FLOATS), a=float)
    check(f"math.{name}(a)", zip(INTS), a=int)


@pytest.mark.parametrize("expression", ["math.pow(a, b)", "math.fmod(a, b)"])
def test_math_of_two_floats(expression):
    # TorchScript raises for zero to any negative power.
    check(
        expression, [pair for pair in itertools.product(FLOATS, repeat=2) if pair != (0, -math.inf)], a=float, b=float
    )


@pytest.mark.parametrize("expression", ["len(a)", "a[1]", "a[-2:]", "a[::-1]", "[c for c in a]", "bool(a)"])
def test_text(expression):
    check(expression, zip(TEXTS), a=str)


@pytest.mark.parametrize("expression", ["a.upper()", "a.find('b')", "a.index('b')", "a.center(7)", "a.split()"])
def test_text_that_torch_jit_would_get_wrong(expression):
    check(expression, zip(TEXTS), may_raise=True, a=str)


def test_popitem():
    check("{'a': a, 'b': 2, str(a): 3}.popitem()", [(1,)], a=int)


@pytest.mark.parametrize(
    "expression",
    [
        "1e9 + 0.1 // x",
        "(b + 1e9) // x",
        "7 // x.int()[0]",
        "torch.add(b, x, alpha=2)",
        "torch.tensor(b, dtype=torch.float64)",
        "torch.tensor([b], dtype=torch.float64)",
        "x.new_tensor(b)",
        "torch.as_tensor(b, dtype=torch.float64)",
        "torch.where(x > 1, b, x)",
    ],
)
def test_a_number_beside_a_tensor_keeps_its_digits(expression):
    python, *loaded = compiled(expression, x=torch.Tensor, b=float)
    x = torch.tensor([1.0, 3.0], dtype=torch.float64)
    for function in loaded:
        torch.testing.assert_close(function(x, 0.1), python(x, 0.1), rtol=1e-14, atol=0)
