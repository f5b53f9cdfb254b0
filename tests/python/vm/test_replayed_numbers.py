"""A call that reads numbers from tensors is replayed, and works them out afresh."""

import copy
import gc
import math
from enum import IntEnum

import pytest
import torch
from support import assert_same
from torch import nn

import rushlight as jit
from rushlight import _native


@pytest.fixture(autouse=True)
def _records_stay():
    gc.disable()  # a full collection drops the records
    yield
    gc.enable()


def warmed(program, *args, replays=True):
    compiled = jit.script(program)
    for _ in range(24):
        before = _native.replayed_calls()
        compiled(*copy.deepcopy(args))
    assert replays is None or _native.replayed_calls() - before == replays
    return compiled


def reads_then_writes(x):
    first = x[0].item()
    x += 1
    return first, float(x.sum()), (x > 0).all().item(), x * 2


def writes_what_it_read(x):
    x -= x.max().item()
    return x.sum().item() / 3


def follows_a_trail(x):
    trail = [(x * i).sin().argsort() for i in range(1, 5)]
    path = [int(x.argmax())]
    for step in trail:
        path.append(int(step[path[-1]]))
    return torch.tensor(path), path[::-1]


def reads_a_table(x):
    table = torch.outer(x, x.exp())
    row, column = int(x.argmax()), x.argmin().item()
    return table[row, column].item(), float(table[column][row - 1]), table[0][-column].item()


def reads_a_view_late(x):
    y = x * 2
    element = y[int(x.argmax())]
    y += 1
    return element.item()


def sums_up(x):
    total = 0.0
    for part in x:
        total += part.exp().item()
    return {"mean": total / len(x), "root": math.sqrt(total)}


REPLAYED = [
    lambda x: x.exp().sum().item(),
    lambda x: reads_then_writes(x)[0] + 1,
    lambda x: (x / x.norm().item(), 2 * x.sum().item() - x, x >= x.median().item()),
    lambda x: (x.half() * x[0].item(), x.to(torch.int32) + int(x.argmax()), x.long() * x[1].item()),
    lambda x: x[torch.tensor([int(x.argmax())])] * torch.tensor(x.min().item()),
    lambda x: torch.tensor([[x[0].item(), 1], [int(x.argmax()), 2.5]], dtype=torch.float64) + 1,
    lambda x: (x.topk(3).indices.tolist(), (x * 2).view(2, 3).tolist()[1], x.sum().tolist()),
    reads_then_writes,
    writes_what_it_read,
    follows_a_trail,
    reads_a_table,
    reads_a_view_late,
    sums_up,
]


@pytest.mark.parametrize("function", REPLAYED)
def test_numbers_are_worked_out_afresh(function):
    compiled, interpreted = warmed(function, torch.randn(6)), jit.script(lambda x: (print(end=""), function(x))[1])
    for x in torch.randn(6, 6):
        before = _native.replayed_calls()
        result = compiled(x.clone())
        assert _native.replayed_calls() == before + 1
        torch.testing.assert_close(result, function(x.clone()), rtol=1e-3, atol=1e-4)
        torch.testing.assert_close(result, interpreted(x.clone()), rtol=0, atol=0)


class Side(IntEnum):
    LEFT = 0
    RIGHT = 1


def writes_through_a_view(x):
    y = x * 2
    y[int(x.argmax())].zero_()
    return y


def repeats(x):
    for _ in range(int(x.argmax())):
        x = x + 1
    return x * 2


def counts_in_a_hot_loop(x):
    step, total = int(x.argmax()), 0
    for i in range(5000):
        total += i * step
    return x + total


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.sum().item() > 0 else x - 1,
        lambda x: x[: int(x.argmax())] * 2,
        lambda x: x[int(x.argmax())] * 2,
        lambda x: x.clamp(max=x.mean().item()),
        lambda x: x ** int(x.argmax()),
        lambda x: x * 2 ** (int(x.argmax()) - 2),
        lambda x: x * max(int(x.argmax()), 2.5),
        lambda x: x * [1, 2, 3, 4, 5, 6][int(x.argmax())],
        lambda x: x * {0: 7, 1: 8}.get(int(x.argmax()), 9),
        lambda x: x * (int(x.argmax()) in (0, 2, 4)),
        lambda x: (x * 2, f"{x.argmax().item()}", sorted(x.argsort().tolist()[:3])),
        lambda x: (x * 2, Side(int(x.argmax()) % 2).name),
        lambda x: torch.tensor([x[0].item(), x[1].item()], dtype=torch.int64) * 2,
        lambda x: torch.tensor([int(x.argmax()), x.argmin()]) * 2,
        lambda x: x.roll(int(x.argmax())) + torch.full((6,), x[0].item()),
        writes_through_a_view,
        repeats,
        counts_in_a_hot_loop,
    ],
)
def test_no_other_use_of_a_number_is_baked_in(function):
    torch.manual_seed(0)
    for first, *others in torch.randn(3, 5, 6) * 3:
        compiled = warmed(lambda x: function(x), first, replays=None)
        for x in others:
            assert_same(compiled(x), function(x))


def test_a_branch_on_a_number_is_replayed_while_it_goes_the_same_way():
    compiled = warmed(lambda x: x + 1 if x.sum().item() > 0 else x - 1, torch.ones(3))
    assert_same(compiled(-torch.ones(3)), torch.full((3,), -2.0))


def test_a_calculation_that_fails_raises_as_in_the_interpreter():
    def mean_of_positive(x, calls):
        calls += 1
        return x.relu().sum().item() / (x > 0).sum().item()

    compiled, calls = warmed(mean_of_positive, torch.ones(3), torch.zeros(2)), torch.zeros(2)
    with pytest.raises(ZeroDivisionError) as caught:
        compiled(-torch.ones(3), calls)
    assert "x.relu()" in str(caught.value) + "".join(getattr(caught.value, "__notes__", []))
    assert_same(calls, torch.ones(2))

    compiled = warmed(lambda x, at: (x * 2)[int(at.sum())].item(), torch.ones(3), torch.tensor([1, 0]))
    with pytest.raises(IndexError):
        compiled(torch.ones(3), torch.tensor([1, 5]))


class Keeper(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = 0
        self.best = [0]
        self.register_buffer("gain", torch.tensor(2.0))

    def forward(self, x):
        self.last = int(x.argmax())
        self.best[0] = int(x.argmin())
        return x * self.last * self.gain.item()

    @jit.export
    def shifted(self, x):
        return x + self.last + self.best[0]


@pytest.mark.parametrize("finish", [lambda module: module, lambda module: jit.freeze(module, ["shifted", "gain"])])
def test_numbers_that_outlive_the_call(finish):
    eager, compiled = Keeper().eval(), finish(jit.script(Keeper().eval()))
    for x in [torch.arange(6.0)] * 24 + list(torch.randn(24, 6)):
        assert_same(compiled(x), eager(x))
        assert_same(compiled.shifted(x), eager.shifted(x))


def test_a_number_from_a_buffer_follows_it():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("gain", torch.tensor(2.0))

        def forward(self, x):
            return x * self.gain.item()

    module = Scaled()
    compiled = warmed(module, torch.ones(3))
    module.gain.data.fill_(5)
    assert_same(compiled(torch.ones(3)), torch.full((3,), 5.0))
