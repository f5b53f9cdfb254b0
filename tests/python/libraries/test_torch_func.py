"""torch.func around compiled code and inside it."""

import copy
import io
import warnings

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, load_here, saved
from torch import func, nn

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:.*torch.jit.*")

X, BATCH = torch.randn(2, 2, 5), torch.randn(3, 2, 2, 5)


@pytest.fixture(autouse=True)
def allow_fallback(monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_STRICT")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.last = nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Linear(12, 3)
        self.register_buffer("gain", torch.rand(3))

    def forward(self, x):
        assert x.is_floating_point() and x.stride()[-1] == 1
        y = self.last(F.relu(self.norm(self.conv(x)), inplace=True).view(x.size(0), -1))
        y *= self.gain
        return F.gelu(y) + self.gain.exp()


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.LSTM(5, 4)

    def forward(self, x):
        return self.cell(x)[0]


def through_torch_jit(module):
    stream = io.BytesIO()
    torch.jit.save(torch.jit.script(module), stream)
    return load_here(stream.getvalue())


WITH_WEIGHTS = {
    "scripted": jit.script,
    "traced": lambda module: jit.trace(module, X),
    "loaded": lambda module: load_here(saved(jit.script(module))[0]),
    "torch.jit's": through_torch_jit,
}
FORMS = WITH_WEIGHTS | {"frozen": lambda module: jit.freeze(jit.script(module))}


def warm_pair(form, cls=Net):
    eager = cls().eval()
    compiled = FORMS[form](copy.deepcopy(eager))
    with torch.no_grad():
        for _ in range(5):
            compiled(X)
    return compiled, eager


def scaled_weights(module, factor):
    return {name: weight.detach() * factor for name, weight in module.named_parameters()}


def transformed(f):
    batch, x = BATCH.clone().requires_grad_(), X.clone().requires_grad_()
    result = f(x)

    def pull_back(gradient):
        return torch.autograd.grad(result, x, gradient, retain_graph=True)

    return [
        torch.autograd.grad(func.vmap(f)(batch).square().sum(), batch),
        func.grad(lambda gain: (f(X) * gain).sum())(torch.tensor(2.0)),
        func.jacrev(f)(X),
        func.jvp(f, (X,), (BATCH[0],)),
        func.hessian(lambda v: f(v).sum())(X),
        func.vmap(func.vmap(pull_back))(torch.arange(24.0).view(2, 2, 2, 3)),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_transforms_around_a_module(form):
    assert_same(*map(transformed, warm_pair(form)), strides=False)


@pytest.mark.parametrize("form", WITH_WEIGHTS)
def test_per_sample_gradients_and_ensembles(form):
    compiled, eager = warm_pair(form)
    weights = scaled_weights(eager, 0.5)
    stacked = {name: torch.stack([weight, -weight]) for name, weight in weights.items()}

    def results(module):
        def loss(weights, x):
            return func.functional_call(module, weights, x).square().sum()

        return func.vmap(func.grad(loss), (None, 0))(weights, BATCH), func.vmap(loss, (0, None))(stacked, X), module(X)

    assert_same(results(compiled), results(eager), strides=False)


@pytest.mark.parametrize("cls", [Net, Recurrent])
@pytest.mark.parametrize("form", WITH_WEIGHTS)
@torch.no_grad()
def test_a_warm_module_uses_the_weights_of_functional_call(form, cls):
    compiled, eager = warm_pair(form, cls)
    for factor in (2, 2, 2, 2, 3):
        weights = scaled_weights(eager, factor)
        assert_same(*(func.functional_call(module, weights, X) for module in (compiled, eager)), strides=False)
    assert_same(compiled(X), eager(X), strides=False)


def test_a_frozen_module_refuses_other_weights():
    layer = nn.Linear(5, 2).eval()
    with pytest.raises(AttributeError, match="preserved_attrs"):
        func.functional_call(jit.freeze(jit.script(layer)), scaled_weights(layer, 2), X)


@pytest.mark.parametrize("fix", [jit.freeze, lambda module: load_here(saved(module)[0])])
@torch.no_grad()
def test_a_recurrent_layer_is_copied_with_its_own_weights(fix):
    compiled, eager = warm_pair("scripted", Recurrent)
    assert "replayed" in str(jit.explain(compiled, X)) and saved(compiled)[1]
    func.functional_call(compiled, scaled_weights(eager, 2), X)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_same(fix(compiled)(X), eager(X), strides=False)


def test_a_recurrent_layer_follows_a_parametrization_and_its_own_list():
    def results(prepare):
        torch.manual_seed(0)
        model, other = Recurrent(), Recurrent()
        nn.utils.parametrizations.weight_norm(model.cell, "weight_hh_l0")
        other.cell._flat_weights = [weight * 2 for weight in other.cell._flat_weights]
        optimizer, module, found = torch.optim.SGD(model.parameters(), lr=1), prepare(model), []
        for _ in range(3):
            found.append(module(X))
            found[-1].sum().backward()
            optimizer.step()
        return found, prepare(other)(X)

    assert_same(results(jit.script), results(lambda module: module), strides=False)


def closes_over_results(model, x):
    whole = x * 3
    row, other = whole[0], whole.sin()
    return func.grad(lambda v: (model(v * row).sum() * other * x[1]).sum())(x + 1) * whole + other


def per_sample_gradients(model, x):
    def loss(weights, sample):
        return func.functional_call(model, weights, sample[None]).square().sum()

    return func.vmap(func.grad(loss), in_dims=(None, 0))(dict(model.named_parameters()), x)["last.weight"]


def jacobians(model, x):
    result, pull_back = func.vjp(model, x * 2)
    return pull_back(result + func.jvp(model, (x,), (x.exp(),))[1])[0] + func.jacrev(model)(x).sum((0, 1))


def with_other_weights(model, x):
    weights = {name: weight * x.mean() for name, weight in model.named_parameters()}
    return func.functional_call(model, weights, x) + model(x)


def with_gradients(function, model):
    x = X.clone().requires_grad_()
    result = function(model, x)
    return result, torch.autograd.grad(result.square().sum(), (x, model.last.weight))


@pytest.mark.parametrize("function", [closes_over_results, per_sample_gradients, jacobians, with_other_weights])
def test_transforms_inside_a_function(function):
    model, compiled = Net().eval(), jit.script(function)
    expected = with_gradients(function, model)
    for given in (model, model, jit.script(model)):
        assert_same(with_gradients(compiled, given), expected, strides=False)


def test_functional_call_in_a_trace():
    model = Net().eval()
    traced = jit.trace(lambda x: with_other_weights(model, x), BATCH[0])
    assert_same(with_gradients(lambda _, x: traced(x), model), with_gradients(with_other_weights, model), strides=False)
    scripted = jit.script(model)
    with pytest.raises(jit.Error, match="under functional_call it calls compiled code"):
        jit.trace(lambda x: with_other_weights(scripted, x), X)


@pytest.mark.parametrize("function", [closes_over_results, per_sample_gradients, jacobians])
def test_a_trace_refuses_a_transform_and_leaves_the_weights(function):
    model = Net().eval()
    before = dict(model.named_parameters())
    with pytest.raises(jit.Error, match=r"(?s)a transform of torch\.func.*Use script"):
        jit.trace(lambda x: function(model, x), X)
    assert all(weight is before[name] for name, weight in model.named_parameters())
