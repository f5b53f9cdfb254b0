"""Sorting and selection, at lengths that reach each method. Equal elements end up where eager leaves them."""

import pytest
import torch
from support import assert_same

import rushlight as jit

ORDERINGS = {
    "sort": lambda x: (x.sort(), x.sort(descending=True)),
    "stable sort": lambda x: (x.sort(stable=True), x.sort(descending=True, stable=True)),
    "a few": lambda x: (x.topk(x.size(-1) // 100 + 1), x.topk(x.size(-1) // 100 + 1, largest=False)),
    "many": lambda x: (x.topk(x.size(-1) // 2), x.topk(x.size(-1) // 2, sorted=False)),
    "medians": lambda x: (x.median(-1), x.nanmedian(-1), x.kthvalue(x.size(-1) // 3 + 1)),
    "first axis": lambda x: (x.t().sort(0), x.t().topk(2, 0), x.t().median(0)),
}


def rows(kind, length):
    ties = torch.randint(-20, 20, (3, length))
    if kind == "wide integers":
        return ties * 2**57
    if kind == "special":
        return torch.tensor([torch.nan, -torch.inf, torch.inf, 0.0, -0.0, 1e-40, -1, 1])[ties % 8]
    if kind == "patterns":
        rising = torch.arange(length)
        return torch.stack([rising, -rising, rising.minimum(rising.flip(0))]).float()
    return torch.randn(3, length) if kind == "distinct" else ties.to(kind)


@pytest.mark.parametrize("length", [5, 17, 95, 700, 20_000])
@pytest.mark.parametrize(
    "kind", ["distinct", "special", "patterns", "wide integers", torch.float64, torch.int64, torch.int8], ids=str
)
def test_orderings(kind, length):
    x = rows(kind, length)
    for function in ORDERINGS.values():
        assert_same(jit.script(function)(x), function(x))


@pytest.mark.parametrize("shape", [(1000,), (40, 1), (7, 11, 13)], ids=str)
@pytest.mark.parametrize("share", [0, 0.02, 0.5, 1])
def test_nonzero(shape, share):
    mask = torch.rand(shape) < share
    assert torch.equal(jit.script(lambda x: x.nonzero())(mask), mask.nonzero())


@pytest.mark.parametrize("span", [(0, 7), (-300, 900), (-(2**63), 2**63 - 1), (2**40, 2**40 + 50)], ids=str)
def test_unique_integers_close_together_or_far_apart(span):
    def distinct(x):
        return x.unique(return_inverse=True, return_counts=True), x.unique()

    x = torch.randint(*span, (40, 100))
    assert_same(jit.script(distinct)(x), distinct(x), strides=False)
