"""Derivatives: against finite differences, against eager PyTorch, and inside compiled code."""

import copy
import gc
import weakref
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from reloading import load_here, run_alone, saved
from support import assert_same, with_kernels
from torch import nn

import rushlight as jit


def writes(x, y):
    z = x * 2
    z[0].mul_(y[1])
    z.t()[1:, 1] = y[2, 1:].exp()
    out = torch.zeros_like(x)
    out[1:] += z[:-1].sin()
    return out.tanh_() * z


def loops(x, y):
    for row in x:
        y = (y * row).sin() if row.sum() > 0 else y + row
    return y


# Between them they use every primitive that has a derivative. Each takes two 3 x 4 tensors with elements in (0.1, 0.9).
SMOOTH = [
    lambda x, y: (-x + y - x * y) / y + torch.fmod(x * 9, y + 2) + (x - y).abs(),
    lambda x, y: x**y + x**2.5 + 2**y + torch.atan2(x, y) + torch.addcmul(x, x, y),
    lambda x, y: torch.maximum(x, y) * torch.minimum(x, y * y) + torch.where(x > y, x * x, y.exp()),
    lambda x, y: x.sqrt() * y.exp() + x.expm1() * y.log() + x.log1p() * y.log2() + x.log10(),
    lambda x, y: x.tanh() * y.sigmoid() + x.erf() * y.erfc() + x.sin() * y.cos() + x.tan(),
    lambda x, y: x.asin() * y.acos() + x.atan() * y.sinh() + x.cosh() * y.asinh() + (x + 1).acosh() * y.atanh(),
    lambda x, y: (x * 5).floor() * y + (x * 5).ceil() + (y * 5).round() + (x * 5).trunc() * x * y,
    lambda x, y: x.sum(0) * y.prod(0) + x.amax(0) * y.amin() + (x * y).mean(),
    lambda x, y: x.cumsum(1) * y.cumprod(0) + x.sort(1).values * y,
    lambda x, y: x.t().reshape(2, 6)[:, 1::2] * y[0, 1:].expand(2, 3) + x.flip(0)[:2, :3] * y.unfold(1, 2, 1)[0].t(),
    lambda x, y: F.pad(x * y, (1, -1, 2, 0), value=2.0).square()[1:4] * torch.cat([x[:, :1], y[:, 1:]], 1),
    lambda x, y: x[torch.tensor([2, 2, 0])] * y.index_add(0, torch.tensor([1, 1, 0]), x * y),
    lambda x, y: (x * y).index_put((torch.tensor([2, 0]),), y[:2].exp()) * x,
    lambda x, y: x.scatter_reduce(0, torch.tensor([[0, 1, 2, 0]] * 3), y, "amax").square(),
    lambda x, y: x.scatter_reduce(0, torch.tensor([[0, 1, 2, 0]] * 3), y, "prod") * (x - 2).lgamma() + y.mvlgamma(1),
    lambda x, y: (x @ y.t()) @ (x.view(3, 2, 2) @ y.view(3, 2, 2)[0]).flatten(1),
    lambda x, y: F.conv2d(x[None, None], y[:2, :2].reshape(2, 1, 1, 2), stride=(2, 1), padding=(2, 1)).square(),
    lambda x, y: F.conv1d(x.view(1, 2, 6), y.view(4, 1, 3), stride=2, padding=3, dilation=2, groups=2).square(),
    lambda x, y: F.max_pool2d((x * y)[None], 2, 1, 1).square() + F.avg_pool2d(x[None], 2, 1, 1),
    writes,
    loops,
]


@pytest.mark.parametrize("function", SMOOTH)
def test_first_and_second_derivatives_match_finite_differences(function):
    inputs = [(0.1 + 0.8 * torch.rand(3, 4, dtype=torch.float64)).requires_grad_() for _ in range(2)]
    compiled = jit.script(function)
    # A small graph runs in the evaluator once and in kernels after that, which add in another order.
    assert torch.autograd.gradcheck(compiled, inputs, fast_mode=True, nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(compiled, inputs, fast_mode=True, nondet_tol=1e-12)


def gradients(function, *inputs):
    leaves = [x.clone().requires_grad_() for x in inputs]
    weights = list(function.parameters()) if isinstance(function, nn.Module) else []
    out = function(*leaves)
    scale = torch.linspace(0.5, 2, out.numel()).view(out.shape)
    return out, torch.autograd.grad((out * scale).sum(), leaves + weights, allow_unused=True)


def check_gradients(function, *inputs):
    expected = gradients(copy.deepcopy(function), *inputs)
    assert_same(with_kernels(gradients)(jit.script(function), *inputs), expected, strides=False)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.relu() + 2 * x.abs() + 4 * F.leaky_relu(x) + 8 * F.relu6(x * 6),
        lambda x: x.clamp(0, 1) + 2 * F.hardtanh(x) + 4 * torch.maximum(x, x.flip(1)),
        lambda x: x.amax(1) + 2 * x.max(1).values + 4 * x.min() + 8 * x.prod(1),
        lambda x: F.max_pool2d(x[None], 2) + F.max_pool2d(x[None], 3, 2, 1),
        lambda x: x.sign() + x.norm(0) + x[:0].sum() + F.ctc_loss(x[:, None], torch.tensor([[1]]), [2], [1]),
        lambda x: x.cumprod(1) + x**2 + (x * 0).norm(dim=1, keepdim=True),
    ],
)
def test_ties_and_kinks_go_as_in_pytorch(function):
    check_gradients(function, torch.tensor([[0.0, 1, 1, -1], [1, 0, 0, -1]]))


@pytest.mark.parametrize(
    ("layers", "shape"),
    [
        # Before a batch norm, a bias has a gradient of zero, so both sides would hold rounding alone.
        ([nn.Conv2d(2, 4, 3, 1, 1, bias=False), nn.BatchNorm2d(4), nn.ReLU(True), nn.MaxPool2d(2)], (3, 2, 6, 6)),
        ([nn.Conv2d(4, 4, 3, 2, groups=2), nn.SiLU(), nn.ConvTranspose2d(4, 2, 2, 2)], (2, 4, 8, 7)),
        ([nn.Linear(5, 7), nn.GELU(), nn.LayerNorm(7), nn.LogSoftmax(-1)], (2, 3, 5)),
        ([nn.TransformerEncoderLayer(8, 2, 16, 0.0)], (3, 2, 8)),
    ],
)
def test_layers_match_eager(layers, shape):
    check_gradients(nn.Sequential(*layers), torch.randn(shape))


@pytest.mark.parametrize("options", [{"padding_idx": 1}, {"padding_idx": -1}, {"scale_grad_by_freq": True}])
def test_settings_of_an_embedding_that_change_only_its_gradient(options):
    check_gradients(
        lambda weight: F.embedding(torch.tensor([[1, 1, 2], [3, 0, 1]]), weight, **options), torch.randn(4, 2)
    )


def test_what_only_takes_a_tensors_form_or_values_has_no_gradient():
    def unrelated(x):
        one = torch.ones(2)
        made = [torch.zeros_like(x), x.new_ones(2), torch.rand_like(x), x.new_tensor(x), one.type_as(x), one.to(x)]
        return [*made, one.expand_as(x), one.view_as(x), one.reshape_as(x), torch.full_like(x, 2)]

    assert not any(result.requires_grad for result in jit.script(unrelated)(torch.ones(2, requires_grad=True)))
    check_gradients(lambda x: torch.normal(x, x * 0) + torch.bernoulli(x) * x, torch.ones(3))


@pytest.mark.parametrize("part", [slice(2), slice(3, None)])
def test_an_argument_written_in_place_carries_the_history_on(part):
    def scale(x, w):
        x[1:].mul_(w[1:])
        x.sin_()
        return x[part]

    def run(function):
        return gradients(lambda x, w: function(y := x * 2, w).sum() * y, torch.arange(3.0), torch.ones(3) * 3)

    assert_same(run(jit.script(scale)), run(scale), strides=False)


def test_a_second_derivative_goes_through_an_argument_written_in_place():
    def grow(x, w):
        x[1:].add_(w[1:])
        return (x * x * w).sum()

    def run(function):
        x, w = torch.arange(3.0, requires_grad=True), torch.full((3,), 2.0, requires_grad=True)
        first = torch.autograd.grad(function(x * x, w), (x, w), create_graph=True)
        return torch.autograd.grad((first[0] * first[1]).sum(), (x, w))

    assert_same(run(jit.script(grow)), run(grow), strides=False)


@pytest.mark.parametrize(
    "split",
    [
        lambda y: (y, y[1:5]),
        lambda y: (y[2:], y[:4]),
        lambda y: (y[:4], y[2:]),
        lambda y: (y[:3], y[3:]),
        lambda y: (y[::2], y[1::2]),
        lambda y: (y.view(2, 3).t(), y),
        lambda y: (y[:4], y.detach()[1:]),
    ],
)
@pytest.mark.parametrize("is_tracked", [False, True])
def test_a_write_shows_in_the_history_of_another_view_of_its_base(split, is_tracked):
    def mix(first, second, holder, w):
        before = (second + w[0]).sum()
        first[1:].mul_(3).add_(w[1])
        return before + (second * w[2]).square().sum() + holder.late.square().sum()

    def run(function):
        def outer(x, w):
            y = x * 2 if is_tracked else x.detach() * 2
            return function(*split(y), SimpleNamespace(late=y[1:]), w) + y.sum() + x.sum()

        return gradients(outer, torch.arange(6.0), torch.arange(3.0))

    assert_same(run(jit.script(mix)), run(mix), strides=False)


def test_a_result_may_be_changed_and_a_saved_argument_may_not():
    leaf = torch.randn(3, requires_grad=True)
    jit.script(lambda x: x.exp())(leaf).add_(1).sum().backward()
    assert_same(leaf.grad, leaf.detach().exp())
    argument = leaf * 1
    square = jit.script(lambda x: x * x)(argument)
    argument.add_(1)
    with pytest.raises(RuntimeError, match="modified"):
        square.sum().backward()
    with pytest.raises(RuntimeError, match="leaf"):
        jit.script(lambda x: x.zero_())(leaf)
    assert leaf.all()


def test_an_expanded_leaf_gets_a_gradient_for_each_element():
    leaf = torch.ones(1).expand(3).requires_grad_()
    jit.script(lambda x: x[1:] * 2)(leaf).sum().backward()
    assert leaf.grad.tolist() == [0, 2, 2]


def test_gradients_flow_through_python():
    @jit.ignore
    def in_python(x):
        return x.sin()

    def outside(x):
        y = x.exp()
        return in_python(y) * y * x

    def inside(x):
        outside(x).sum().backward()
        return x.grad

    check_gradients(outside, torch.randn(4))
    x = torch.randn(4)
    assert_same(jit.script(inside)(x.clone().requires_grad_()), inside(x.clone().requires_grad_()))


def test_backward_accumulates_inside_compiled_code():
    def twice(model, x):
        for part in x:
            model(part).square().sum().backward()
        return [weight.grad for weight in model.parameters()]

    def run(function, model):
        torch.manual_seed(1)
        return [copy.deepcopy(function(model, torch.randn(2, 5, 3))) for _ in range(2)], model.weight.grad

    model = nn.Linear(3, 2)
    assert_same(run(jit.script(twice), copy.deepcopy(model)), run(twice, model))


def curvature(positions):
    positions = positions.detach().requires_grad_()
    energy = (positions[:, None] - positions[None]).square().sum(-1).add(1).rsqrt().sum()
    (forces,) = torch.autograd.grad(energy, positions, create_graph=True)
    forces.square().sum().backward()
    return forces.detach(), positions.grad


def test_gradients_need_no_pytorch():
    x = torch.randn(5, 3)
    [(actual, _)] = run_alone(saved(jit.script(curvature))[0], [("forward", (x,))])
    assert_same(actual, curvature(x), strides=False)


def test_an_archives_forces_can_be_trained_on():
    class Potential(nn.Module):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(3, 4), nn.Tanh())

        def forward(self, positions):
            forces = torch.autograd.grad([self.net(positions).sum()], [positions], create_graph=True)[0]
            assert forces is not None
            return forces

    model, x = Potential(), torch.randn(2, 3)
    loaded = load_here(torch.jit.script(model).save_to_buffer())
    assert_same(gradients(loaded, x), gradients(model, x), strides=False)


def test_a_second_backward_pass_needs_the_graph_retained():
    def again(x, retain: bool):
        loss = x.exp().sum()
        loss.backward(retain_graph=retain)
        loss.backward()

    x = torch.zeros(2, requires_grad=True)
    jit.script(again)(x, True)
    assert x.grad.tolist() == [2, 2]
    for function in (lambda: jit.script(again)(x, False), lambda: again(jit.script(lambda x: x + 1)(x), False)):
        with pytest.raises(RuntimeError, match="second time"):
            function()


class Split(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain, y):
        ctx.save_for_backward(x)
        ctx.gain = gain
        return x.round(), y * gain, x > 0

    @staticmethod
    def backward(ctx, first, second, _):
        return first * ctx.saved_tensors[0] + second, None, second * -ctx.gain


@pytest.mark.parametrize(
    "function", [lambda x, y: Split.apply(x * 3, 2, y)[0], lambda x, y: sum(Split.apply(x, 5, y.exp())) * x]
)
def test_a_custom_function_keeps_its_backward(function):
    check_gradients(function, torch.randn(4), torch.randn(4))


def test_a_missing_derivative_raises():
    class Exp(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(y := x.exp())
            return y

        @staticmethod
        def backward(ctx, gradient):
            return gradient * ctx.saved_tensors[0]

    x = torch.ones(2, requires_grad=True)
    (slope,) = torch.autograd.grad(jit.script(lambda x: Exp.apply(x))(x).sum(), x, create_graph=True)
    with pytest.raises(jit.Error, match="derivative"):
        slope.sum().backward()


def test_a_long_history_is_freed():
    def chain(x):
        for _ in range(30000):
            x = x + 1
        return x * x

    x = torch.zeros(1, requires_grad=True) * 1
    watch = weakref.ref(x)
    result = jit.script(chain)(x)
    del x, result
    gc.collect()
    assert watch() is None


def hooked(x, seen):
    y = x.exp()
    y.register_hook(lambda g: seen.append(g * 1))
    y.register_hook(lambda g: g.clamp(max=3))
    y.register_hook(lambda g: g * 0).remove()
    row = y[1]
    row.register_hook(lambda g: -g)
    row.retain_grad()
    z = y * 2
    z.retain_grad()
    z[0] = x[0]
    z.register_hook(lambda g: g * x.detach())
    return (row[1:] * y[0, 1:]).sum() + row.sum() + z.square().sum(), row, z


def hooked_and_run(x, seen):
    x.register_hook(lambda g: seen.append(g + 1))
    loss, row, z = hooked(x, seen)
    loss.backward(retain_graph=True)
    seen += [row.grad * 1, z.grad * 1, torch.autograd.grad(loss, x, retain_graph=True)[0]]
    return loss, row, z


@pytest.mark.parametrize("function", [hooked, hooked_and_run])
def test_hooks_and_retained_gradients(function):
    def run(function):
        x, seen = torch.linspace(-1, 1, 6).view(2, 3).requires_grad_(), []
        loss, row, z = function(x, seen)
        (loss + z.sum()).backward()
        return x.grad, row.grad, z.grad, seen

    assert_same(run(jit.script(function)), run(function), strides=False)


def test_a_hook_on_pytorchs_tensor_can_be_removed():
    def twice(x):
        handle = x.register_hook(lambda g: g * 10)
        x.sum().backward()
        handle.remove()
        x.sum().backward()
        return x.grad

    assert jit.script(twice)(torch.ones(1, requires_grad=True)).item() == 11


def test_a_gradient_with_respect_to_a_view_counts_only_its_readers():
    def slopes(x):
        time, place, wide, flat = x[:, :1], x[:, 1:], x[0].expand(2, 3), x.view(-1)
        left = place[:, 0]
        u = ((time * place).sin() * left[:, None]).sum() + x.exp().sum() + (wide * x).sum() + flat[::2].prod()
        first = torch.autograd.grad(u, (time, place, left, wide, flat, x), create_graph=True)
        (second,) = torch.autograd.grad(first[1].square().sum(), place, retain_graph=True)
        u.backward(inputs=[time])
        return [g.detach() for g in first], second, time.grad, x.grad

    x = torch.randn(2, 3)
    assert_same(jit.script(slopes)(x.clone().requires_grad_()), slopes(x.clone().requires_grad_()), strides=False)


class Learner(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(3, 4), nn.Linear(4, 1)
        self.last.bias.requires_grad_(False)
        self.register_buffer("cache", torch.zeros(2, 4))

    def forward(self, x):
        return self.last(self.first(x).tanh())

    @torch.jit.export
    def accumulate(self, x):
        loss = self.forward(x).square().mean()
        loss.backward()
        return loss.detach()

    @torch.jit.export
    def descend(self, rate: float):
        with torch.no_grad():
            for weight in (self.first.weight, self.first.bias, self.last.weight):
                weight.sub_(weight.grad * rate)
                weight.grad.zero_()

    @torch.jit.export
    def slope(self, x):
        return torch.autograd.grad([self.forward(x).sum()], [self.first.weight])[0]

    @torch.jit.export
    def remember(self, x):
        self.cache[0] = self.first(x[0])
        return self.cache * 2


def archive_of(model, saver):
    return torch.jit.script(model).save_to_buffer() if saver == "torch" else saved(jit.script(model))[0]


@pytest.mark.parametrize("saver", ["torch", "ours"])
def test_a_loaded_module_trains_itself(saver):
    model, x = Learner(), torch.randn(5, 3)
    archive = archive_of(model, saver)
    calls = [("forward", (x,)), ("accumulate", (x,)), ("accumulate", (-x,)), ("descend", (0.1,)), ("slope", (x,))] * 3
    loaded = load_here(archive)
    expected = [getattr(model, name)(*args) for name, args in calls]
    assert_same([getattr(loaded, name)(*args) for name, args in calls], expected, strides=False)
    assert_same(loaded.state_dict(), model.state_dict())
    expected = [result if result is None else result.detach() for result in expected]
    assert_same([result for result, _ in run_alone(archive, calls)], expected, strides=False)


def test_a_loaded_module_takes_gradients_before_its_weights_are_asked_for():
    def run(module):
        x = torch.linspace(-1, 1, 6).view(2, 3).requires_grad_()
        (slope,) = torch.autograd.grad(module(x).sum(), x, create_graph=True)
        slope.square().sum().backward()
        module.accumulate(x)
        module.remember(x).sum().backward()
        jit.script(lambda x: module(x) * 2)(x).sum().backward()
        late = module(x).sum()
        weights = [weight for weight in module.parameters() if weight.requires_grad]
        return x.grad, torch.autograd.grad(late, weights), [weight.grad for weight in module.parameters()]

    model = Learner()
    assert_same(run(load_here(archive_of(model, "torch"))), run(model), strides=False)


def test_inference_on_a_loaded_module_keeps_its_weights_constant():
    def launches(module, x):
        return len(jit.explain(module, x).kernels)

    model, x = nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8), nn.ReLU()).eval(), torch.randn(2, 4, 16, 16)
    loaded = load_here(archive_of(model, "torch"))
    folded = launches(jit.freeze(jit.script(model)), x)
    loaded(x).sum().backward()
    assert launches(loaded, x.numpy()) == folded
    with torch.no_grad():
        assert launches(loaded, x) == folded < launches(jit.script(model), x)


def test_weights_that_were_not_tracked_make_backward_raise():
    class TwoCalls(nn.Linear):
        def __init__(self):
            super().__init__(2, 1)
            self.loss = torch.zeros(())

        def forward(self, x):
            self.loss = F.linear(x.detach().requires_grad_(), self.weight).sum()

        @torch.jit.export
        def finish(self):
            self.loss.backward()

    with pytest.raises(jit.Error, match="taken no gradient"):
        run_alone(archive_of(TwoCalls(), "torch"), [("forward", (torch.ones(2),)), ("finish", ())])


@pytest.mark.filterwarnings("ignore:index_reduce")
def test_a_product_by_scattering_has_gradients_at_zeros():
    index = torch.tensor([[0, 0, 1, 2], [0, 1, 1, 0]])
    x, y = torch.tensor([[2.0, 0, 3, 0], [1, 2, 0, 4]]), torch.tensor([[0.0, 5, 0, 2], [3, 0, 0, 7]])
    check_gradients(lambda x, y: x.scatter_reduce(1, index, y, "prod"), x, y)
    check_gradients(lambda x, y: x.index_reduce(1, index[0], y, "prod", include_self=False), x, y)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a + b,
        lambda a, b: (a + b).exp(),
        lambda a, b: (a.view(-1) + b.view(-1)).exp(),
        lambda a, b: (a + b).sum(0).exp(),
        lambda a, b: torch.cat([a, b], 1).exp(),
        lambda a, b: torch.cat([a, b]) * 2,
        lambda a, b: a.flip(1) + b.t().flip(0).t(),
        lambda a, b: (a[:2] + b[:2]).exp(),
    ],
)
def test_each_leaf_gets_a_gradient_of_its_own(function):
    def loss_of(result):
        return (result * torch.arange(result.numel()).view_as(result)).sum()

    leaves = [torch.full((4, 6), 0.25, requires_grad=True) for _ in range(2)]
    expected = torch.autograd.grad(loss_of(function(*leaves)), leaves)
    for _ in range(2):
        loss_of(jit.script(function)(*leaves)).backward()
    for leaf, once in zip(leaves, expected, strict=True):
        assert leaf.grad.is_contiguous()
        torch.testing.assert_close(leaf.grad, 2 * once)
        leaf.grad.zero_()
