"""Python's cmath module, against Python's."""

import cmath
import itertools
import math

import pytest
from support import check

import rushlight as jit

PARTS = [0.0, -0.0, 1.0, -1.0, 0.3, -2.5, 800.0, 1e-9, 1e308, math.inf, -math.inf]
NUMBERS = [complex(re, im) for re, im in itertools.product(PARTS, PARTS)]
NAMES = "sqrt exp log log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh phase polar"
NAMES += " isnan isinf isfinite"


def parts_or_error(function, *args):
    try:
        result = function(*args)
    except (ValueError, OverflowError) as error:
        return [isinstance(error, ValueError), isinstance(error, OverflowError), -1]
    return [result.real, result.imag] if isinstance(result, (complex, float, bool)) else list(result)


def compare(function, cases):
    compiled = jit.script(lambda *args: function(*args))
    for args in cases:
        expected = pytest.approx(parts_or_error(function, *args), rel=1e-12, abs=1e-300, nan_ok=True)
        assert parts_or_error(compiled, *args) == expected, args


@pytest.mark.parametrize("name", NAMES.split())
def test_functions_of_one_number(name):
    compare(getattr(cmath, name), [(z,) for z in [*NUMBERS, complex(math.nan, 1), 2, -4.0, True]])


def test_functions_of_two():
    compare(cmath.rect, itertools.product([*PARTS, math.nan], repeat=2))
    compare(cmath.log, itertools.product([1, -2.5, 1 + 2j], [0, 1, -2.5, 1 + 2j]))
    compare(cmath.isclose, itertools.product([1j, 1e-12 + 1j, 1, complex(math.inf, 0), math.nan], repeat=2))


def test_it_is_saved():
    def turn(angle: float):
        return (cmath.rect(2.0, angle) * cmath.exp(1j * cmath.pi)).real

    check(turn, 0.5)
