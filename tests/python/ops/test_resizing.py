"""Changes to a tensor's own shape, and views that depend on where it lies in its storage."""

import pytest
import torch
from samples import cases, sample
from support import assert_same, both_ways, check, check_raises

import rushlight as jit


@cases(
    lambda x: x.new().resize_(x.size(0), 2).fill_(3),
    lambda x: ((x + 1).resize_(2, 2), (x + 1).t().resize_(12), (x * 2)[1].resize_(2, 3), (x + 1).resize_(0)),
    lambda x: (x + 1).resize_(5, 4)[:3],
    lambda x: (x + 1).resize_(2).resize_as_(x.t()),
    lambda x: (x + 1).resize_(1, 3, 2, 2, memory_format=torch.channels_last),
)
def test_a_new_tensor_is_resized(function):
    x = sample(3, 4)
    check(function, x)
    compiled = jit.script(function)
    for scale in range(4):
        assert_same(compiled(x * scale), function(x * scale))


def test_a_tensor_with_a_view_does_not_grow():
    def grow(x):
        y = x + 1
        row = y[0]
        return y.resize_(100).zero_(), row

    with pytest.raises(jit.Error, match="shares its memory"):
        jit.script(grow)(sample(3, 4))


def test_a_tensor_that_requires_grad_is_not_resized():
    check_raises(lambda x: (x * 2).resize_(2), sample(3).requires_grad_())


@cases(
    lambda x, out: (x.squeeze_() + 1, x.shape),
    lambda x, out: (x[0], x.unsqueeze_(0).transpose_(1, 3).mul_(2), x[0]),
    lambda x, out: (x[1].squeeze_(), x.view(-1).unsqueeze_(1).add_(1)),
    lambda x, out: (torch.add(x, 1, out=out), out.sum()),
    lambda x, out: (out.resize_(2, 2).fill_(1) + x[0, 0], x.resize_(2, 2)),
)
def test_the_callers_tensor_follows(function):
    for compiled in both_ways(function):
        for _ in range(3):
            ours, theirs = ((sample(3, 1, 2), torch.empty(0)) for _ in range(2))
            assert_same((compiled(*ours), ours), (function(*theirs), theirs))


def test_gradients_pass_a_reshaped_argument():
    def flat(y):
        before, last = y * 4, y[2]
        return before.sum() + (y.squeeze_() * torch.arange(3.0)).sum() + last.sum() * 7

    def gradient(function):
        x = sample(3, 1).requires_grad_()
        return torch.autograd.grad(function(x * 2), x)

    assert_same(gradient(jit.script(flat)), gradient(flat))


def test_an_array_is_not_reshaped(monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_STRICT")
    with pytest.raises(jit.Error, match="only PyTorch can change the shape"):
        jit.script(lambda x: x.squeeze_())(sample(3, 1).numpy())


@cases(
    lambda x: (x.storage_offset(), x[1:].storage_offset(), (x + 1)[1].storage_offset()),
    lambda x: (x.as_strided((2, 2), (1, 2), 6), torch.as_strided_copy(x[1], (3,), (2,), 5)),
    lambda x: torch.as_strided_scatter(x + 1, x[0, :3], (3,), (2,), 1),
)
def test_offsets_count_in_the_callers_storage(function):
    whole = sample(20)
    for compiled in both_ways(function):
        for start in (4, 4, 4, 2):
            x = whole[start : start + 12].view(3, 4)
            assert_same(compiled(x), function(x))
