"""Whole training programs, as people write them. Each runs once as it is, and once with its step compiled."""

import copy
import warnings

import pytest
import torch
import torch.nn.functional as F
from reloading import load_here, run_alone, saved
from support import assert_same
from torch import nn, optim
from torch.utils.checkpoint import checkpoint

import rushlight as jit


def network():
    return nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.Linear(3, 1))


def state_of(*modules):
    return [(module.state_dict(), [weight.grad for weight in module.parameters()]) for module in modules]


def adversaries(compile):
    maker, critic = nn.Linear(2, 2), network()
    makes, judges = optim.Adam(maker.parameters(), 0.01), optim.SGD(critic.parameters(), 0.01, 0.9)

    @compile
    def step(real, noise):
        fake = maker(noise)
        mixed = ((real + fake) / 2).detach().requires_grad_()
        critic.requires_grad_(True).zero_grad()
        (slope,) = torch.autograd.grad(critic(mixed).sum(), mixed, create_graph=True, only_inputs=True)
        ((critic(fake.detach()) - critic(real)).mean() + (slope.norm(dim=1) - 1).square().mean()).backward()
        judges.step()
        critic.requires_grad_(False)
        makes.zero_grad()
        (-critic(fake).mean()).backward()
        makes.step()

    for _ in range(2):
        step(torch.randn(4, 2), torch.randn(4, 2))
    return state_of(maker, critic)


def averaged_weights(compile):
    model = network()
    average = copy.deepcopy(model)

    @compile
    def step(x):
        checkpoint(model, x, use_reentrant=False).sum().backward()
        own = [weight.data for weight in model.parameters()]
        for weight, mean in zip(model.parameters(), average.parameters(), strict=True):
            weight.data.sub_(weight.grad * 0.1)
            mean.data = mean.data * 0.9 + weight.data * 0.1
            weight.data = mean.data
        score = model(x)
        for weight, data in zip(model.parameters(), own, strict=True):
            weight.data = data
        return score

    return [step(torch.randn(4, 2)) for _ in range(2)], state_of(model, average)


def lists_of_weights(compile):
    model, average = network(), network()

    @compile
    @torch.no_grad()
    def step():
        own, means = list(model.parameters()), list(average.parameters())
        torch._foreach_mul_(means, 0.9)
        torch._foreach_add_(means, own, alpha=0.1)
        torch._foreach_lerp_(means, torch._foreach_div(own, [1, 2, 3, 4]), 0.25)
        torch._foreach_copy_(own, torch._foreach_sub(means, 1.0))
        return torch._foreach_sqrt(torch._foreach_mul(own, own))

    return step(), state_of(model, average)


def perturbed_inputs(compile):
    model = network()

    @compile
    def attack(x):
        change = torch.autograd.Variable(torch.zeros_like(x), requires_grad=True)
        for _ in range(2):
            model(x + change).sum().backward()
            change.data = (change + change.grad * 0.1).clamp(-0.15, 0.15)
        loss = model(x + change).sum()
        return loss, change, change.grad_fn is None, loss.grad_fn is None

    loss, change, *kinds = attack(torch.randn(4, 2))
    loss.backward()
    return change, change.is_leaf, change.grad, kinds, state_of(model)


def inner_steps(compile):
    model = nn.Linear(2, 1)

    @compile
    def step(x):
        slopes = torch.autograd.grad(model(x).square().mean(), model.parameters(), create_graph=True)
        F.linear(-x, model.weight - slopes[0], model.bias - slopes[1]).square().mean().backward()

    step(torch.randn(4, 2))
    return state_of(model)


def truncated_sequences(compile):
    model = nn.ModuleList([nn.Embedding(5, 3), nn.GRU(3, 3), nn.Linear(3, 5)])
    model[2].weight = model[0].weight
    optimizer = optim.SGD(model.parameters(), 0.1)
    schedule = optim.lr_scheduler.StepLR(optimizer, 1)

    @compile
    def epoch(words, state):
        model.train()
        for part in words:
            out, state = model[1](model[0](part[:-1]), state.detach())
            optimizer.zero_grad()
            F.cross_entropy(model[2](out), part[1:]).backward()
            optimizer.step()
            schedule.step()
        return state

    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*lr_scheduler")
        return epoch(torch.randint(5, (2, 3)), torch.zeros(1, 3)), schedule.get_last_lr(), state_of(model)


def only_the_update(compile):
    model = network()
    optimizer = optim.SGD(model.parameters(), 0.1, 0.9)
    model(torch.randn(2)).backward()
    compile(optimizer.step)()
    schedule = optim.lr_scheduler.StepLR(optimizer, 1)
    compile(optimizer.step)()
    return schedule.get_last_lr(), state_of(model)


def compare(program):
    torch.manual_seed(0)
    expected = program(lambda function: function)
    torch.manual_seed(0)
    assert_same(program(jit.script), expected, strides=False)


@pytest.mark.parametrize(
    "program",
    [
        adversaries,
        averaged_weights,
        lists_of_weights,
        perturbed_inputs,
        inner_steps,
        truncated_sequences,
        only_the_update,
    ],
)
def test_programs_that_compile_whole(program):
    compare(program)


def sparse_embeddings(compile):
    table = nn.Embedding(5, 2, sparse=True)
    compile(lambda words: table(words).square().sum().backward())(torch.tensor([1, 1, 3]))
    return table.weight.grad.is_sparse, table.weight.grad.to_dense()


def gradients_of_other_kinds(compile):
    turning, plain = torch.ones(2, dtype=torch.cfloat), torch.ones(2)

    @compile
    def give(first, second):
        turning.grad = first * 2
        plain.grad = second

    give(torch.ones(2, dtype=torch.cfloat), torch.ones(2).to_sparse())
    return torch.view_as_real(turning.grad), plain.grad.is_sparse


def hooks_on_modules(compile):
    model, seen, x = network(), [], torch.randn(4, 2, requires_grad=True)
    model[0].register_full_backward_hook(lambda module, inputs, outputs: seen.append(outputs[0] * 1))
    compiled = compile(model)
    compiled(x).sum().backward()
    return seen, state_of(model)


def optimizer_of_its_own(compile):
    @compile
    def fit(x):
        guess = torch.zeros(2, requires_grad=True)
        optimizer = optim.SGD([guess], 0.1, 0.9)
        for _ in range(3):
            optimizer.zero_grad()
            (guess - x).square().sum().backward()
            optimizer.step()
        return guess

    return fit(torch.randn(2))


@pytest.mark.parametrize(
    "program", [sparse_embeddings, gradients_of_other_kinds, hooks_on_modules, optimizer_of_its_own]
)
def test_programs_that_python_helps_with(program, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    with pytest.warns(RuntimeWarning, match="runs"):
        compare(program)


def test_a_saved_program_keeps_its_writes_to_a_list_of_tensors():
    def cleared(x):
        y = x * 2
        torch._foreach_zero_([y])
        return y

    archive, suits_torch = saved(jit.script(cleared))
    assert not suits_torch
    assert not load_here(archive)(torch.ones(2)).any()


class SelfTaught(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 3), nn.BatchNorm1d(3), nn.Linear(3, 1))
        self.optimizer = optim.SGD(self.layers.parameters(), 0.1, 0.9)

    def forward(self, x):
        self.optimizer.zero_grad()
        loss = self.layers(x).square().mean()
        loss.backward()
        self.optimizer.step()
        return loss.detach()


def test_a_saved_module_trains_with_its_optimizer_and_no_pytorch():
    model, batches = SelfTaught(), torch.randn(3, 4, 2)
    answers = run_alone(saved(jit.script(model))[0], [("forward", (x,)) for x in batches])
    assert_same([loss for loss, _ in answers], [model(x) for x in batches])
