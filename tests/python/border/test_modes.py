"""Compiled code obeys PyTorch's modes, whether they are set around a call or in it."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from reloading import load_here, load_in_torch, saved
from support import assert_same
from torch import nn
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils.flop_counter import FlopCounterMode

import rushlight as jit

AROUND = [contextlib.nullcontext, torch.no_grad, torch.inference_mode]


@pytest.fixture
def with_host(monkeypatch, recwarn):
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")


@jit.ignore
def modes_in_python():
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled()


def leaves_inference(x):
    with torch.inference_mode(False):
        return x * 2, x[1:], torch.ones(2), torch.is_grad_enabled(), torch.is_inference_mode_enabled()


def enters_inference(x):
    with torch.inference_mode():
        y = x * 2
        with torch.enable_grad():
            z, is_enabled = x * 3, torch.is_grad_enabled()
    return y, z, x * 4, is_enabled


def enables(x):
    with torch.enable_grad():
        return x * 2, torch.is_grad_enabled()


def asks_python(x):
    with torch.inference_mode():
        inside = modes_in_python(), (x * 2).is_inference(), x.is_inference()
    with torch.inference_mode(False):
        return inside, modes_in_python()


@torch.inference_mode()
def infers(x):
    return (x * 2,)


@torch.set_grad_enabled(False)
def switched_off(x):
    return (x * 2,)


def described(results):
    return [(x.tolist(), x.requires_grad, x.is_inference()) if torch.is_tensor(x) else x for x in results]


@pytest.mark.parametrize("function", [leaves_inference, enters_inference, enables, asks_python, infers, switched_off])
def test_grad_modes(function):
    compiled = jit.script(function)
    for x in (torch.ones(2), torch.ones(2, requires_grad=True)):
        for around in reversed(AROUND):
            for _ in range(4):  # some are replayed
                with around():
                    assert described(compiled(x)) == described(function(x))


@pytest.mark.parametrize("through_python", [False, True])
def test_set_grad_enabled_outlasts_the_call(through_python):
    def switch_off(x):
        torch.set_grad_enabled(False)
        return x * 2

    inner = jit.ignore(switch_off) if through_python else switch_off
    compiled = jit.script(lambda x: (inner(x), torch.is_grad_enabled()))
    for _ in range(5):
        with torch.enable_grad():
            assert not compiled(torch.ones(2))[1]
            assert not torch.is_grad_enabled()


def test_a_saved_inference_tensor_keeps_its_value():
    with torch.inference_mode():
        x = torch.ones(2)
    weight = torch.ones(2, requires_grad=True)
    result = jit.script(lambda x, weight: x * weight)(x, weight)
    with torch.inference_mode():
        x.mul_(100)
    result.sum().backward()
    assert weight.grad.tolist() == [1, 1]


def test_a_default_dtype_that_is_set_during_a_call_counts(with_host):
    def thirds():
        before = torch.ones(2) / 3
        torch.set_default_dtype(torch.float64)
        return before, torch.ones(2) / 3

    try:
        assert [x.dtype for x in jit.script(thirds)()] == [torch.float32, torch.float64]
    finally:
        torch.set_default_dtype(torch.float32)


def test_anomaly_detection_names_the_operator(with_host):
    def loss(x):
        return (x.sqrt() * 0).sum()

    def step(x):
        with torch.autograd.detect_anomaly():
            loss(x).backward()

    x = torch.zeros(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="SqrtBackward"), torch.autograd.detect_anomaly():
        jit.script(loss)(x).backward()
    with pytest.raises(RuntimeError, match="SqrtBackward"):
        jit.script(step)(x)
    assert not torch.is_anomaly_enabled()


class Swapping(TorchFunctionMode):
    def __init__(self):
        self.seen = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.seen.append(function.__name__)
        return torch.tanh(args[0]) if function is F.relu else function(*args, **(kwargs or {}))


def test_a_function_mode_sees_each_operator_and_nothing_else(with_host):
    def function(x):
        return F.relu(x + 1).sin()

    x, compiled = torch.randn(3), jit.script(function)
    for _ in range(4):
        compiled(x)
    with Swapping() as eager:
        expected = function(x)
    with Swapping() as ours:
        actual = compiled(x)
    assert_same((actual, ours.seen), (expected, eager.seen))


def test_a_dispatch_mode_sees_both_passes(with_host):
    def flops(model):
        with FlopCounterMode(display=False) as counter:
            model(torch.ones(3, 4)).sum().backward()
        return counter.get_total_flops()

    model = nn.Sequential(nn.Linear(4, 5), nn.Linear(5, 2))
    assert flops(jit.script(model)) == flops(model) > 0


def switches_autocast_off(x):
    with torch.autocast("cpu", enabled=False):
        return x @ x


def asks_about_autocast(x):
    return x if torch.is_autocast_enabled("cpu") else x @ x


@pytest.mark.parametrize("function", [switches_autocast_off, asks_about_autocast])
def test_a_saved_program_does_not_take_autocast_to_be_off(function, with_host):
    (archive, suits_torch), x = saved(jit.script(function)), torch.randn(2, 2)
    assert_same(load_here(archive)(x), function(x))
    if suits_torch:
        assert_same(load_in_torch(archive)(x), function(x))
    with torch.autocast("cpu"):
        assert_same(load_here(archive)(x), function(x))
        with pytest.raises(torch.jit.Error, match="autocast"):
            load_in_torch(archive)(x)


class RoundThrough(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(x):
        return x.round()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(inputs[0])
        ctx.save_for_forward(inputs[0])

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3 + ctx.saved_tensors[0]

    @staticmethod
    def jvp(ctx, tangent):
        return tangent * 5


class Residual(nn.Module):
    def forward(self, x):
        return x + RoundThrough.apply(x)


class Overriding(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        return super().__torch_function__(function, types, args, kwargs or {})


def of_a_subclass(model, x):
    return torch.autograd.grad(model(x.requires_grad_().as_subclass(Overriding)).sum(), x)[0].tolist()


def under_autocast(model, x):
    with torch.autocast("cpu"):
        return torch.autograd.grad(model(x.requires_grad_()).sum(), x)[0].tolist()


def on_another_device(model, x):
    x = x.to("meta").requires_grad_()
    return torch.autograd.grad(model(x).sum(), x)[0].device


def in_forward_mode(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, torch.ones(2)))).tangent.tolist()


def transformed(model, x):
    return torch.func.vmap(torch.func.grad(model))(x).tolist()


@pytest.mark.parametrize("use", [of_a_subclass, under_autocast, on_another_device, in_forward_mode, transformed])
def test_a_custom_function_keeps_its_derivatives(use, with_host):
    model = Residual().eval()
    expected = use(model, torch.ones(2))
    assert use(jit.script(model), torch.ones(2)) == expected
    for converted in (jit.freeze(jit.script(model)), load_here(saved(jit.script(model))[0])):
        try:
            assert use(converted, torch.ones(2)) == expected
        except RuntimeError as error:
            assert use in (in_forward_mode, transformed)
            assert "only its backward" in str(error)


def test_a_custom_function_may_give_a_tensor_that_we_cannot_read(with_host):
    class Sparsified(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.to_sparse()

        @staticmethod
        def backward(ctx, gradient):
            return gradient.to_dense() * 7

    x = torch.ones(2, requires_grad=True)
    jit.script(lambda x: Sparsified.apply(x * 2).to_dense())(x).sum().backward()
    assert x.grad.tolist() == [14, 14]


def test_adam_as_pytorch_2_6_lays_it_out():
    weight = nn.Parameter(torch.ones(2))
    weight.grad = torch.ones(2)
    optimizer = torch.optim.Adam([weight], 0.1)
    optimizer.param_groups[0].pop("decoupled_weight_decay", None)
    jit.script(lambda optimizer: optimizer.step())(optimizer)
    assert_same(weight.detach(), torch.full((2,), 0.9))
