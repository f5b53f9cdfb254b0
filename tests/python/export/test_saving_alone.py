"""A loaded program that is saved again with no PyTorch to ask stays right, and torch.jit still runs it."""

import pytest
import torch
import torch.nn.functional as F
from reloading import load_here, load_in_torch, saved, saved_alone
from support import as_lists, assert_same, outcome
from torch import nn

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*")

TOTAL = torch.zeros(3)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(2, 2, 1), nn.BatchNorm2d(2), nn.ReLU(inplace=True), nn.Upsample(None, 2))
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls += 1
        y = self.layers(x)
        y += self.calls
        return F.hardtanh(y, inplace=True), F.interpolate(x[0], scale_factor=2)


def writes(x):
    y = x.clone()
    y[0] += 1
    y[:, 1] = x[:, 0]
    x.mul_(2).add_(y, alpha=3).clamp_(max=4).masked_fill_(y > 1, 0.5)
    return y.index_put_((torch.tensor([1]),), y[:1] * 2).sigmoid_(), abs(x), x.dtype == y.dtype


def collects(x):
    rows, sizes = [x[0]], {"first": 1}
    for place in range(x.size(0)):
        rows.append(x[place] * len(rows))
        sizes["rows"] = len(rows)
    rows[0] = rows.pop()
    return torch.stack(rows), sizes


@pytest.mark.parametrize(
    "make", [lambda: Block().eval(), lambda: writes, lambda: collects], ids=["block", "writes", "lists"]
)
def test_both_loaders_run_it(make):
    program, x = make(), torch.randn(2, 2, 3, 3)
    archive = saved_alone(saved(jit.script(program))[0])
    modules = load_here(archive), load_in_torch(archive)
    for _ in range(4):
        expected = as_lists(outcome(program, [x]))
        for module in modules:
            assert_same(as_lists(outcome(module, [x])), expected, strides=False)


def test_a_dtype_stays_one():
    archive = saved_alone(saved(jit.script(lambda x: torch.result_type(x.t(), 1.5)))[0])
    assert load_here(archive)(torch.ones(2)) is torch.float32


def test_a_write_to_a_constant_is_not_left_to_torch_jit():
    def accumulate(x):
        return TOTAL.copy_(TOTAL + x).clone()

    archive = saved_alone(saved(jit.script(accumulate))[0])
    loaded = load_here(archive)
    assert_same([loaded(torch.ones(3)) for _ in range(2)], [torch.ones(3), torch.full((3,), 2.0)])
    with pytest.raises(Exception, match="needs Rushlight"):
        load_in_torch(archive)
