"""torch.compile, the modules of torch.export, and torch.func."""

import pytest
import torch
import torch.utils.checkpoint
from reloading import load_here
from torch import nn
from torch.testing import assert_close

import rushlight as jit
from rushlight._backend import compile_graph


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    yield
    torch.compiler.reset()


def test_the_backend_has_a_name():
    model = nn.Sequential(nn.Conv1d(3, 8, 3), nn.BatchNorm1d(8), nn.GELU())
    compiled = torch.compile(model, backend="rushlight")
    for shape in ((2, 3, 9), (5, 3, 20), (3, 3, 11)):
        x = torch.randn(shape)
        gradients = [torch.autograd.grad(f(x).square().mean(), model[0].weight) for f in (compiled, model)]
        assert_close(*gradients, atol=1e-5, rtol=1e-3)


def switches(x):
    with torch.no_grad():
        a = x * 2
    with torch.inference_mode():
        b = x + 1
    with torch.autocast("cpu"):
        c = (x.round() @ x.round().t()).float().sum()
    return a * x + b.clone() + c


def control_flow(x):
    x = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))
    x = torch.utils.checkpoint.checkpoint(lambda v: v.sin().cos(), x, use_reentrant=False)
    return x.view(x.size(0) * 2, -1)[: max(x.size(0), 2)] * x.size(0) ** 0.5


@pytest.mark.parametrize("function", [switches, control_flow])
def test_graphs(function):
    compiled = torch.compile(function, backend=compile_graph)
    for rows in (3, 5, 6):
        x = torch.randn(rows, 4, requires_grad=True)
        got, want = compiled(x), function(x)
        assert_close(got, want)
        assert_close(torch.autograd.grad(got.sum(), x), torch.autograd.grad(want.sum(), x))


def test_an_unknown_option_is_named():
    with pytest.raises(Exception, match="no option 'fast'"):
        torch.compile(lambda x: x + 1, backend=compile_graph, options={"fast": True})(torch.ones(1))


@pytest.mark.parametrize("make", [jit.script, lambda layer: jit.freeze(jit.script(layer))])
def test_compiled_code_under_torch_compile(make):
    layer, x = nn.Linear(4, 4).eval(), torch.randn(2, 4)
    compiled, sine = make(layer), jit.script(lambda v: v.sin())
    assert_close(torch.compile(lambda v: sine(compiled(v * 2)) + 1, backend="eager")(x), layer(x * 2).sin() + 1)


def test_an_overload():
    def f(x):
        return torch.ops.aten.sum.dim_IntList(torch.ops.aten.relu.default(x), [0]) * torch.ops.aten.sym_size.int(x, 0)

    x = torch.randn(3, 2)
    for compiled in (jit.script(f), load_here(jit.script(f).save_to_buffer())):
        assert_close(compiled(x), f(x))


def test_the_module_of_an_exported_program():
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Flatten(0)).eval()
    program = torch.export.export(model, (torch.randn(3, 4),), dynamic_shapes=({0: torch.export.Dim("batch")},))
    x = torch.randn(5, 4)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RUSHLIGHT_STRICT")  # its hook that checks the inputs leans on Python
        assert_close(jit.script(program.module())(x), model(x))


def test_a_vectorized_jacobian():
    def f(x, y):
        return (x * y).sin(), x.sum()

    given = torch.randn(3), torch.randn(3)
    jacobians = [torch.autograd.functional.jacobian(g, given, vectorize=True) for g in (jit.script(f), f)]
    assert_close(*jacobians)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_transforms_inside_compiled_code(monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_STRICT")

    def f(x):
        return torch.vmap(torch.func.grad(lambda v: v.sin().sum()))(x) + torch.func.jacrev(torch.sum)(x)

    x = torch.randn(2, 3)
    assert_close(jit.script(f)(x), f(x))
