"""A number that is passed for one of TorchScript's BroadcastingLists."""

import math

import pytest
import torch
from support import check, check_saved
from torch.jit.annotations import BroadcastingList2, BroadcastingList3

import rushlight as jit


def uses(size: BroadcastingList2[int], scale: BroadcastingList3[float]):
    height, width = size
    total = 0.0
    for factor in scale:
        total += factor
    pairs = [a * b for a, b in zip(size, scale, strict=False)]
    return size[0] * size[-1], height + width, len(scale), total, pairs, math.prod(size), torch.zeros(1, *size)


@pytest.mark.parametrize("optimize", [False, True])
def test_a_number_is_repeated_where_it_would_raise(optimize):
    compiled = jit.script(uses, optimize=optimize)
    torch.testing.assert_close(compiled(3, 0.5), uses([3, 3], [0.5] * 3))
    torch.testing.assert_close(compiled((2, 3), [1.0, 2.0, 3.0]), uses((2, 3), [1.0, 2.0, 3.0]))
    check_saved(compiled, (3, 0.5), (uses([3, 3], [0.5] * 3), (3, 0.5)))


def test_elsewhere_it_stays_a_number():
    def others(size: BroadcastingList2[int]):
        try:
            first = size[0]
        except TypeError:
            first = -1
        doubled, is_number = size * 2, isinstance(size, int)
        _, *size = 1, 2, 3
        return first, doubled, is_number, size

    check(others, 3)
    check(others, [3, 4])
