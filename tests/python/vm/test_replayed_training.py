"""A whole training step is replayed, and sees every change that Python makes between steps."""

import copy
import gc
import threading
import weakref

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import rushlight as jit
from rushlight import _native


@pytest.fixture(autouse=True)
def _keep_records():
    gc.disable()  # a full collection drops them
    torch.manual_seed(0)
    yield
    gc.enable()


def step(optimizer, model, x, y):
    optimizer.zero_grad()
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    optimizer.step()
    return loss


def clipped_step(optimizer, model, x, y):
    model.train()
    logits = model(x)
    loss = F.cross_entropy(logits, y)
    loss.backward()
    norm = nn.utils.clip_grad_norm_(model.parameters(), 0.1)
    optimizer.step()
    model.zero_grad()
    return {"loss": loss, "logits": logits, "norm": norm}


def accumulating_step(optimizer, model, x, y):
    loss = F.cross_entropy(model(x), y)
    loss.backward()
    return loss * 2


def policy_step(optimizer, model, x, y):
    out = model(x)
    policy = torch.distributions.Normal(out[:, :1], out[:, 1:2].sigmoid() + 1)
    loss = -policy.log_prob(x[:, :1]).mean() - policy.entropy().mean() * 0.01
    optimizer.zero_grad(set_to_none=False)
    loss.backward()
    optimizer.step()
    return loss.detach()


def reporting_step(optimizer, model, x, y):
    logits = model(x)
    loss = F.cross_entropy(logits, y)
    right = (logits.argmax(1) == y).sum().item()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return {"loss": loss.item(), "right": right}


class Stateful(nn.Module):
    gain = 1.0

    def __init__(self):
        super().__init__()
        self.mix = nn.Linear(4, 3)
        self.last = torch.zeros(8, 3)
        self.register_buffer("mean", torch.zeros(3))

    @property
    def scale(self):
        return self.gain * 2

    def forward(self, x):
        out = self.mix(x) * self.scale + self.last + getattr(self, "shift", 0.0)
        self.last = out.detach() * 0.1
        self.mean = 0.9 * self.mean + 0.1 * out.detach().mean(0)
        return out - self.mean


def plain():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 3))


def normalized():
    return nn.Sequential(nn.Linear(4, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 3))


def adam(parameters):
    return torch.optim.AdamW(parameters, lr=0.01)


def momentum(parameters):
    return torch.optim.SGD(parameters, lr=0.05, momentum=0.9)


def batch():
    return torch.randn(8, 4), torch.randint(3, (8,))


class Twins:
    """One model that eager trains, and a copy that the compiled step trains."""

    def __init__(self, function=step, make_model=plain, make_optimizer=adam):
        self.function, self.compiled = function, jit.script(function)
        model = make_model()
        self.sides = [(make_optimizer(each.parameters()), each) for each in (model, copy.deepcopy(model))]

    def advance(self, count):
        """Gives whether the last step was replayed."""
        for _ in range(count):
            data, before = batch(), _native.replayed_calls()
            self.results = self.function(*self.sides[0], *data), self.compiled(*self.sides[1], *data)
            self.compare(*self.results)
        return _native.replayed_calls() > before

    def compare(self, expected=None, actual=None):
        def state(optimizer, model):
            return model.state_dict(), [p.grad for p in model.parameters()], optimizer.state_dict()["state"]

        torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4)
        torch.testing.assert_close(state(*self.sides[1]), state(*self.sides[0]), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("function", [step, clipped_step, accumulating_step, policy_step, reporting_step])
@pytest.mark.parametrize(("model", "optimizer"), [(plain, adam), (Stateful, momentum)])
def test_a_step_is_replayed(function, model, optimizer):
    twins = Twins(function, model, optimizer)
    assert twins.advance(14), jit.explain(twins.compiled, *twins.sides[1], *batch()).replay_obstacle


def hook_gradient(optimizer, model):
    model.mix.weight.register_hook(lambda gradient: gradient * 0)


def hook_module(optimizer, model):
    model.mix.register_forward_hook(lambda module, inputs, out: out * 3)


def replace_class(optimizer, model):
    model.__class__ = type("Louder", (Stateful,), {"gain": 3.0})


def replace_parameter(optimizer, model):
    model.mix.bias = nn.Parameter(torch.ones(3))
    optimizer.add_param_group({"params": [model.mix.bias]})


def replace_data(optimizer, model):
    model.mix.weight.data = torch.full((3, 4), 0.5)


@pytest.mark.parametrize(
    "change",
    [
        lambda optimizer, model: optimizer.param_groups[0].update(lr=0.5),
        lambda optimizer, model: optimizer.param_groups[0].update(weight_decay=0.5),
        lambda optimizer, model: optimizer.state.pop(optimizer.param_groups[0]["params"].pop()),
        lambda optimizer, model: optimizer.state.clear(),
        lambda optimizer, model: optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict())),
        lambda optimizer, model: model.mix.weight.requires_grad_(False),
        lambda optimizer, model: setattr(model, "shift", torch.arange(3.0)),
        lambda optimizer, model: setattr(model, "gain", 0.25),
        lambda optimizer, model: setattr(model, "last", torch.ones(1, 3)),
        lambda optimizer, model: setattr(Stateful, "gain", 0.5),
        lambda optimizer, model: setattr(Stateful, "scale", property(lambda self: 5.0)),
        hook_gradient,
        hook_module,
        replace_class,
        replace_parameter,
        replace_data,
    ],
)
def test_a_change_between_steps_is_seen(change, monkeypatch):
    monkeypatch.setattr(Stateful, "gain", Stateful.gain)
    monkeypatch.setattr(Stateful, "scale", Stateful.scale)
    twins = Twins(step, Stateful, momentum)
    assert twins.advance(10)
    for side in twins.sides:
        change(*side)
    twins.advance(8)


def test_another_model_is_not_taken_for_the_first():
    first, second = Twins(), Twins()
    second.compiled = first.compiled
    for _ in range(12):
        first.advance(1)
        second.advance(1)
    assert first.advance(8)


@pytest.fixture
def _other_thread():
    """Stores are then applied in order, in the midst of a call."""
    is_done = threading.Event()
    thread = threading.Thread(target=is_done.wait)
    thread.start()
    yield
    is_done.set()
    thread.join()


@pytest.mark.usefixtures("_other_thread")
def test_a_scheduler_sees_each_step():
    twins = Twins(step, Stateful)
    schedulers = [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5) for optimizer, _ in twins.sides]
    for _ in range(2):
        assert twins.advance(14)
        twins.sides[1][0]._opt_called = False
        twins.advance(1)
        assert twins.sides[1][0]._opt_called
        for scheduler in schedulers:
            scheduler.step()


def test_the_loss_keeps_its_spent_history():
    twins = Twins()
    assert twins.advance(10)
    loss = twins.results[1]
    assert loss.grad_fn is not None
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


def test_a_history_that_is_still_of_use_is_never_replayed():
    def retaining_step(optimizer, model, x, y):
        loss = F.cross_entropy(model(x), y)
        optimizer.zero_grad()
        loss.backward(retain_graph=True)
        return loss

    twins = Twins(retaining_step)
    assert not twins.advance(10)
    for loss in twins.results:
        loss.backward()
    twins.compare()


def test_a_replay_counts_its_writes():
    twins = Twins()
    assert twins.advance(10)
    square = next(twins.sides[1][1].parameters()).square().sum()
    assert twins.advance(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        square.backward()


@pytest.mark.parametrize("model", [plain, normalized])
def test_a_bad_label_leaves_what_eager_leaves(model):
    twins = Twins(step, model, momentum)
    assert twins.advance(10)
    x, y = batch()
    y[3] = 7
    for function, side in zip((twins.function, twins.compiled), twins.sides, strict=True):
        with pytest.raises(IndexError, match="7"):
            function(*side, x, y)
    twins.compare()
    assert twins.advance(1)


def test_a_record_does_not_keep_the_model_alive():
    twins = Twins(step, Stateful)
    assert twins.advance(10)
    compiled, (optimizer, model) = twins.compiled, twins.sides[1]
    references = [weakref.ref(each) for each in (optimizer, model, model.mix, model.mix.weight, model.last)]
    del twins, optimizer, model
    assert [reference() for reference in references] == [None] * 5
    assert compiled is not None


def test_forces_are_replayed():
    def forces(positions):
        positions = positions.detach().requires_grad_(True)
        energy = (positions[1:] - positions[:-1]).square().sum(-1).sqrt().sum()
        return energy, -torch.autograd.grad(energy, positions)[0]

    compiled = jit.script(forces)
    for _ in range(8):
        positions, before = torch.randn(6, 3), _native.replayed_calls()
        energy, force = compiled(positions)
        torch.testing.assert_close((energy, force), forces(positions))
        assert energy.requires_grad
        assert not force.requires_grad
    assert _native.replayed_calls() > before


def test_calls_of_many_sizes_are_all_replayed():
    compiled, sizes = jit.script(lambda x: x.softmax(0) * 2), range(20, 80)
    for _ in range(12):
        before = _native.replayed_calls()
        for size in sizes:
            x = torch.randn(size)
            torch.testing.assert_close(compiled(x), x.softmax(0) * 2)
    assert _native.replayed_calls() - before == len(sizes)
