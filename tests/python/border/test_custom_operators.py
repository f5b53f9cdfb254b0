"""Operators that the program has registered with torch.library."""

import copy
import io
import pickle
import warnings

import numpy as np
import pytest
import torch
from archive_support import handwritten, load, saved
from support import assert_same, outcome
from torch import Tensor, nn

import rushlight as jit
from rushlight import _native
from rushlight._host_custom import _is_pytorchs

calls = []


@torch.library.custom_op("workshop::cube", mutates_args=())
def cube(x: Tensor, gain: float = 1.0) -> Tensor:
    calls.append("cube")
    return gain * x**3


def keep_inputs(ctx, inputs, output):
    ctx.save_for_backward(inputs[0])
    ctx.gain = inputs[1]


cube.register_autograd(lambda ctx, g: (3 * ctx.gain * g * ctx.saved_tensors[0] ** 2, None), setup_context=keep_inputs)


@torch.library.custom_op("workshop::accumulate", mutates_args=["total"])
def accumulate(x: Tensor, total: Tensor) -> None:
    total.add_(x)


@torch.library.custom_op("workshop::pieces", mutates_args=())
def pieces(x: Tensor, sizes: list[int], shift: Tensor | None = None) -> list[Tensor]:
    return [part + (0 if shift is None else shift) for part in x.split(sizes)]


@torch.library.custom_op("workshop::named", mutates_args=())
def named(x: Tensor, how: str) -> Tensor:
    calls.append(how)
    return getattr(torch, how)(x)


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(4))
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        y = torch.ops.workshop.cube(x * self.weight, 0.5)
        before = self.total * 2
        torch.ops.workshop.accumulate(y.detach(), self.total)
        parts = torch.ops.workshop.pieces(y, [1, 3], shift=before[0]) if x.sum() > 100 else [y]
        return parts[0].sin() + before + self.total


def portable(compiled):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return compiled.save_to_buffer()


ROUTES = {
    "script": jit.script,
    "trace": lambda model: jit.trace(model, torch.randn(4)),
    "theirs": lambda model: load(saved(model)),
    "ours": lambda model: load(portable(jit.script(model))),
    "ours in torch.jit": lambda model: torch.jit.load(io.BytesIO(portable(jit.script(model)))),
    "saved twice": lambda model: torch.jit.load(io.BytesIO(portable(load(saved(model))))),
    "frozen": lambda model: jit.freeze(jit.script(model.eval())),
    "pickled": lambda model: pickle.loads(pickle.dumps(jit.script(model))),
}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("route", ROUTES)
def test_values_state_and_gradients(route):
    model = Layer()
    compiled = ROUTES[route](copy.deepcopy(model))
    if route == "trace":
        compiled.total.zero_()
    for _ in range(3):
        x = torch.randn(4, requires_grad=True)
        got, want = compiled(x), model(x)
        assert_same(got, want)
        assert_same(torch.autograd.grad(got.sum(), x), torch.autograd.grad(want.sum(), x))


def test_a_warm_call_still_reaches_the_operator():
    model = Layer()
    compiled = load(saved(copy.deepcopy(model)))
    calls.clear()
    with torch.no_grad():
        for x in torch.randn(20, 4):
            assert_same(compiled(x), model(x))
    assert len(calls) == 40


def writes(x: Tensor, total: Tensor):
    fresh = x * 2
    doubled = fresh + fresh
    torch.ops.workshop.accumulate(x, fresh)
    torch.ops.workshop.accumulate(x[:2], total[::2])
    parts = torch.ops.workshop.pieces(fresh, [1, 3], shift=total[0])
    parts.append(doubled)
    return parts


def test_written_arguments():
    arguments = torch.randn(4), torch.randn(4)
    data = portable(jit.script(writes))
    for compiled in (jit.script(writes), load(data), load(saved(writes)), torch.jit.load(io.BytesIO(data))):
        assert_same(outcome(compiled, arguments), outcome(writes, arguments))
    results, [_, total] = outcome(load(data), [tensor.numpy() for tensor in arguments])
    assert_same([torch.from_numpy(array) for array in results], outcome(writes, arguments)[0])
    np.testing.assert_array_equal(total, outcome(writes, arguments)[1][1])


def test_forces_within_the_file():
    def forces(x: Tensor):
        energy = cube(x.sin(), gain=2.0).sum()
        return torch.autograd.grad([energy], [x])[0]

    x = torch.randn(4, requires_grad=True)
    for compiled in (jit.script(forces), load(portable(jit.script(forces)))):
        assert_same(compiled(x), forces(x))


def test_a_file_of_our_own_kind_keeps_the_call():
    def guarded(x):
        try:
            return cube(x)
        except ValueError:
            return x

    with pytest.warns(UserWarning, match="only Rushlight"):
        data = jit.script(guarded).save_to_buffer()
    assert_same(load(data)(torch.ones(2) * 2), torch.ones(2) * 8)
    assert jit.explain(load(data), torch.ones(2)).host_calls


@torch.library.custom_op("workshop::tick", mutates_args=())
def tick() -> int:
    calls.append("tick")
    return len(calls)


def test_a_call_with_no_tensor_is_neither_fixed_nor_dropped():
    def counts(x):
        tick()
        return x + tick() + tick()

    for compiled in (jit.script(counts), jit.trace(counts, torch.zeros(1), check_trace=False)):
        for function in (compiled, load(compiled.save_to_buffer())):
            calls.clear()
            assert [function(torch.zeros(1)).item() for _ in range(10)] == [*range(5, 65, 6)]


def test_onnx_names_the_operator(tmp_path):
    with pytest.raises(jit.Error, match="custom operator workshop::cube"):
        jit.export_onnx(jit.script(Layer().eval()), (torch.ones(4),), tmp_path / "layer.onnx")


def by_name(x):
    return torch.ops.workshop.named(x, "sin")


@pytest.mark.parametrize("save", [saved, lambda function: portable(jit.script(function))], ids=["theirs", "ours"])
def test_a_string_needs_leave_which_holds_for_one_file(save):
    data, x = save(by_name), torch.randn(3)
    trusted, other = load(data, custom_operators=["workshop::named"]), load(data, custom_operators=["workshop::cube"])
    for module in (trusted, copy.deepcopy(trusted), pickle.loads(pickle.dumps(trusted)), jit.freeze(trusted.eval())):
        assert_same(module(x), x.sin())
    calls.clear()
    for module in (other, load(data), pickle.loads(pickle.dumps(other)), jit.script(nn.Sequential(trusted, other))):
        with pytest.raises(jit.Error, match=r"custom_operators=\['workshop::named'\]"):
            module(x)
    assert calls == ["sin"]
    with pytest.raises(jit.Error, match="custom_operators"):
        pickle.loads(pickle.dumps(jit.script(nn.Sequential(other))))(x)


def test_the_programs_own_code_needs_no_leave():
    x = torch.randn(3)
    for compiled in (jit.script(by_name), pickle.loads(pickle.dumps(jit.script(by_name)))):
        assert_same(compiled(x), x.sin())


def calling(expression, **options):
    return load(handwritten(["def forward(self: __torch__.M, x: Tensor) -> Any:", f"  return {expression}"]), **options)


def test_each_overload_is_judged_by_itself_and_may_come_late():
    module, x = calling("ops.annex.f(x, 2)"), torch.ones(2)
    for factor in (3, 4):
        with pytest.raises(jit.Error, match="annex::f has not been registered"):
            module(x)
        with torch.library._scoped_library("annex", "DEF") as library:
            library.define("f.text(Tensor x, str n) -> Tensor")
            library.define("f.count(Tensor x, int n) -> Tensor")
            library.impl("f.count", lambda x, n, factor=factor: x * n * factor, "CPU")
            assert_same(module(x), x * 2 * factor)
            with pytest.raises(jit.Error, match="custom_operators"):
                calling("ops.annex.f(x, '2')")(x)


def test_no_object_of_pythons_reaches_the_file():
    with torch.library._scoped_library("annex", "DEF") as library:
        library.define("objects(Tensor x) -> Generator[]")
        library.impl("objects", lambda x: [torch.Generator()], "CPU")
        with pytest.raises(jit.Error, match="one of Python's objects"):
            calling("ops.annex.objects(x)", custom_operators=["annex::objects"])(torch.ones(1))


def test_pytorchs_own_operators_are_not_the_programs(monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    with pytest.raises(jit.Error, match="prims::neg"):
        calling("ops.prims.neg(x)")(torch.ones(1))
    for name in ("aten::from_file", "aten::save", "debugprims::load_tensor", "prim::PythonOp"):
        with pytest.raises(ValueError, match="belongs to PyTorch"):
            calling("x", custom_operators=[name])
    for name in ("inductor::accumulate_grad_", "export::access_subclass_inner_tensor", "prim::Print", "prims::neg"):
        assert _is_pytorchs(name) or not _native.is_custom_operator(name)
    assert _is_pytorchs("inductor::accumulate_grad_")
    assert not _is_pytorchs("workshop::cube")


@pytest.mark.parametrize(("names", "error"), [("a::b", TypeError), ([cube], TypeError), (["a.b"], ValueError)])
def test_malformed_names(names, error):
    with pytest.raises(error, match="lab::lookup"):
        calling("x", custom_operators=names)
