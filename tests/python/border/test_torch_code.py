"""Compiled code calls what was written for PyTorch's own compiler and for its autograd."""

import functools
import io

import pytest
import torch
from support import assert_same, check
from torch import nn

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return self.layers(x) * self.calls


def reloaded_by_torch(module):
    buffer = io.BytesIO()
    torch.jit.save(module, buffer)
    return torch.jit.load(io.BytesIO(buffer.getvalue()))


def test_functions_of_torch_jit():
    def clip(x, low: float):
        return x.clamp(min=low)

    scripted = torch.jit.script(clip)
    traced = torch.jit.trace(lambda x: x * 2 if torch.jit.is_tracing() else x, torch.ones(2), check_trace=False)
    unit = torch.jit.CompilationUnit("def square(x):\n    return x * x\n")
    square = unit.square
    check(lambda x: square(traced(scripted(x, low=0.1))), torch.randn(4))


@pytest.mark.parametrize("convert", [torch.jit.script, lambda module: reloaded_by_torch(torch.jit.script(module))])
def test_a_module_of_torch_jit_shares_its_state(convert):
    eager = Counter()
    theirs = convert(Counter())
    theirs.load_state_dict(eager.state_dict())
    compiled = jit.script(lambda x: theirs(x) + len(theirs.layers))
    x = torch.randn(4, 3)
    for _ in range(2):
        assert_same(compiled(x), eager(x) + 2)
    assert theirs.calls == 2
    assert_same(dict(theirs.state_dict()), dict(eager.state_dict()))
    for module in (theirs, eager):
        module.eval()
        module.calls = 7
        next(module.parameters()).data.mul_(2)
    assert_same(compiled(x), eager(x) + 2)


def test_modules_of_torch_jit_as_submodules():
    model = nn.Sequential(torch.jit.trace(nn.Linear(3, 2), torch.ones(1, 3)), torch.jit.script(nn.PReLU()))
    x = torch.randn(4, 3)
    assert_same(jit.script(model)(x), model(x))
    assert_same(jit.freeze(jit.script(model).eval())(x), model(x))
    method = model[1].forward
    assert_same(jit.script(lambda x: method(x))(x), method(x))


def test_a_function_that_names_its_compiled_form():
    def double(self, x):
        raise AssertionError("the compiled form runs instead")

    double._rushlight_compiled = jit.script(lambda self, x: x * 2)

    @functools.wraps(double)
    def wrapper(x):
        return double(None, x) + 1

    class Holder:
        method = double

    assert jit.script(lambda holder: (holder.method(3), wrapper(3)))(Holder()) == (6, 7)


class Rounded(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, step):
        ctx.save_for_backward(x)
        ctx.step = step
        signs = x.sign()
        ctx.mark_non_differentiable(signs)
        return (x / step).round() * step, signs, ctx.needs_input_grad

    @staticmethod
    def backward(ctx, gradient, *_):
        return gradient, None


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(x, scale=2.0):
        return x

    @staticmethod
    def setup_context(ctx, inputs, output):
        _, ctx.scale = inputs

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * ctx.scale, None


def test_autograd_functions():
    def both(x):
        return (*Rounded.apply(x, 0.5)[:2], Reversed.apply(x))

    check(both, torch.randn(4))
    x = torch.randn(4, requires_grad=True)
    results = jit.script(both)(x)
    assert [result.requires_grad for result in results] == [True, False, True]
    assert jit.script(lambda x: Rounded.apply(x, 0.5)[2])(x) == (True, False)
    assert torch.autograd.grad(results[0].sum(), x)[0].tolist() == [1] * 4
    assert torch.autograd.grad(results[2].sum(), x)[0].tolist() == [-2] * 4


def test_tracing_state_is_none():
    check(lambda x: x + 1 if torch._C._get_tracing_state() is None else x, torch.ones(2))
