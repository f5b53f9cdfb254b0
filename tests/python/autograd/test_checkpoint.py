"""torch.utils.checkpoint inside and around compiled code, and saved_tensors_hooks."""

import weakref

import pytest
import torch
import torch.nn.functional as F
from reloading import load_here, saved
from support import assert_same
from torch import nn
from torch.autograd.graph import save_on_cpu, saved_tensors_hooks
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

import rushlight as jit

both_kinds = pytest.mark.parametrize("reentrant", [False, True])


def compare(program):
    torch.manual_seed(0)
    expected = program(lambda function: function)
    torch.manual_seed(0)
    assert_same(program(jit.script), expected, strides=False)


def leaf(*sizes):
    return torch.randn(*sizes, requires_grad=True)


@both_kinds
@pytest.mark.parametrize("place", ["inside", "around", "whole step"])
def test_the_function_runs_again(place, reentrant):
    def program(compile):
        model, runs = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Tanh()), []
        x, scale = leaf(4, 3), leaf(3)

        def block(x, power):
            runs.append(torch.is_grad_enabled())
            return model(x) ** power

        def loss(x, scale):
            inner = compile_block if place == "around" else block
            x = checkpoint(lambda x: (x * scale).sin(), x, use_reentrant=reentrant)
            total = (x + checkpoint(inner, x, 3, use_reentrant=reentrant)).square().sum()
            if place == "whole step":
                total.backward()
            return total

        compile_block = compile(block)
        total = (loss if place == "around" else compile(loss))(x, scale)
        if place != "whole step":
            total.backward()
        return total, runs, x.grad, scale.grad, model[0].weight.grad, dict(model.state_dict())

    compare(program)


@both_kinds
@pytest.mark.parametrize("inside", [False, True])
def test_the_same_random_numbers_are_drawn_again(inside, reentrant):
    def block(x):
        return F.dropout(x, 0.5) * torch.rand_like(x)

    def checkpointed(x):
        return checkpoint(inner, x, use_reentrant=reentrant)

    inner, x = block if inside else jit.script(block), torch.ones(64, requires_grad=True)
    result = (jit.script(checkpointed) if inside else checkpointed)(x)
    torch.rand(1)
    state = torch.get_rng_state()
    result.sum().backward()
    assert_same(x.grad, result.detach())
    assert torch.equal(torch.get_rng_state(), state)


def test_nested_checkpoints_have_second_derivatives():
    def program(compile):
        def inner(x, *, power):
            return {"value": (x.exp() * x).relu_() ** power}

        def outer(x):
            return checkpoint(inner, x.sin(), power=2, use_reentrant=False)["value"].tanh()

        total = compile(lambda x: checkpoint(outer, x.t(), use_reentrant=False).sum())(x := leaf(2, 3))
        (slope,) = torch.autograd.grad(total, x, create_graph=True)
        return slope, torch.autograd.grad(slope.square().sum(), x)

    compare(program)


def test_what_follows_the_last_saved_tensor_is_not_repeated():
    def program(compile):
        ends = []

        def block(x):
            y = x.sin()
            ends.append(1)
            return y

        compile(lambda x: checkpoint(block, x, use_reentrant=False))(leaf(2)).sum().backward()
        return ends

    compare(program)


@both_kinds
def test_a_sequence_in_segments(reentrant):
    def program(compile):
        model = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2), nn.Tanh())
        compile(lambda x: checkpoint_sequential(model, 2, x, use_reentrant=reentrant))(x := leaf(2)).sum().backward()
        return x.grad, [weight.grad for weight in model.parameters()]

    compare(program)


def test_a_reentrant_checkpoint_refuses_autograd_grad():
    result = jit.script(lambda x: checkpoint(torch.sin, x, use_reentrant=True))(x := leaf(2))
    with pytest.raises(RuntimeError, match="use_reentrant=False"):
        torch.autograd.grad(result.sum(), x)


@both_kinds
def test_it_recomputes_under_the_same_autocast(reentrant):
    def program(compile):
        layer, x = nn.Linear(2, 2), leaf(2, 2)
        with torch.autocast("cpu"):
            result = compile(lambda x: checkpoint(layer, x, use_reentrant=reentrant))(x)
        result.sum().backward()
        return result, x.grad, layer.weight.grad

    compare(program)


@pytest.mark.parametrize("inside", [False, True])
def test_no_activation_is_kept(inside):
    table = [torch.randn(8)]

    def block(x):
        return (x * table[0]).sin()

    inner = block if inside else jit.script(block)

    def loss(x):
        return checkpoint(inner, x, use_reentrant=False).sum()

    total = (jit.script(loss) if inside else loss)(x := leaf(8))
    watch = weakref.ref(table[0].untyped_storage())
    table[0] = table[0].clone()
    assert watch() is None
    total.backward()
    assert_same(x.grad, (x.detach() * table[0]).cos() * table[0])


def test_a_saved_program_with_a_checkpoint_suits_torch():
    archive, suits_torch = saved(jit.script(lambda x: checkpoint(torch.sin, x, use_reentrant=False)))
    load_here(archive)(x := leaf(2)).sum().backward()
    assert suits_torch
    assert_same(x.grad, x.detach().cos())


@pytest.mark.parametrize("place", ["around", "inside", "whole step"])
def test_the_backward_pass_uses_what_the_hooks_give(place, monkeypatch, recwarn):
    def hooks():
        return saved_tensors_hooks(lambda x: [x.detach() * 2], lambda packed: packed[0])

    def program(compile):
        def loss(x):
            total = (x + 1).sin().sum()
            if place == "whole step":
                total.backward()
            return total

        def hooked(x):
            with hooks():
                total = loss(x)
            return total + x.sin().sum()

        x = leaf(3)
        if place == "inside":
            total = compile(hooked)(x)
        else:
            with hooks():
                total = compile(loss)(x)
        if place != "whole step":
            total.backward()
        return x.grad

    if place == "inside":
        monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    compare(program)


def test_offloading_changes_no_gradient():
    def program(compile):
        model = nn.Sequential(nn.Conv2d(1, 2, 2), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Tanh())
        with save_on_cpu():
            result = compile(model)(x := leaf(1, 1, 5, 5))
        (slope,) = torch.autograd.grad(result.sum(), x, create_graph=True)
        slope.square().sum().backward()
        return slope, x.grad, model[0].weight.grad

    compare(program)
