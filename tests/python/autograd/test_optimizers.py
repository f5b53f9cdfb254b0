"""Optimizers, and clearing and clipping gradients, inside compiled code."""

import copy
import functools

import pytest
import torch
import torch.nn.functional as F
from support import assert_same, both_ways, with_kernels
from torch import nn, optim
from torch.optim.optimizer import register_optimizer_step_post_hook

import rushlight as jit

CASES = [
    (optim.SGD, {}),
    (optim.SGD, {"momentum": 0.9, "dampening": 0.3, "maximize": True}),
    (optim.SGD, {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1}),
    (optim.SGD, {"momentum": 0.9, "fused": True}),
    (optim.SGD, {"lr": torch.tensor([0.1])}),
    (optim.Adam, {}),
    (optim.Adam, {"betas": (0.0, 0.5), "amsgrad": True, "weight_decay": 0.1, "maximize": True, "eps": 0.01}),
    (optim.Adam, {"weight_decay": 0.1, "decoupled_weight_decay": True, "foreach": True}),
    (optim.Adam, {"lr": torch.tensor(0.125), "betas": (torch.tensor(0.75), torch.tensor(0.875))}),
    (optim.AdamW, {}),
    (optim.AdamW, {"weight_decay": 0.5, "amsgrad": True, "maximize": True, "fused": True}),
    (optim.Adadelta, {}),
    (optim.Adadelta, {"rho": 0.5, "eps": 0.01, "weight_decay": 0.1, "maximize": True}),
    (optim.RMSprop, {}),
    (optim.RMSprop, {"centered": True, "momentum": 0.7, "alpha": 0.8, "weight_decay": 0.1, "maximize": True}),
    (optim.Adagrad, {}),
    (optim.Adagrad, {"lr_decay": 0.3, "initial_accumulator_value": 0.5, "weight_decay": 0.1, "maximize": True}),
]
KINDS = [optim.SGD, optim.Adam, optim.AdamW, optim.Adadelta, optim.RMSprop, optim.Adagrad]


def take_step(optimizer):
    return optimizer.step()


def train_step(optimizer, model, batch, targets):
    optimizer.zero_grad()
    loss = F.mse_loss(model(batch), targets)
    loss.backward()
    optimizer.step()
    return loss


def small_model():
    torch.manual_seed(1)
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))


def with_gradients(*shapes, dtype=None):
    parameters = [nn.Parameter(torch.randn(shape, dtype=dtype)) for shape in shapes]
    for parameter in parameters:
        parameter.grad = torch.randn_like(parameter)
    return parameters


def everything_in(optimizer):
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    return copy.deepcopy(([p.detach() for p in parameters], [p.grad for p in parameters], optimizer.state_dict()))


def history(run, kind, options, dtype=torch.float32):
    """Two groups, one of them added late, gradients that are sometimes missing, an eager step and a checkpoint."""
    torch.manual_seed(2)
    parameters = with_gradients((2, 3), (), (5,), (3, 2), dtype=dtype)
    if not options.get("fused"):
        parameters[0] = nn.Parameter(torch.randn(3, 2, dtype=dtype).t())
    optimizer = kind(parameters[:3], **{"lr": 0.1, **copy.deepcopy(options)})
    seen = []
    for count in range(5):
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        if count in (0, 3) and not (kind is optim.SGD and options.get("fused")):
            parameters[2].grad = None
        if count == 1:
            optimizer.add_param_group({"params": parameters[3:], "lr": 0.02})
        if count == 3:
            optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict()))
        assert (take_step if count == 2 else run)(optimizer) is None
        seen.append(everything_in(optimizer))
    return seen


@pytest.mark.parametrize(("kind", "options"), CASES)
def test_step_leaves_what_eager_does(kind, options):
    expected = history(take_step, kind, options)
    for compiled in both_ways(take_step):
        assert_same(history(compiled, kind, options), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_dtypes(kind, dtype):
    assert_same(history(jit.script(take_step, optimize=False), kind, {}, dtype), history(take_step, kind, {}, dtype))


@pytest.mark.parametrize("fused", [None, True])
def test_step_count_follows_the_default_dtype(fused):
    torch.set_default_dtype(torch.float64)
    try:
        compiled, options = jit.script(take_step, optimize=False), {"fused": fused}
        assert_same(history(compiled, optim.Adam, options), history(take_step, optim.Adam, options))
    finally:
        torch.set_default_dtype(torch.float32)


def test_bias_correction_keeps_its_digits():
    [parameter] = with_gradients((4,))
    parameter.data.zero_()
    jit.script(take_step)(optim.Adam([parameter], lr=1.0, betas=(0.9999, 0.99999), eps=0.0))
    torch.testing.assert_close(parameter.detach(), -parameter.grad.sign(), rtol=1e-6, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_new_learning_rate_compiles_nothing(kind):
    optimizer, compiled = kind(with_gradients((40, 50), (7,)), lr=0.3), with_kernels(jit.script(take_step))
    compiled(optimizer)
    compiled(optimizer)
    # A kernel that an earlier test compiled would not be counted, so the plans are compared too.
    before, launches = jit.stats().kernels_compiled, launches_of(optimizer)
    for rate in (0.01, 1.0, 1, 0.0, 0.9, 0.5, 1e-8):
        optimizer.param_groups[0]["lr"] = rate
        assert launches_of(optimizer) == launches
    assert jit.stats().kernels_compiled == before


def launches_of(optimizer):
    return [(launch.operations, launch.outputs) for launch in jit.explain(jit.script(take_step), optimizer).kernels]


def trained(run, make_optimizer, make_schedule=None):
    model = small_model()
    optimizer = make_optimizer(model.parameters())
    schedule = make_schedule and make_schedule(optimizer)
    results = []
    for _ in range(4):
        results.append(run(optimizer, model, torch.randn(5, 3), torch.randn(5, 2)))
        if schedule:
            schedule.step()
    return results, everything_in(optimizer)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [functools.partial(optim.SGD, momentum=0.9), optim.AdamW])
def test_whole_step_under_a_schedule_of_rate_and_momentum(kind):
    schedule = functools.partial(optim.lr_scheduler.OneCycleLR, max_lr=0.1, total_steps=8)
    assert_same(trained(jit.script(train_step), kind, schedule), trained(train_step, kind, schedule))


def step_with_closure(optimizer, model, batch, targets):
    def closure():
        model.zero_grad()
        loss = F.mse_loss(model(batch), targets)
        loss.backward()
        return loss

    with torch.no_grad():
        return optimizer.step(closure=closure)


def test_closure_runs_with_gradients_and_gives_the_result():
    assert_same(trained(jit.script(step_with_closure), optim.Adam), trained(step_with_closure, optim.Adam))


def test_subclass_that_keeps_the_step_is_compiled():
    class Heavy(optim.SGD):
        def __init__(self, parameters):
            super().__init__(parameters, lr=0.1, momentum=0.99)

    assert_same(trained(jit.script(train_step), Heavy), trained(train_step, Heavy))


@pytest.mark.parametrize("make_owner", [lambda model: model, lambda model: optim.Rprop(model.parameters())])
def test_zero_grad(make_owner):
    compiled, model = jit.script(lambda owner, drop: owner.zero_grad(set_to_none=drop)), small_model()
    owner = make_owner(model)
    model[0](torch.ones(3)).sum().backward()
    gradient = model[0].weight.grad
    model[0].bias.grad = model[0].bias * 2
    compiled(owner, False)
    assert model[0].weight.grad is gradient
    assert_same([p.grad for p in model.parameters()], [torch.zeros(4, 3), torch.zeros(4), None, None])
    assert not model[0].bias.grad.requires_grad
    compiled(owner, True)
    assert [p.grad for p in model.parameters()] == [None] * 4


@pytest.mark.parametrize(
    "clip",
    [
        lambda p: nn.utils.clip_grad_norm_(p, 0.5),
        lambda p: nn.utils.clip_grad_norm_(iter(p), 100),
        lambda p: nn.utils.clip_grad_norm_(p, max_norm=torch.tensor(0.5), norm_type="inf", foreach=True),
        lambda p: nn.utils.clip_grad_norm_(p[0], 0.5, 1, error_if_nonfinite=True),
        lambda p: nn.utils.clip_grad_norm_(p[-1:], 0.5),
        lambda p: nn.utils.clip_grad_value_(p, 0.25),
        lambda p: nn.utils.get_total_norm(p, 3),
        lambda p: nn.utils.clip_grads_with_norm_(p, 1, torch.tensor(4.0)),
    ],
)
@pytest.mark.parametrize("last_dtype", [torch.float32, torch.float64])
def test_clipping(clip, last_dtype):
    def outcome(run):
        torch.manual_seed(4)
        parameters = [*with_gradients((2, 3), ()), *with_gradients((4,), dtype=last_dtype), nn.Parameter(torch.ones(2))]
        result = run(parameters)
        assert result is None or not result.requires_grad
        return [value if value is None else (value.dtype, value.float()) for value in (result, *gradients(parameters))]

    for compiled in both_ways(clip):
        assert_same(outcome(compiled), outcome(clip))


def gradients(parameters):
    return [parameter.grad for parameter in parameters]


def test_clipping_a_norm_that_is_not_finite():
    compiled = jit.script(lambda p, strict: nn.utils.clip_grad_norm_(p, 1.0, error_if_nonfinite=strict))
    [parameter] = with_gradients((3,))
    parameter.grad[0] = torch.nan
    with pytest.raises(RuntimeError, match="non-finite"):
        compiled(parameter, True)
    assert parameter.grad[1:].isfinite().all()
    assert compiled(parameter, False).isnan()
    assert parameter.grad.isnan().all()


class Doubled(optim.SGD):
    def step(self, closure=None):
        super().step()
        return super().step()


def hooked(parameters):
    optimizer = optim.SGD(parameters)
    optimizer.register_step_pre_hook(lambda optimizer, args, kwargs: optimizer.param_groups[0].update(lr=0.3))
    return optimizer


def sparse_step(optimizer, model, batch, targets):
    optimizer.step()


def sparse(parameters):
    parameters = list(parameters)
    for parameter in parameters:
        parameter.grad = torch.ones_like(parameter).to_sparse()
    return optim.SGD(parameters)


HOST_CASES = [
    (train_step, optim.Adamax, "Adamax.step cannot be compiled"),
    (step_with_closure, functools.partial(optim.LBFGS, lr=0.1, max_iter=1), "LBFGS.step cannot be compiled"),
    (train_step, Doubled, "Doubled.step cannot be compiled"),
    (train_step, hooked, "SGD.step with hooks"),
    (train_step, functools.partial(optim.SGD, weight_decay=torch.tensor(0.1)), "SGD.step with these options"),
    (sparse_step, sparse, "SGD.step on tensors that are sparse"),
]


@pytest.mark.parametrize(("step", "make_optimizer", "reason"), HOST_CASES)
def test_strict_mode_names_the_step_that_is_not_compiled(step, make_optimizer, reason):
    with pytest.raises(jit.Error, match=reason):
        trained(jit.script(step), make_optimizer)


@pytest.mark.parametrize(("step", "make_optimizer", "reason"), HOST_CASES)
def test_other_steps_go_to_the_host(step, make_optimizer, reason, monkeypatch):
    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    schedule = functools.partial(optim.lr_scheduler.ExponentialLR, gamma=0.5)
    with pytest.warns(RuntimeWarning, match=reason):
        actual = trained(jit.script(step), make_optimizer, schedule)
    assert_same(actual, trained(step, make_optimizer, schedule), strides=step is not sparse_step)


def test_global_hook_is_not_passed_over():
    optimizer, compiled = optim.SGD(with_gradients((2,))), jit.script(take_step)
    compiled(optimizer)
    with register_optimizer_step_post_hook(lambda *_: None), pytest.raises(jit.Error, match="with hooks"):
        compiled(optimizer)


def test_complex_parameters_go_to_the_host(monkeypatch):
    def step(optimizer):
        optimizer.step()
        optimizer.zero_grad()

    monkeypatch.setenv("RUSHLIGHT_STRICT", "0")
    expected = optim.Adam(with_gradients((2,), dtype=torch.complex64))
    torch.manual_seed(0)
    actual = optim.Adam(with_gradients((2,), dtype=torch.complex64))
    step(expected)
    with pytest.warns(RuntimeWarning, match="sparse, complex"):
        jit.script(step)(actual)
    assert_same(everything_in(actual), everything_in(expected))


def test_several_steps_and_their_schedule_in_one_call():
    def epoch(optimizer, schedule, model, batches):
        for batch in batches:
            optimizer.zero_grad(set_to_none=False)
            model(batch).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            schedule.step()

    def outcome(run):
        model = small_model()
        optimizer = optim.SGD(model.parameters(), lr=0.5, momentum=0.9)
        schedule = optim.lr_scheduler.StepLR(optimizer, 2, 0.5)
        epoch(optimizer, schedule, model, torch.randn(1, 5, 3))
        run(optimizer, schedule, model, torch.randn(3, 5, 3))
        return everything_in(optimizer), schedule.state_dict()

    assert_same(outcome(jit.script(epoch)), outcome(epoch))
