"""A compiled call's history in PyTorch's graph. Each program runs once as it is, and once with a part compiled."""

import gc
import io
import weakref

import pytest
import torch
from reloading import load_here, saved
from support import assert_same
from torch import nn

import rushlight as jit


def compare(program):
    torch.manual_seed(0)
    expected = program(lambda function: function)
    torch.manual_seed(0)
    assert_same(program(jit.script), expected, strides=False)


def leaf(*sizes):
    return torch.randn(*sizes, requires_grad=True)


@jit.ignore
def in_python(x):
    return x * 1.5


@jit.ignore
def tripled_in_python(x):
    x.mul_(3)


def hook_across_python(compile):
    x, seen = leaf(3), []

    @compile
    def loss(x, inside: bool):
        h = x * 2
        part = h[1:]
        h.register_hook(lambda gradient: gradient.clamp(-1, 1))
        part.register_hook(lambda gradient: seen.append(gradient * 1))
        total = (in_python(h.sin()) + h).sum() + in_python(part * 2).sum() + part.square().sum()
        if inside:
            total.backward()
        return total

    loss(x, False).backward()
    loss(x, True)
    return x.grad, seen


def hook_on_a_leaf_of_the_call(compile):
    @compile
    def loss(x):
        own = x.detach().requires_grad_()
        own.register_hook(lambda gradient: gradient.clamp(-1, 1))
        return (in_python(own) + in_python(own * 2) + own).sum(), own

    total, own = loss(torch.ones(2))
    total.backward()
    return own.grad


def hook_that_python_adds(compile):
    @jit.ignore
    def watch(h):
        h.register_hook(lambda gradient: gradient * 5)

    @compile
    def step(x):
        h = x * 2
        watch(h)
        h.sin().sum().backward()

    step(x := leaf(3))
    return x.grad


def hook_in_a_second_derivative(compile):
    @compile
    def loss(x):
        h = (x * 2).tanh()
        h.register_hook(lambda gradient: gradient.clamp(-0.5, 0.5))
        return (h * h).sum()

    total = loss(x := leaf(4))
    (slope,) = torch.autograd.grad(total, x, create_graph=True)
    (total + slope.square().sum()).backward()
    return slope, x.grad


def results_that_lead_to_others(compile):
    def plain(x):
        h = (x * 2).sin()
        flat = h.flatten()
        return (flat.square().sum() + h.sum()).exp(), flat, h, x.t()

    def through_python(x):
        h = (x * 2).sin()
        flat = h.flatten()
        return in_python(flat[1:].square()).sum() + flat.sum(), flat, h, x.t()

    found = []
    for function in (plain, through_python):
        y, flat, h, _ = compile(function)(x := leaf(2, 2))
        found.append(torch.autograd.grad(y, [flat, h], retain_graph=True))
        flat.retain_grad()
        h.register_hook(lambda gradient: gradient * 3)
        y.backward()
        found += [flat.grad, x.grad]
    return found


def results_that_share_memory(compile):
    @compile
    def function(x, flipped: bool):
        h = x * 2
        y = h + x
        row = y[0]
        results = [h, row.exp(), row, y[:, 1], y]
        return results[::-1] if flipped else results

    found = []
    for flipped in (False, True):
        results = function(x := leaf(2, 2), flipped)
        h, power, row, column, y = results[::-1] if flipped else results
        found.append(torch.autograd.grad(power.sum(), [row, y, h], retain_graph=True))
        y.mul_(3)
        column.add_(x[0])
        (row.square().sum() + y.sum() + h.sum()).backward()
        found.append(x.grad)
    return found


def hooks_come_before_the_callers(compile):
    @compile
    def function(x):
        turned, h, given = x.t(), x * 2, in_python(x).mul_(2)
        tripled_in_python(written := x * 4)
        for tensor in (turned, h, given, written):
            tensor.register_hook(lambda gradient: gradient.clamp(-1, 1))
        return turned[0], turned, h, given, written

    results = function(x := leaf(2, 2))
    for result in results:
        result.retain_grad()
    sum((result * 3).sum() for result in results).backward()
    return x.grad, [result.grad for result in results]


def views_of_views(compile):
    @compile
    def function(x):
        y = x * 2
        in_python(y)
        lower, own = x[1:], y[1:]
        return lower[0], lower, own.t(), own, y

    results = function(x := leaf(3, 2))
    return torch.autograd.grad(sum(result.square().sum() for result in results), [x, *results])


def complex_results(compile):
    @compile
    def function(z):
        h = z * z
        return h.abs().sum(), h, h[1:], h.conj()

    total, h, part, conjugate = function((z := torch.randn(3, dtype=torch.cfloat, requires_grad=True)) * 2)
    h.retain_grad()
    (total + part.abs().sum() + conjugate.imag.sum()).backward()
    return z.grad, h.grad


def class_activation_map(compile):
    model, kept = nn.Sequential(nn.Conv2d(1, 2, 2), nn.ReLU(), nn.Flatten(), nn.Linear(8, 2)), []
    model[1].register_forward_hook(lambda module, inputs, output: kept.append(output))
    score = compile(model)(torch.randn(1, 1, 3, 3))[0, 1]
    return torch.autograd.grad(score, kept)


def separate_heads(compile):
    actor, critic, shift, calls = nn.Linear(3, 3), nn.Linear(3, 3), leaf(3), []
    critic.weight.register_hook(lambda gradient: calls.append(gradient * 1))

    @compile
    def losses(x, first, second):
        h = x + shift
        return (actor(h) * first).square().sum(), (critic(h) * second).square().sum()

    actor_loss, critic_loss = losses(torch.randn(2, 3), leaf(3).exp(), leaf(3).exp())
    actor_loss.backward()
    torch.optim.SGD(actor.parameters(), 0.1).step()
    untouched = not calls and critic.weight.grad is None
    critic_loss.backward()
    return untouched, calls, shift.grad


def a_recurrent_layer(compile):
    layer = nn.LSTM(2, 3)
    out, (h, c) = compile(layer)(x := leaf(4, 1, 2))
    (out.sum() + c.square().sum()).backward(retain_graph=True)
    h.sum().backward()
    return x.grad, [weight.grad for weight in layer.parameters()]


def writes_by_python(compile):
    @compile
    def loss(x, given):
        y = x + 1
        before = (y + given).sin().sum()
        tripled_in_python(y[1:])
        tripled_in_python(given)
        return before + (y * given).sum()

    loss(x := leaf(3), x * 2).backward()
    return x.grad


def writes_after_python(compile):
    kept = []

    @jit.ignore
    def keep(y):
        kept.append(y)

    @compile
    def function(x):
        y, z = x + 1, x + 2
        keep(y)
        total = in_python(z)
        y.mul_(x)
        z.mul_(x)
        return total, y, z

    total, y, z = function(x := leaf(3))
    (total + y * z + kept[0]).sum().backward()
    return y is kept[0], x.grad


def an_argument_that_is_written_later(compile):
    h = (x := leaf(3)) * 2
    h += compile(lambda h: (h + 1).tanh())(h)
    (slope,) = torch.autograd.grad(h.square().sum(), x, create_graph=True)
    return slope, torch.autograd.grad(slope.sum(), x)


def forces_through_python(compile):
    @compile
    def forces(x):
        x = x.detach().requires_grad_()
        h = x.sin()
        row = h[0]
        energy = in_python(row.square()).sum() + (h * x).sum()
        slopes = torch.autograd.grad(energy, [x, h, row], create_graph=True)
        slopes[0].square().sum().backward(inputs=[x])
        return slopes, x.grad

    return forces(torch.randn(2, 2))


def a_sparse_gradient_arrives(compile):
    table = compile(lambda x: x * x)(x := leaf(3, 2))
    nn.functional.embedding(torch.tensor([1]), table, sparse=True).sum().backward()
    return x.grad.to_dense()


@pytest.mark.parametrize(
    "program",
    [
        hook_across_python,
        hook_on_a_leaf_of_the_call,
        hook_that_python_adds,
        hook_in_a_second_derivative,
        results_that_lead_to_others,
        results_that_share_memory,
        hooks_come_before_the_callers,
        views_of_views,
        complex_results,
        class_activation_map,
        separate_heads,
        a_recurrent_layer,
        writes_by_python,
        writes_after_python,
        an_argument_that_is_written_later,
        forces_through_python,
        a_sparse_gradient_arrives,
    ],
)
def test_programs(program):
    compare(program)


def test_a_gradient_passes_through_an_operator_of_the_host(monkeypatch, recwarn):
    def force(x):
        x = x.detach().requires_grad_(True)
        return torch.autograd.grad([torch.linalg.tensorinv(x[:, None] * x[None] + torch.diag(x), 1)[0, 0]], [x])[0]

    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    x = torch.randn(4, dtype=torch.float64)
    assert_same(jit.script(force)(x), force(x))


def test_a_gradient_that_would_be_partial_is_refused():
    def function(x, asks: bool):
        y = x * 2
        y[0] = x[1]
        total = in_python(y.sin()).sum() + y.sum()
        return torch.autograd.grad(total, y) if asks else (total, y)

    with pytest.raises(jit.Error, match="partly overwritten"):
        jit.script(function)(leaf(2, 2), True)
    total, y = jit.script(function)(leaf(2, 2), False)
    y.retain_grad()
    with pytest.raises(jit.Error, match="partly overwritten"):
        total.backward()


def test_a_saved_tensor_that_python_writes_to_raises():
    def step(x, weight):
        loss = (x * weight).sum()
        tripled_in_python(x)
        loss.backward()

    with pytest.raises(RuntimeError, match="modified in place"):
        jit.script(step)(torch.ones(2), leaf(2))


@pytest.mark.parametrize("view", [lambda x: x[1:], lambda x: (x * 1).chunk(2)[0]])
def test_a_write_that_autograd_forbids_is_not_made(view):
    given = view(leaf(4))
    before = given.detach().clone()
    with pytest.raises(RuntimeError, match="in place"):
        jit.script(lambda x: x.mul_(2))(given)
    assert torch.equal(given, before)


@pytest.mark.parametrize("function", [lambda h: h + 1, lambda h: h.sin()])
def test_a_result_that_is_added_to_its_argument_leaks_nothing(function):
    h = leaf(3) * 2
    h += jit.script(function)(h)
    watch = weakref.ref(h)
    del h
    gc.collect()
    assert watch() is None


@pytest.mark.parametrize("convert", [jit.freeze, lambda module: jit.save(module, io.BytesIO())])
def test_a_modules_backward_hook_is_not_dropped(convert):
    model = nn.Sequential(nn.ReLU()).eval()
    model[0].register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 0,))
    with pytest.raises(jit.Error, match="0 has a backward hook"):
        convert(jit.script(model))


def test_a_backward_hook_that_is_added_later_runs_or_is_refused():
    loaded, seen = load_here(saved(jit.script(nn.Sequential(nn.ReLU())))[0]), []
    loaded.register_full_backward_hook(lambda module, inputs, outputs: seen.append(module) or (inputs[0] * 5,))
    jit.script(lambda x: loaded(x) * 2)(x := torch.ones(2, requires_grad=True)).sum().backward()
    assert (x.grad.tolist(), seen) == ([10, 10], [loaded])
    with pytest.raises(jit.Error, match="cannot be added"):
        loaded[0].register_full_backward_hook(print)


def test_a_history_is_not_lost_in_an_array(monkeypatch, recwarn):
    def force(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(torch.linalg.tensorinv(x, 1).sum() + x.sum(), x)

    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    with pytest.raises(jit.Error, match="not arrays"):
        jit.script(force)(torch.eye(2).numpy())


def test_a_parameters_hook_is_not_dropped():
    loaded = load_here(saved(jit.script(nn.Linear(2, 2)))[0])
    for module in (jit.script(nn.Linear(2, 2)), loaded):
        handle = module.weight.register_hook(lambda gradient: gradient * 0)
        with pytest.raises(jit.Error, match="weight has a backward hook"):
            saved(module)
        handle.remove()
        saved(module)


def test_a_hooked_module_in_a_saved_function_runs_only_with_gradients_off():
    layer = nn.ReLU()
    layer.register_full_backward_hook(lambda module, inputs, outputs: (inputs[0] * 0,))
    loaded = load_here(saved(jit.script(lambda x: layer(x)))[0])
    with pytest.raises(RuntimeError, match="backward hooks"):
        loaded(leaf(2))
    with torch.no_grad():
        assert loaded(torch.ones(2)).tolist() == [1, 1]


def test_a_loaded_embedding_gets_a_sparse_gradient(monkeypatch, recwarn):
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    loaded = load_here(saved(jit.script(nn.Embedding(3, 2, sparse=True)))[0])
    loaded(torch.tensor([1, 1])).sum().backward()
    assert loaded.weight.grad.is_sparse
    assert loaded.weight.grad.to_dense().tolist() == [[0, 0], [2, 2], [0, 0]]
