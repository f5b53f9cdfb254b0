"""`traced` and `compile`, which trace when they are called."""

import collections
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import assert_same
from torch import nn
from tracing_support import GUARD, check_steps, rand

import rushlight as jit


def counted(function):
    runs = []
    return runs, lambda *args, **kwargs: runs.append(None) or function(*args, **kwargs)


def fold(x):
    return x[:4] if x.size(0) > 4 else x * 2


def test_the_first_call_is_the_only_run():
    runs, function = counted(lambda x, state: (x + state[0], collections.OrderedDict(n=x.size(0))))
    fast = jit.traced(function)
    for size in (2, 3, 4):
        x, a = rand(size), rand(size)
        result = fast(x, (a,))
        assert_same(result, (x + a, {"n": size}))
        assert type(result[1]) is collections.OrderedDict
    assert len(runs) == 1


def test_traced_raises_where_compile_traces_again():
    fast = jit.traced(fold)
    assert_same(fast(torch.ones(3)), fast(x=torch.ones(3)))
    with pytest.raises(RuntimeError, match=GUARD):
        fast(rand(7))
    runs, function = counted(fold)
    fast = jit.compile(function)
    for x in map(rand, (3, 7, 2, 9, 1)):
        assert_same(fast(x), fold(x))
    assert len(runs) == 2


def test_compile_takes_any_form_of_call():
    @jit.compile(optimize=False)
    def shift(x, by=1, *, twice=False):
        return x + by * (1 + twice)

    x = rand(2)
    for _ in range(2):
        results = [shift(x), shift(x, 2), shift(x, by=x), shift(x, twice=True), shift(3)]
        assert_same(results, [x + 1, x + 2, x + x, x + 2, 4])


def test_compile_leaves_the_programs_own_errors_alone():
    runs, function = counted(lambda x: x.view(2, -1))
    fast = jit.compile(function)
    fast(rand(4))
    with pytest.raises(RuntimeError, match="shape"):
        fast(rand(3))
    assert len(runs) == 1


def test_compile_stops_tracing_what_never_repeats():
    fast = jit.compile(lambda x: x * float(x), optimize=False)
    with pytest.warns(RuntimeWarning, match="too many traces"):
        assert [fast(torch.tensor(value)).item() for value in range(40)] == [value**2 for value in range(40)]


def test_unseen_tensors_are_refused_even_if_autograd_holds_them():
    weight = torch.ones(2, requires_grad=True)

    def elsewhere(x):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.neg, x).result()

    for function in (elsewhere, lambda x: elsewhere(x) * weight):
        with pytest.raises(jit.Error, match="another thread"):
            jit.traced(function)(rand(2))


def test_compile_does_not_repeat_effects():
    total = torch.zeros(2)

    def bump(x):
        total.add_(1)
        x.contiguous().add_(1)
        return x * 2 if x.sum() > 0 else x

    fast = jit.compile(bump)
    fast(torch.ones(4)[::2])
    x = torch.full((2,), -5.0)
    assert_same([fast(x), x, total], [torch.full((2,), -4.0), torch.full((2,), -4.0), torch.full((2,), 2.0)])


def test_compile_does_not_repeat_random_draws():
    def noisy(x):
        noise = torch.rand(2)
        return noise if (noise.sum() + x).sum() > 0 else -noise

    fast = jit.compile(noisy)
    fast(torch.ones(1))
    torch.manual_seed(0)
    expected = noisy(torch.full((1,), -9.0))
    torch.manual_seed(0)
    assert_same(fast(torch.full((1,), -9.0)), expected)


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.act, self.finish = nn.BatchNorm1d(2), nn.ReLU(), fold

    def forward(self, x):
        return self.finish(self.act(self.norm(x)))


def test_a_module_is_sped_up_in_place():
    model, x = Normed(), rand(3, 2)
    assert check_steps(jit.compile, model, rand(3, 2), rand(7, 2), rand(2, 2)) is model
    changes = (
        model.eval,
        lambda: setattr(model, "finish", torch.neg),
        lambda: setattr(model, "act", nn.Tanh()),
        lambda: model.norm.register_forward_hook(lambda module, args, result: result + 1),
    )
    for change in changes:
        change()
        assert_same([model(x), model(x)], [Normed.forward(model, x)] * 2)


def test_copies_of_a_module_use_their_own_weights():
    model, x = jit.traced(Normed().eval()), rand(3, 2)
    model(x)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        twin.norm.bias.data.add_(1)
        assert_same([twin(x), twin(x)], [Normed.forward(twin, x)] * 2)


def test_methods_and_nesting():
    class Scale(nn.Module):
        def __init__(self, gain):
            super().__init__()
            self.gain = gain

        @jit.traced
        def forward(self, x):
            return x * self.gain

    two, three, x = Scale(2), Scale(3), rand(2)
    assert_same([two(x), three(x), two(x), three(x)], [x * 2, x * 3] * 2)
    fast = jit.compile(fold)
    assert_same(jit.trace(lambda x: fast(x) + 1, x)(-x), fold(-x) + 1)
    assert_same(jit.script(lambda x: fast(x) + 1)(x), fold(x) + 1)


def test_parameters_stay_live():
    gain = torch.ones(3, requires_grad=True)
    fast = jit.traced(lambda x: x * gain, parameters=[gain])
    fast(torch.ones(3))
    gain.data.fill_(4)
    assert_same(fast(torch.ones(3)), gain)


def test_verify_compares_results_and_effects():
    setting = {"gain": 2.0}
    for function in (lambda x: x * setting["gain"], lambda x: x.mul_(setting["gain"]).size(0)):
        checked, setting["gain"] = jit.traced(function, verify=True), 2.0
        assert_same(checked(torch.ones(2)), checked(torch.ones(2)))
        setting["gain"] = 3.0
        with pytest.raises(RuntimeError, match="mismatch"):
            checked(torch.ones(2))


@pytest.mark.parametrize("wrap", [jit.traced, jit.compile])
def test_verify_leaves_what_one_eager_call_would(wrap):
    def observe(wrap):
        torch.manual_seed(1)
        model = wrap(nn.Sequential(nn.BatchNorm1d(4), nn.Dropout(0.5, inplace=True), nn.Dropout(0.2)))
        return [model(rand(8, 4)) for _ in range(3)], dict(model.state_dict()), torch.rand(1)

    assert_same(observe(lambda model: wrap(model, verify=True)), observe(lambda model: model))


@pytest.mark.parametrize("enabled", [False, True])
def test_time_and_enabled(enabled, capsys):
    runs, function = counted(torch.neg)
    fast = jit.traced(function, enabled=enabled, time=True, trace_name="probe")
    for _ in range(3):
        fast(rand(1))
    lines = capsys.readouterr().out.splitlines()
    assert [line.startswith("probe") and line.endswith("ms") for line in lines] == [True] * 3
    assert len(runs) == (1 if enabled else 3)
