import math

import pytest
import torch
from samples import agree, cases, channels_last, sample, special_values
from support import check, check_raises

FAMILIES = cases(
    lambda x: (x.sum(), x.sum(0), x.sum(dim=(-1,), keepdim=True), x.sum(0, dtype=torch.float64), x.prod(-1)),
    lambda x: (x.mean(), x.mean(0, True), x.mean(dim=[]), x.mean(-1, dtype=torch.float64)),
    lambda x: (x.max(), x.min(), x.amax(), x.amin(-1, keepdim=True)),
    lambda x: (x.max(0), torch.min(x, dim=-1, keepdim=True), x.max(-1).indices),
    lambda x: (x.argmax(), x.argmin(0), x.argmax(-1, True), x.argmin(keepdim=True)),
    lambda x: (x.any(), x.all(), (x > 0).any(0), (x > 0).all(-1, True), x.any(dim=()), x.count_nonzero(0)),
    lambda x: (x.var(), x.std(False), x.var(0, keepdim=True), x.std(-1, correction=2), x.var(0, unbiased=False)),
    lambda x: (x.norm(), x.norm(dim=-1, keepdim=True), x.norm(1, 0), x.norm(0), torch.norm(x, p=3, dim=0)),
    lambda x: (torch.linalg.vector_norm(x, math.inf, 0), torch.linalg.vector_norm(x, -1), torch.linalg.norm(x)),
    lambda x: (x.logsumexp(0), x.logsumexp(-1, keepdim=True)),
    lambda x: (x.cumsum(0), x.cumsum(-1, dtype=torch.float64), x.cumprod(0)),
    lambda x: (x.sort(stable=True), x.sort(dim=0, descending=True, stable=True), x.argsort(dim=0, stable=True)),
)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.bfloat16, torch.float64], ids=str)
@FAMILIES
def test_dtypes(function, dtype):
    agree(function, sample(3, 5, dtype=dtype))


@pytest.mark.parametrize(
    "x",
    [sample(), sample(0, 3), channels_last(2, 3, 4, 5)[:, :, ::2], torch.stack([special_values(), sample(11)])],
    ids=["0-d", "empty", "strided", "special"],
)
@FAMILIES
def test_shapes(function, x):
    agree(function, x)


@cases(
    lambda x: (x.sum((0, 2)), x.mean([-1, 0], keepdim=True), x.amax((1, 2)), x.var((0, 1)), x.logsumexp((0, 2))),
    lambda x: (x.norm("fro", (1, 2)), x.norm(dtype=torch.float64), torch.linalg.norm(x, 1, dim=1)),
    lambda x: (x.topk(2), x.topk(3, 1, largest=False), x.topk(0), x[0, 0, 0].topk(1), x.sort(1).values),
    lambda x: ((x > 0).int().argmax(1), (x > 0).max(2), x.round().min(1)),
    lambda x: (x + 1000).var(2),
    lambda x: (x * 1000).logsumexp(1),
    lambda x: (x[:, :1].sum(1).zero_(), x[0, 0, 0].max(0).values.zero_(), x[0, 0, 0].sort().values.zero_()),
)
def test_several_axes_ties_and_large_values(function):
    check(function, sample(3, 4, 5))


@cases(
    lambda x: x.sum(2),
    lambda x: x.sum((0, -2)),
    lambda x: x.long().mean(),
    lambda x: x.long().std(),
    lambda x: x.long().norm(),
    lambda x: x.double().norm(dtype=torch.float32),
    lambda x: x[:0].max(),
    lambda x: x[:0].max(0),
    lambda x: x[:0].argmin(),
    lambda x: x.cumsum(-3),
    lambda x: x.topk(4),
    lambda x: x.topk(-1),
    lambda x: x.sort(2),
)
def test_errors(function):
    check_raises(function, sample(2, 3))
