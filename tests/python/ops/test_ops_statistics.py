"""Order statistics, searching and counting, against eager PyTorch."""

import math

import pytest
import torch
from samples import cases, sample
from support import check, check_raises


@cases(
    lambda x: (x.median(), x.median(1), x.median(0, keepdim=True), x.nanmedian(1).values, x.nanmedian()),
    lambda x: (x.kthvalue(2).values, x.kthvalue(4, 0, True).values, x.msort(), x[0, 0].median(0)),
    lambda x: (x.cummax(1), x.cummin(0), x.aminmax(dim=1), x.aminmax(), x.nansum(1), x.sum_to_size(1, 7)),
    lambda x: (torch.searchsorted(x.sort().values, x), torch.bucketize(x, torch.arange(-3, 3), right=True)),
    lambda x: torch.searchsorted(x[0], 2, side="right", sorter=x[0].argsort(), out_int32=True),
    lambda x: (torch.isin(x, x[1]), torch.isin(x, 2, invert=True), torch.isin(x, x[1].repeat(20))),
)
@pytest.mark.parametrize("kind", ["ties", "nans", "integers"])
def test_orders(function, kind):
    x = sample(4, 7).round()
    check(function, {"ties": x, "nans": x.masked_fill(x == 2, math.nan), "integers": x.int()}[kind])


@cases(
    lambda x: (x.sort(), x.sort(descending=True), x.argsort(stable=True), x.mode(), x.kthvalue(50)),
    lambda x: (x.topk(2), x.topk(40), x.topk(40, largest=False, sorted=False), x.topk(0)),
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_equal_elements_go_where_eager_puts_them(function, dtype):
    check(function, sample(2, 200).round().to(dtype))


@cases(
    lambda x: (torch.var_mean(x), torch.std_mean(x, 1, False, True), torch.var_mean(x, 0, correction=2)),
    lambda x: (x.log().nanmean(1), (x * 90).logcumsumexp(1), x.round().mode(), x.round().mode(0, True)),
    lambda x: (x.quantile(0.3), x.quantile(x[0, :2].sigmoid(), 1, True), x.quantile(0.5, 0, interpolation="lower")),
    lambda x: (x.log().nanquantile(0.4, 1, interpolation="midpoint"), x.log().quantile(0.1, 0)),
    lambda x: (x.round().unique(), torch.unique(x.long(), return_inverse=True, return_counts=True), x[:0].unique()),
    lambda x: torch.unique(x[:2] > 0, dim=1, return_inverse=True, return_counts=True),
    lambda x: (x.sign().unique_consecutive(return_counts=True), torch.unique_consecutive(x[:1] > 0, dim=1)),
    lambda x: (x[0].abs().long().bincount(), x[0].abs().int().bincount(x[1], 9), x.histc(5), x.histc(3, -2, 4)),
)
def test_statistics(function):
    check(function, sample(4, 7))


@cases(
    lambda x: x.kthvalue(8),
    lambda x: x[:0].median(0),
    lambda x: x.quantile(1.5),
    lambda x: x.long().quantile(0.5),
    lambda x: torch.searchsorted(x, x[:2]),
    lambda x: torch.bucketize(x, x),
    lambda x: (x[0].long() - 9).bincount(),
    lambda x: x[0].bincount(),
    lambda x: x.histc(3, 2, 1),
)
def test_errors(function):
    check_raises(function, sample(4, 7))
