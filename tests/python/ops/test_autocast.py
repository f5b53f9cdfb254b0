"""Autocast on the CPU: around compiled code and inside it, traced and saved."""

import pytest
import torch
import torch.nn.functional as F
from reloading import load_here, load_in_torch, saved
from support import assert_same, check
from torch import nn
from torch.utils.checkpoint import checkpoint

import rushlight as jit

X = torch.linspace(-1, 1, 16).view(4, 4)
BLOCK = torch.autocast("cpu", torch.float16)


def every_rule(x):
    low = x @ x
    image = low[None, None]
    return (
        (low, F.linear(x, x, x[0]), F.conv2d(x[None, None], image), x.double() @ x.double(), x.long() @ x.long()),
        (F.mse_loss(low, x), low.prod(), F.cross_entropy(low, x.argmax(1)), low.sum(), low.softmax(0), low + x),
        (torch.cat([low, x]), torch.stack([low, low]), F.pad(image, (1, 1, 1, 1), "reflect"), F.pad(low, (1, 1))),
        (
            torch.einsum("ij,jk", x, x),
            torch.tensordot(x, x, 1),
            torch.inner(x[0], x[0]),
            x.clone().addmm_(x, x),
            torch.mm(x, x, out=x + 0),
        ),
    )


def nested(x):
    with torch.autocast("cpu"):
        low = x @ x
        with torch.autocast("cpu", enabled=False):
            full = x @ x
        if x.sum() > 100:
            with torch.autocast("cpu", torch.float16):
                raise ValueError("too large")
        asked = x * torch.is_autocast_enabled("cpu")
        mixed = F.linear(low, x, None), F.l1_loss(low, x), asked.to(torch.get_autocast_dtype("cpu"))
    return low, full, *mixed, x @ x


def in_a_given_block(x):
    with BLOCK:
        return x @ x


@torch.autocast("cpu")
def decorated(x):
    return x @ x


def leaves_by_an_error(x):
    try:
        with torch.autocast("cpu"):
            raise KeyError
    except KeyError:
        return x @ x


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_around_a_call(dtype):
    compiled = jit.script(every_rule)
    for is_enabled in (True, False) * 4:
        with torch.autocast("cpu", dtype, is_enabled):
            if is_enabled:
                assert_same(compiled(X), every_rule(X))
            else:
                assert compiled(X)[0][0].dtype == torch.float32


@pytest.mark.parametrize("function", [nested, in_a_given_block, decorated, leaves_by_an_error])
def test_inside_a_call(function):
    check(function, X)
    with torch.autocast("cpu", torch.float16):
        assert_same(jit.script(function)(X), function(X))
        assert_same(load_here(saved(jit.script(function))[0])(X), function(X))
    assert not torch.is_autocast_enabled("cpu")


def test_torch_jit_runs_the_casts_that_are_saved():
    archive, is_portable = saved(jit.script(nested))
    assert is_portable
    assert_same(load_in_torch(archive)(X), nested(X))


def test_a_switch_that_is_known_only_at_run_time():
    def optional(x, is_on: bool):
        with torch.autocast("cpu", enabled=is_on):
            return x @ x

    check(optional, X, True)
    check(optional, X, False)


def test_python_sees_the_mode():
    @jit.ignore
    def in_python(x):
        return x @ x

    def program(x):
        with torch.autocast("cpu"):
            low = in_python(x)
        return low, in_python(x)

    assert_same(jit.script(program)(X), program(X))
    assert not torch.is_autocast_enabled("cpu")


def test_a_block_in_a_trace():
    traced = jit.trace(nested, X)
    assert_same(traced(X + 1), nested(X + 1))
    assert_same(load_in_torch(saved(traced)[0])(X), nested(X))
    with torch.autocast("cpu"), pytest.raises(jit.Error, match="autocast"):
        traced(X)


def test_a_trace_that_is_made_under_it_keeps_its_casts():
    with torch.autocast("cpu", torch.float16):
        traced, expected = jit.trace(nested, X), nested(X)
        assert_same(traced(X), expected)
    assert_same(traced(X), expected)
    assert_same(load_here(saved(traced)[0])(X), expected)


def test_tracing_on_call_follows_each_caller():
    compiled = jit.compile(nested)
    for dtype, is_enabled in [(torch.float16, True), (torch.bfloat16, True), (torch.bfloat16, False)] * 2:
        with torch.autocast("cpu", dtype, is_enabled):
            assert_same(compiled(X), nested(X))


@pytest.mark.parametrize("recomputes", [False, True])
def test_gradients(recomputes):
    layer = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))

    def loss(x):
        with torch.autocast("cpu"):
            return F.mse_loss(checkpoint(layer, x, use_reentrant=False) if recomputes else layer(x), x)

    actual, expected = (torch.autograd.grad(f(X), list(layer.parameters())) for f in (jit.script(loss), loss))
    torch.testing.assert_close(actual, expected, rtol=0.03, atol=0.003)


def test_a_recurrent_layer_is_left_to_pytorch(monkeypatch):
    layer = nn.GRU(4, 4).requires_grad_(False)
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    with torch.autocast("cpu"), pytest.warns(RuntimeWarning, match="under autocast"):
        assert_same(jit.script(layer)(X), layer(X))
