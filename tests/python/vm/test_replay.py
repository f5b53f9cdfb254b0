"""A warm call skips the interpreter, and nothing shows that it did."""

import copy
import gc
import threading
import weakref

import numpy as np
import pytest
import torch
from reloading import load_here, saved
from support import assert_same
from torch import nn

import rushlight as jit
from rushlight import _native

GAIN = 2.0
OFFSETS = [1.0]
BIAS = torch.zeros(3)


def warmed(compiled, *args, replays=True):
    for _ in range(12):
        before = _native.replayed_calls()
        compiled(*copy.deepcopy(args))
    assert _native.replayed_calls() - before == replays
    return compiled


@pytest.fixture(autouse=True)
def _inference():
    gc.disable()  # a full collection drops the records
    with torch.no_grad():
        yield
    gc.enable()


def test_arguments_are_guarded():
    def f(x, y, scale=1, parts=()):
        return (x @ y) * scale + sum(parts), x.stride(), {"same": x is y, "view": x[0]}

    x, y = torch.randn(4, 4), torch.randn(4, 4)
    compiled = warmed(jit.script(f), x, y)
    others = [(y, x), (x, x), (x.t(), y), (x.double(), y.double()), (x[:2], y), (x, y, 2), (x, y, 1.0), (x, y, True)]
    for args in [*others, (x, y, 1, [x]), (x, y, 1, [y, x]), (x, y, 1, (3,))]:
        for _ in range(6):
            assert_same(compiled(*args), f(*args))
    assert compiled(x, y)[2]["view"].data_ptr() == x.data_ptr()
    assert isinstance(compiled(x.numpy(), y.numpy())[0], np.ndarray)


def test_the_class_of_a_tensor_is_guarded():
    compiled = warmed(jit.script(lambda x: x + isinstance(x, nn.Parameter)), torch.zeros(3))
    assert_same(compiled(nn.Parameter(torch.zeros(3), requires_grad=False)), torch.ones(3))


def test_each_result_has_memory_of_its_own():
    compiled = warmed(jit.script(lambda x: [x + 1, torch.zeros(3), torch.tensor([1.0, 2.0]) * 1]), torch.zeros(3))
    first = compiled(torch.zeros(3))
    for part in first:
        part.add_(5)
    first.clear()
    assert_same(compiled(torch.ones(3)), [torch.full((3,), 2.0), torch.zeros(3), torch.tensor([1.0, 2.0])])


def test_writes_are_made_and_overlap_is_guarded():
    def shift(target, source):
        target[1:] += source[:-1] * 2
        return target.sum() + source.sum()

    compiled = warmed(jit.script(shift), torch.ones(6), torch.ones(6))
    for split in (lambda x: (x[:6], x[6:]), lambda x: (x[:6], x[2:8])):
        ours, theirs = torch.arange(12.0), torch.arange(12.0)
        assert_same(compiled(*split(ours)), shift(*split(theirs)))
        assert_same(ours, theirs)
        assert ours._version > 0


def test_globals_and_modes_are_guarded(monkeypatch):
    def f(x):
        return x * GAIN + torch.ones(1) + OFFSETS[0] + BIAS

    x = torch.ones(3)
    compiled = warmed(jit.script(f), x)
    for name, value in [("GAIN", 5.0), ("OFFSETS", [4.0]), ("BIAS", torch.ones(3)), ("BIAS", torch.ones(2, 3)[0, :1])]:
        monkeypatch.setitem(globals(), name, value)
        assert_same(compiled(x), f(x))
        warmed(compiled, x)
    OFFSETS[0] = 9.0
    assert_same(compiled(x), f(x))
    with torch.enable_grad():
        leaf = torch.ones(3, requires_grad=True)
        compiled(leaf).sum().backward()
        assert_same(leaf.grad, torch.full((3,), 5.0))
    try:
        torch.set_default_dtype(torch.float64)
        assert_same(compiled(x), f(x))
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_check_on_data_still_raises():
    table = torch.randn(5, 2)
    compiled = warmed(jit.script(lambda table, index: table[index] + 1), table, torch.tensor([1, 4]))
    with pytest.raises(IndexError, match="7"):
        compiled(table, torch.tensor([1, 7]))
    assert_same(compiled(table, torch.tensor([0, 2])), table[[0, 2]] + 1)


def appends(x, log):
    log.append(len(log))
    return x + 1


@pytest.mark.parametrize(
    ("function", "extra"),
    [
        (lambda x: x.clamp(max=x.mean().item()), ()),
        (lambda x: x[x > 0] + 1, ()),
        (lambda x: (print(end=""), x + 1), ()),
        (lambda x: (x + 1, torch.tensor([1.0, 2.0])), ()),
        (appends, ([],)),
    ],
)
def test_what_cannot_be_repeated_is_interpreted(function, extra):
    warmed(jit.script(function), torch.ones(3), *extra, replays=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + torch.rand(300) * torch.randn(300),
        lambda x: nn.functional.dropout(x, 0.5) + nn.functional.dropout(x, 0.5) * 2,
        lambda x: torch.multinomial(x, 5) + torch.randperm(5),
    ],
)
def test_a_replay_draws_what_the_interpreter_would(function):
    def drawn(call):
        torch.manual_seed(3)
        return [call(x), call(x), torch.rand(2)]

    x = torch.ones(300)
    expected = drawn(jit.script(function))
    assert not torch.equal(expected[0], expected[1])
    assert_same(drawn(warmed(jit.script(function), x)), expected)


def test_a_branch_on_data_is_replayed_while_it_goes_the_same_way():
    def f(x, total):
        doubled = x * 2
        if doubled.sum() > 0:
            total += doubled
            return total * 3
        total -= 1
        return -doubled

    compiled = warmed(jit.script(f), torch.ones(3), torch.zeros(3))
    ours, theirs = torch.zeros(3), torch.zeros(3)
    for sign in [1, -1, 1, 1, -1, *[-1] * 20, 1, *[1, -1] * 20]:
        x = torch.full((3,), float(sign))
        assert_same(compiled(x, ours), f(x, theirs))
        assert_same(ours, theirs)


@pytest.mark.parametrize("early", [lambda x: x.add_(1), lambda x: torch.rand(3)])
def test_what_comes_before_a_branch_happens_once(early):
    def f(x, sign):
        first = early(x)
        return first + 1 if sign > 0 else first - 1

    def outcome(call, sign):
        torch.manual_seed(0)
        x = torch.ones(3)
        return [call(x, torch.tensor(sign)), x, torch.rand(2)]

    compiled = jit.script(f)
    for sign in [*[1] * 20, -1, 1]:
        assert_same(outcome(compiled, sign), outcome(jit.script(f), sign))


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.Linear(4, 4)
        self.register_buffer("total", torch.zeros(4))
        self.state = torch.zeros(1, 4)
        self.gain = 1.0
        self.rows = 0

    def forward(self, x):
        if x.size(0) != self.rows:
            self.reset(x.size(0))
        self.state = torch.tanh(self.cell(self.state) + x * self.gain)
        self.total += self.state.sum(0)
        self.rows = x.size(0)
        return self.state * 2

    @jit.export
    def reset(self, rows: int):
        self.state = torch.zeros(rows, 4)


def test_a_module_keeps_its_state_through_replays():
    eager = Stream().eval()
    loaded = load_here(saved(jit.script(copy.deepcopy(eager)))[0])
    changes = [
        lambda module: None,
        lambda module: module.reset(1),
        lambda module: setattr(module, "gain", 3.0),
        lambda module: setattr(module, "state", torch.ones(1, 4)),
        lambda module: module.cell.weight.mul_(0.5),
        lambda module: module.cell.bias.data.add_(1),
    ]
    before = _native.replayed_calls()
    for change in changes:
        change(eager)
        change(loaded)
        for rows in [1] * 12 + [2] * 3 + [1] * 3:
            x = torch.randn(rows, 4)
            assert_same(loaded(x), eager(x))
    assert _native.replayed_calls() - before > 20
    assert_same((loaded.state, loaded.total, loaded.rows), (eager.state, eager.total, eager.rows))


class Halve(nn.Module):
    def forward(self, x):
        return x / 2


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model[0].weight.data.mul_(2),
        lambda model: setattr(model[0].weight, "data", torch.ones(4, 4).t()),
        lambda model: setattr(model[0], "bias", None),
        lambda model: setattr(model[3], "weight", model[0].weight),
        lambda model: setattr(model[2], "negative_slope", 0.5),
        lambda model: model[1].train(),
        lambda model: model[0].register_forward_hook(lambda module, args, result: result + 1),
        lambda model: model[2].register_forward_pre_hook(lambda module, args: -args[0]),
    ],
)
def test_a_scripted_module_is_read_on_every_call(change):
    eager = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LeakyReLU(), nn.Linear(4, 4), Halve()).eval()
    x = torch.randn(3, 4)
    scripted = warmed(jit.script(copy.deepcopy(eager)), x)
    assert isinstance(scripted(x.numpy()), np.ndarray)
    change(eager)
    change(scripted)
    for _ in range(8):
        assert_same(scripted(x), eager(x))
    assert_same(dict(scripted.state_dict()), dict(eager.state_dict()))


def test_a_method_may_be_replaced(monkeypatch):
    scripted = warmed(jit.script(nn.Sequential(Halve())), torch.ones(2))
    monkeypatch.setattr(Halve, "forward", lambda self, x: x * 3)
    assert_same(scripted(torch.ones(2)), torch.full((2,), 3.0))


def test_a_counter_is_never_replayed_with_a_stale_value():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = 0
            self.seen = [0]

        def forward(self, x):
            self.calls = (self.calls + 1) % 2
            self.seen[0] += self.calls
            return x + self.calls + self.seen[0]

    eager = Counter().eval()
    frozen = jit.freeze(jit.script(Counter().eval()))
    for _ in range(20):
        assert_same(frozen(torch.zeros(2)), eager(torch.zeros(2)))


def test_threads_share_a_record():
    eager = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d((1, 1))).eval()
    frozen = warmed(jit.freeze(jit.script(eager)), torch.ones(1, 3, 8, 8))
    inputs = [torch.randn(1, 3, 8 + i % 2, 8) for i in range(6)]
    results = {}

    def work(index):
        with torch.no_grad():
            results[index] = [frozen(inputs[index]) for _ in range(30)]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for index, x in enumerate(inputs):
        assert_same(results[index], [eager(x)] * 30)


def test_containers_that_were_apart_must_stay_so():
    def f(x, first, second):
        return x + (first is second), second is OFFSETS

    x, shared = torch.ones(2), [1.0]
    compiled = warmed(jit.script(f), x, [1.0], [1.0])
    for lists in [(shared, shared), (shared, OFFSETS)]:
        assert_same(compiled(x, *lists), f(x, *lists))


def test_a_collection_frees_what_only_a_record_holds():
    model = nn.Linear(3, 3)
    compiled, weight = warmed(jit.script(lambda x: model(x)), torch.ones(3)), weakref.ref(model.weight)
    model = nn.Tanh()
    gc.collect()
    assert weight() is None
    warmed(compiled, torch.ones(3))


def test_a_record_is_released_outside_its_lock():
    class Farewell(nn.Tanh):
        def __del__(self):
            if model is not None:
                results.append(compiled(torch.zeros(2)))

    results, model = [], Farewell()
    compiled = warmed(jit.script(lambda x: model(x)), torch.ones(3))
    for _ in range(10):
        model = nn.Tanh()
        warmed(compiled, torch.ones(3))
    assert_same(results, [torch.zeros(2)])


def test_what_changes_during_a_call_is_not_recorded():
    gain = 1.0

    def f(x, waits):
        first = gain
        for _ in [0] * waits:
            if gain != first:
                break
        return x * gain

    def change():
        nonlocal gain
        while not done:
            gain = 3.0 - gain

    compiled, done = jit.script(f), False
    thread = threading.Thread(target=change)
    thread.start()
    for _ in range(8):
        compiled(torch.ones(2), 100_000)
    done = True
    thread.join()
    for gain in (1.0, 2.0):
        assert_same(compiled(torch.ones(2), 100_000), torch.full((2,), gain))
