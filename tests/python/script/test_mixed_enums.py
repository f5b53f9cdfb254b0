"""Values that are more than the plain ones they act as: members of an IntEnum, and defaultdicts."""

import collections
import enum

import pytest
import torch
from support import check

import rushlight as jit


class Axis(enum.IntEnum):
    ROWS = 0
    COLUMNS = 1

    @property
    def other(self):
        return Axis.ROWS if self is Axis.COLUMNS else Axis.COLUMNS


class Mode(str, enum.Enum):
    SUM = "sum"
    MEAN = "mean"

    def reduce(self, x, axis):
        return x.sum(axis) if self == "sum" else x.mean(axis)


@pytest.mark.parametrize("axis", Axis)
@pytest.mark.parametrize("mode", Mode)
def test_members_act_as_numbers_and_strings(axis, mode):
    def use(x, axis, mode):
        plain = mode.reduce(x, axis) * axis.other, axis + 1, [5, 6][axis], mode.upper(), int(axis), {"sum": 1}.get(mode)
        own = axis, mode, axis.name, axis.value, mode.value, Axis(1), Mode("mean") is mode, max(Axis)
        return plain, own, f"{axis} {axis:02d} {axis!r} {mode} {mode!s}", isinstance(axis, Axis), isinstance(0, Axis)

    check(use, torch.randn(2, 3), axis, mode)


def test_a_defaultdict_crosses_the_border():
    @jit.script
    def count(totals):
        totals["a"] += 2
        return collections.defaultdict(list)

    totals = collections.defaultdict(int)
    assert count(totals)["new"] == []
    assert totals == {"a": 2}
