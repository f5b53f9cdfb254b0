"""A program cannot catch an overflow that Python, whose ints have no limit, would not have raised."""

import contextlib
import math

import pytest
import torch

import rushlight as jit


def bare_except(compute):
    try:
        return compute()
    except:  # noqa: E722
        return 0


def suppressed(compute):
    with contextlib.suppress(OverflowError):
        return compute()


@pytest.mark.parametrize("catcher", [bare_except, suppressed])
@pytest.mark.parametrize(
    "compute",
    [
        lambda: 2**62 * 2,
        lambda: 3**50,
        lambda: 1 << 70,
        lambda: int(1e30),
        lambda: int("9" * 30),
        lambda: int(torch.tensor(1e30)),
    ],
)
def test_an_int_beyond_64_bits_is_not_caught(catcher, compute):
    with pytest.raises(OverflowError, match="an int has 64 bits"):
        jit.script(catcher)(compute)


@pytest.mark.parametrize("catcher", [bare_except, suppressed])
@pytest.mark.parametrize("compute", [lambda: math.exp(1e3), lambda: int(math.inf), lambda: 10.0**400])
def test_pythons_own_overflows_are_caught(catcher, compute):
    assert jit.script(catcher)(compute) == catcher(compute)
