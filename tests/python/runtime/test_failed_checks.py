"""A check on data runs inside a kernel, long after its line. Its failure still comes as if at that line."""

import copy
import gc
import inspect
import math
import warnings
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from reloading import load_here, saved
from support import assert_same, both_ways, check
from torch import nn

import rushlight as jit
from rushlight import _native

COUNT = 0
FAULTS = (IndexError, RuntimeError)
INDICES = [2, 0, 1], [2, 7, 1]
NEGATIVE = [2, 0, 1], [2, -1, 1]
DIVISORS = [2, -3, 1], [2, 0, 1]
HALVES = [0, 1, 1], [0, 3, 1]

# What is done with a 3 by 3 tensor and a key, a key that passes, and one that fails.
CHECKS = {
    "index": (lambda x, key: x[key], *INDICES),
    "index far away": (lambda x, key: x[:, key], [2, -3, 1], [2, -(2**62), 1]),
    "two indices": (lambda x, key: x[key * 0, key], *INDICES),
    "scalar index": (lambda x, key: x[key[1]], *INDICES),
    "index_select": (lambda x, key: x.index_select(1, key), *NEGATIVE),
    "index_select of rows": (lambda x, key: x.index_select(0, key), *INDICES),
    "index_add in the middle": (lambda x, key: x[None, ..., None].index_add(1, key, x[None, ..., None]), *INDICES),
    "gather": (lambda x, key: x.gather(1, key[:, None]), *INDICES),
    "take": (lambda x, key: x.take(key * 2), *INDICES),
    "embedding": (lambda x, key: F.embedding(key, x), *NEGATIVE),
    "embedding_bag": (lambda x, key: F.embedding_bag(key[None], x), *INDICES),
    "scatter": (lambda x, key: x.scatter(0, key[None], 1.0), *INDICES),
    "scatter_add": (lambda x, key: x.scatter_add(1, key[:, None], x), *NEGATIVE),
    "scatter_reduce": (lambda x, key: x.scatter_reduce(0, key[None], x, "amax"), *INDICES),
    "index_put": (lambda x, key: x.index_put((key,), x * 2), *INDICES),
    "index_put_": (lambda x, key: x.index_put_((key,), x * 2, accumulate=True), *INDICES),
    "index_add": (lambda x, key: x.index_add(0, key, x), *INDICES),
    "index_copy": (lambda x, key: x.index_copy(0, key, x), *INDICES),
    "index_fill": (lambda x, key: x.index_fill(1, key, 0.5), *INDICES),
    "masked_scatter": (lambda x, key: x[0].masked_scatter(key > 0, x[1, :2]), *INDICES),
    "nll_loss": (lambda x, key: F.nll_loss(x, key), [2, -100, 1], [2, 3, 1]),
    "cross_entropy": (lambda x, key: F.cross_entropy(x, key, x[0].abs(), label_smoothing=0.1), *NEGATIVE),
    "multi_margin_loss": (lambda x, key: F.multi_margin_loss(x, key), *INDICES),
    "binary_cross_entropy": (lambda x, key: F.binary_cross_entropy(key / 2, x[0].sigmoid()), *HALVES),
    "one_hot": (lambda x, key: F.one_hot(key, 3), *INDICES),
    "one_hot of a negative": (lambda x, key: F.one_hot(key, 3), *NEGATIVE),
    "max_unpool": (lambda x, key: F.max_unpool1d(x[:1], key[None], 2), *INDICES),
    "quantile": (lambda x, key: x.quantile(key / 2), *HALVES),
    "repeat_interleave": (lambda x, key: x.repeat_interleave(key, 0, output_size=3), [2, 0, 1], [3, -1, 1]),
    "bincount": (lambda x, key: key.bincount(), *NEGATIVE),
    "floor division": (lambda x, key: x.long() // key, *DIVISORS),
    "reflected division": (lambda x, key: 7 // key, *DIVISORS),
    "modulo": (lambda x, key: x.long() % key, *DIVISORS),
    "fmod": (lambda x, key: x.int().fmod(key.int()), *DIVISORS),
    "remainder_": (lambda x, key: x.long().remainder_(key), *DIVISORS),
    "div trunc": (lambda x, key: x.long().div(key, rounding_mode="trunc"), *DIVISORS),
    "div floor": (lambda x, key: torch.div(x.to(torch.int8), key.to(torch.int8), rounding_mode="floor"), *DIVISORS),
    "cholesky": (lambda x, key: torch.linalg.cholesky(torch.diag(key + 0.5)), *NEGATIVE),
    "inverse": (lambda x, key: torch.linalg.inv(torch.diag(key * 1.0)), *DIVISORS),
}


class Ledger(nn.Module):
    """Writes to all that a caller can see, before and after the line that may fail."""

    def __init__(self, risky):
        super().__init__()
        self.risky = risky
        self.register_buffer("counts", torch.zeros(2))

    def forward(self, x, key, log):
        log[0] += 1
        self.counts[0] += 1
        y = self.risky(x * 2 + 1, key)
        log[1] += 1
        self.counts[1] += 1
        return y * 2


class Recovery(Ledger):
    def forward(self, x, key, log):
        y, stage = x + 1, 0
        try:
            y.mul_(2)
            stage = 1
            self.risky(y + 1, key)  # nothing needs its result
            stage = 2
            y.neg_()
            log[0] += 1
        except FAULTS:
            self.counts[1] += 1
        finally:
            log[1] += y.sum()
        return y, stage


class Lookup(nn.Module):
    """It writes only after its check, so its calls can be replayed."""

    def __init__(self):
        super().__init__()
        self.register_buffer("counts", torch.zeros(2))

    def forward(self, x, key, log):
        y = x[key] * 2
        log += y.sum()
        self.counts.add_(1)
        return y


def sample():
    return torch.randint(-8, 8, (3, 3)) / 2 + 0.25


def in_form(form, module, *example):
    module = copy.deepcopy(module).eval()
    if form.endswith("traced"):
        compiled = jit.trace(module, copy.deepcopy(example), check_trace=False)
        compiled.counts.zero_()
    else:
        compiled = jit.script(module, optimize=form != "plain")
    if form == "frozen":
        return jit.freeze(compiled, ["counts"])
    return load_here(saved(compiled)[0]) if form.startswith("loaded") else compiled


def outcome(function, *args):
    try:
        return function(*args)
    except FAULTS as error:
        return error


def assert_names(error, function, text=""):
    lines, first = inspect.getsourcelines(function)
    line = first + next(number for number, line in enumerate(lines) if text in line)
    name = "test_failed_checks.py"
    assert f'{name}", line {line},' in str(error) or f"# line {line} of {name}" in str(error), str(error)


@pytest.fixture(autouse=True)
def _keep_records():
    gc.disable()  # a full collection drops what is to be replayed
    yield
    gc.enable()


@pytest.mark.parametrize("form", ["plain", "scripted", "traced", "frozen", "loaded", "loaded traced"])
@pytest.mark.parametrize("name", CHECKS)
def test_failure_among_good_calls(name, form):
    risky, good, bad = CHECKS[name]
    eager, logs = Ledger(risky), (torch.zeros(2), torch.zeros(2))
    compiled = in_form(form, eager, sample(), torch.tensor(good), logs[0])
    for key in [bad, good, good, good, good, bad, bad, good]:
        args = sample(), torch.tensor(key)
        expected, actual = outcome(eager, *args, logs[0]), outcome(compiled, *args, logs[1])
        assert isinstance(expected, Exception) == (key is bad)
        if key is bad:
            assert isinstance(actual, IndexError if isinstance(expected, IndexError) else RuntimeError), actual
            assert_names(actual, risky)
        else:
            assert_same(actual, expected, strides=False)
        assert_same((logs[1], compiled.counts), (logs[0], eager.counts))


@pytest.mark.parametrize("form", ["plain", "scripted", "frozen", "loaded"])
@pytest.mark.parametrize("name", CHECKS)
def test_failure_is_caught(name, form):
    risky, good, bad = CHECKS[name]
    eager, logs = Recovery(risky), (torch.zeros(2), torch.zeros(2))
    compiled = in_form(form, eager)
    for key in [bad, good, good, good, good, bad, bad, good]:
        args = sample(), torch.tensor(key)
        assert_same(
            (compiled(*args, logs[1]), logs[1], compiled.counts), (eager(*args, logs[0]), logs[0], eager.counts)
        )


@pytest.mark.parametrize("form", ["scripted", "traced", "frozen", "loaded"])
def test_failure_in_a_replayed_call(form):
    eager, logs = Lookup(), (torch.zeros(2), torch.zeros(2))
    compiled = in_form(form, eager, sample(), torch.tensor(INDICES[0]), logs[0])
    replays = []
    with torch.no_grad():
        for key in [INDICES[0]] * 8 + [INDICES[1], INDICES[0]] * 2:
            args, before = (sample(), torch.tensor(key)), _native.replayed_calls()
            expected, actual = outcome(eager, *args, logs[0]), outcome(compiled, *args, logs[1])
            replays.append(_native.replayed_calls() - before)
            if key is INDICES[1]:
                assert isinstance(actual, IndexError)
                assert_names(actual, Lookup.forward, "x[key]")
            else:
                assert_same(actual, expected)
            assert_same(logs[1], logs[0])
    assert replays[-5:] == [1, 0, 1, 0, 1]
    assert_same(compiled.counts, eager.counts)


class World:
    """All kinds of state that outlive a failure."""

    def __init__(self):
        self.number, self.tensor, self.leaf = 0, torch.ones(2), torch.ones(2, requires_grad=True)
        self.items, self.table, self.members = [3, 1, 2, 5], {0: 0, 1: 1, 2: 2}, {0, 1, 2}
        self.norm = nn.BatchNorm1d(2)

    def seen(self):
        fields = {name: value for name, value in vars(self).items() if name != "norm"}
        return fields, self.tensor.requires_grad, self.leaf.grad, dict(self.norm.state_dict()), self.norm.training


def count(world, step):
    global COUNT
    COUNT += step


EFFECTS = {
    "attribute": lambda w, step: setattr(w, "number", step),
    "new attribute": lambda w, step: setattr(w, f"field{step}", w.tensor * step),
    "deleted attribute": lambda w, step: delattr(w, ["number", "members"][step - 1]),
    "global": count,
    "append": lambda w, step: w.items.append(w.tensor + step),
    "pop": lambda w, step: w.items.pop(),
    "sort": lambda w, step: w.items.sort(reverse=step == 2),
    "dict": lambda w, step: w.table.update({step: 9}),
    "setdefault": lambda w, step: w.table.setdefault(step + 5, 9),
    "set": lambda w, step: w.members.discard(step),
    "write": lambda w, step: w.tensor.mul_(step + 1),
    "write to a view": lambda w, step: w.tensor[step - 1 :].add_(1),
    "out": lambda w, step: torch.add(w.tensor, step, out=w.tensor),
    "data": lambda w, step: setattr(w.tensor, "data", w.tensor + step),
    "requires_grad": lambda w, step: w.tensor.requires_grad_(step == 1),
    "backward": lambda w, step: (w.leaf * step).sum().backward(),
    "statistics": lambda w, step: w.norm(torch.eye(2) * step),
    "mode": lambda w, step: w.norm.train(step == 2),
    "print": lambda w, step: print(step),
    "warning": lambda w, step: warnings.warn(f"step {step}", stacklevel=1),
}


@pytest.mark.parametrize("name", EFFECTS)
def test_earlier_effect_is_done_and_later_one_is_not(name, capsys):
    effect = EFFECTS[name]

    def program(world, x, key):
        effect(world, 1)
        y = (x * 2)[key] + 1
        effect(world, 2)
        return y

    def run(function):
        global COUNT
        world, COUNT = World(), 0
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with pytest.raises(IndexError):
                function(world, torch.ones(3), torch.tensor([7]))
            said = capsys.readouterr().out, [str(warning.message) for warning in caught]
            return world.seen(), COUNT, said

    for compiled in both_ways(program):
        assert_same(run(compiled), run(program))


# The handler sees these, though the caller could not.
LOCAL_EFFECTS = {
    "write": lambda y, leaf, loss: y.mul_(leaf),
    "write to a view": lambda y, leaf, loss: y[1:].copy_(leaf[:2]),
    "detach_": lambda y, leaf, loss: y.detach_(),
    "unsqueeze_": lambda y, leaf, loss: y.unsqueeze_(0),
    "hook": lambda y, leaf, loss: y.register_hook(lambda gradient: gradient * 5),
    "retain_grad": lambda y, leaf, loss: y.retain_grad(),
    "requires_grad_": lambda y, leaf, loss: leaf.requires_grad_(False),
    "backward": lambda y, leaf, loss: loss.backward(),
    "grad": lambda y, leaf, loss: torch.autograd.grad(loss, leaf),
    "grad mode": lambda y, leaf, loss: torch.set_grad_enabled(False),
}


@pytest.mark.parametrize("name", LOCAL_EFFECTS)
def test_handler_finds_tensors_and_histories_as_they_were(name):
    effect = LOCAL_EFFECTS[name]

    def program(x, key):
        leaf = (x + 1).requires_grad_()
        y = leaf * 3
        loss = (leaf * leaf).sum()
        try:
            x[key]
            effect(y, leaf, loss)
        except IndexError:
            (y.sum() + loss).backward()
        return y.detach(), leaf.grad, y.retains_grad

    args = torch.arange(3.0), torch.tensor([7])
    for compiled in both_ways(program):
        assert_same(compiled(*args), program(*args))


def test_failure_deep_in_a_long_loop():
    def walk(table, keys, state, visited):
        total = torch.zeros(3)
        for key in keys:
            state += 1
            total = total * 0.5 + table[key[None]][0]
            visited.append(len(visited))
        return total

    def sum_up(table, keys, state, _visited):
        total = torch.zeros(3)
        for key in keys:
            total = total * 0.5 + table[key[None]][0] // 1
        state += total.sum()
        return total

    table, good = sample(), torch.randint(3, (2500,))
    bad = good.clone()
    bad[1900], bad[2000] = 11, 12
    for function in (walk, sum_up):
        for compiled in both_ways(function):
            ours, theirs = (torch.zeros(()), []), (torch.zeros(()), [])
            with pytest.raises(IndexError, match="index 11 ") as raised:
                compiled(table, bad, *ours)
            assert_names(raised.value, function, "table[key")
            assert isinstance(outcome(function, table, bad, *theirs), IndexError)
            assert_same((compiled(table, good, *ours), ours), (function(table, good, *theirs), theirs))


def test_each_round_of_a_loop_catches_its_own_failure():
    def divide(x, divisors):
        total, skipped = torch.zeros_like(x), []
        for place, divisor in enumerate(divisors):
            try:
                total += 1
                total += x // divisor
            except RuntimeError:
                skipped.append(place)
                if len(skipped) == 20:
                    break
        return total, skipped

    check(divide, torch.arange(40), torch.randint(-2, 3, (300,)))


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (lambda left: 1000 // left, ZeroDivisionError),
        (lambda left: 1000 % left, ZeroDivisionError),
        (lambda left: int(1.5 / left), ZeroDivisionError),
        (lambda left: int(math.log(left)), ValueError),
        (lambda left: 1 << (left - 1) % 9 - (left == 0) * 9, ValueError),
    ],
)
def test_failure_in_a_compiled_scalar_loop(step, error):
    def count_down(start, log):
        total = 0
        log[0] += 1
        for i in range(30_000):
            total += step(start - i)
        log[1] += total
        return total

    def recover(start):
        total = rounds = 0
        try:
            for i in range(30_000):
                rounds += 1
                total += step(start - i)
        except error:
            return total, rounds
        return total, -1

    compiled, logs = jit.script(count_down), (torch.zeros(2).long(), torch.zeros(2).long())
    for _ in range(2):
        with pytest.raises(error) as raised:
            compiled(20_000, logs[1])
        assert_names(raised.value, step)
        assert_names(raised.value, count_down, "total += step")
        with pytest.raises(error):
            count_down(20_000, logs[0])
        assert_same((compiled(40_000, logs[1]), logs[1]), (count_down(40_000, logs[0]), logs[0]))
    check(recover, 20_000)


def train(optimizer, model, words, labels):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(words), labels)
    loss.backward()
    optimizer.step()
    return loss.detach()


def train_or_skip(optimizer, model, words, labels):
    try:
        return train(optimizer, model, words, labels)
    except IndexError:
        return None


@pytest.mark.parametrize("step", [train, train_or_skip])
@pytest.mark.parametrize("make_optimizer", [partial(torch.optim.SGD, lr=0.1, momentum=0.9), torch.optim.Adam])
def test_bad_batch_leaves_training_as_eager_does(step, make_optimizer):
    model = nn.Sequential(nn.Embedding(5, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 3))
    models, compiled = (model, copy.deepcopy(model)), jit.script(step)
    optimizers = [make_optimizer(model.parameters()) for model in models]
    good = [4, 0, 1, 2], [0, 2, 1, 1]
    bad_word, bad_label = ([4, 5, 1, 2], good[1]), (good[0], [0, 3, 1, 1])
    for batch in [bad_label, good, bad_word, good, good, good, bad_label, bad_word, good]:
        args = [torch.tensor(part) for part in batch]
        expected = outcome(step, optimizers[0], models[0], *args)
        actual = outcome(compiled, optimizers[1], models[1], *args)
        if isinstance(expected, IndexError):
            assert isinstance(actual, IndexError)
            assert_names(actual, train, "F.cross_entropy")
        else:
            assert_same(actual, expected)
        theirs, ours = [
            (dict(model.state_dict()), [p.grad for p in model.parameters()], optimizer.state_dict()["state"])
            for model, optimizer in zip(models, optimizers, strict=True)
        ]
        assert_same(ours, theirs)


class Learner(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(sample())

    def forward(self, labels):
        F.cross_entropy(self.weight, labels).backward()
        return self.weight.grad.clone()


def test_bad_batch_leaves_no_gradient_in_a_loaded_module():
    eager = Learner()
    loaded = load_here(saved(jit.script(eager))[0])
    for labels in [INDICES[1], INDICES[0]] * 2:
        expected, actual = outcome(eager, torch.tensor(labels)), outcome(loaded, torch.tensor(labels).numpy())
        if labels is INDICES[1]:
            assert isinstance(actual, IndexError)
        else:
            assert_same(torch.from_numpy(actual), expected)


def test_portable_file_names_the_line():
    def look_up(table: torch.Tensor, key: torch.Tensor):
        doubled = table * 2
        return doubled[key] + 1

    archive, is_portable = saved(jit.script(look_up))
    assert is_portable
    with pytest.raises(IndexError) as raised:
        load_here(archive)(sample(), torch.tensor([7]))
    assert_names(raised.value, look_up, "doubled[key]")


def test_a_list_of_the_call_s_own_costs_no_flush():
    def f(x, key):
        parts = [x[key] * scale for scale in range(1, 7)]
        return sum(part + 1 for part in parts)

    report = jit.explain(jit.script(f), torch.randn(30, 30), torch.tensor([2, 0, 1]))
    assert sum("gather" in kernel.operations for kernel in report.kernels) == 1


@pytest.mark.parametrize("is_caught", [False, True])
def test_a_list_that_others_can_see_gets_nothing_after_the_failure(is_caught):
    def fill(parts, x, key):
        parts.append(0)
        parts.append(x[key].size(0))
        parts.append(2)

    def f(box, x, key):
        parts = []
        if not is_caught:
            box.parts = [parts]
            return fill(parts, x, key)
        try:
            fill(parts, x, key)
        except IndexError:
            box.parts = [parts]
            raise

    box = nn.Module()
    with pytest.raises(IndexError):
        jit.script(f)(box, torch.randn(3, 3), torch.tensor([7]))
    assert box.parts == [[0]]
