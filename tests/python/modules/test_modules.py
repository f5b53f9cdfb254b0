"""Scripted and frozen modules."""

import copy

import pytest
import torch
import torchvision
from support import assert_same, check
from torch import nn

import rushlight as jit

GAIN = 2.0

pytestmark = pytest.mark.usefixtures("no_grad")


@pytest.fixture
def no_grad():
    with torch.no_grad():
        yield


class Gated(nn.Linear):
    def forward(self, x):
        value, gate = super().forward(x).chunk(2, -1)
        return value * gate.sigmoid()


class Stack(nn.Module):
    repeats = 2

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Gated(4, 8), nn.LayerNorm(4)])
        self.heads = nn.ModuleDict({"a": nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))})
        self.register_buffer("total", torch.zeros(4))
        self.calls = 0

    @property
    def gain(self):
        return GAIN * self.calls

    def forward(self, x):
        self.calls += 1
        for layer in self.layers:
            x = layer(x) * self.gain if isinstance(layer, Gated) else layer(x)
        self.total += self.layers[-1](x).sum(0)
        return self.heads["a"][: self.repeats](x) + self.total

    @torch.jit.export
    def reset(self):
        self.total.zero_()
        return self.calls


@pytest.mark.parametrize("freeze", [False, True])
def test_state_containers_and_methods(freeze):
    model = Stack().eval()
    model.layers[1].register_forward_hook(lambda module, args, output: output + 1)
    compiled = jit.script(copy.deepcopy(model))
    compiled = jit.freeze(compiled) if freeze else compiled
    for _ in range(2):
        for _ in range(3):
            x = torch.randn(3, 4)
            assert_same(compiled(x), model(x))
        assert compiled.reset() == model.reset()
    assert compiled.calls == 6


def test_scripted_module_shares_tensors_and_nothing_else():
    model, x = Stack(), torch.randn(2, 4)
    scripted = jit.script(model).eval()
    assert model.training
    for _ in range(3):
        scripted(x)
    assert (model.calls, scripted.calls) == (0, 3)
    assert scripted.total is model.total
    assert list(scripted.state_dict()) == list(model.state_dict())
    assert "aten::sigmoid" in str(scripted.layers[0].graph)


def test_scripted_module_reads_its_weights_on_every_call():
    model, x = nn.Linear(70, 90), torch.randn(20, 70)
    scripted = jit.script(model)
    for _ in range(3):
        assert_same(scripted(x), model(x))
        model.weight.data.mul_(2)
        model.bias.data = torch.randn(90)


def test_frozen_module_keeps_its_weights_and_globals(monkeypatch):
    model, x = Stack().eval(), torch.randn(2, 4)
    frozen, expected = jit.freeze(jit.script(model)), copy.deepcopy(model)(x)
    model.layers[0].weight.zero_()
    monkeypatch.setitem(globals(), "GAIN", 100.0)
    assert_same(frozen(x), expected)


def test_weight_that_is_handed_out_stops_being_constant():
    model, x = nn.Linear(70, 90).eval(), torch.randn(20, 70)
    frozen = jit.freeze(jit.script(model), ["weight"])
    assert_same(frozen(x), model(x))
    frozen.weight.mul_(2)
    model.weight.mul_(2)
    assert_same(frozen(x), model(x))


def test_scalar_that_was_folded_may_change():
    class Scaled(nn.Linear):
        def forward(self, x, scale: float):
            return x @ (self.weight * scale).t()

    model, x = Scaled(70, 90).eval(), torch.randn(20, 70)
    frozen = jit.freeze(jit.script(model))
    assert len(jit.explain(frozen, x, 2.0).kernels) == 1
    for scale in (2.0, 3.0, 4.0, 2.0):
        assert_same(frozen(x, scale), model(x, scale))


def test_hook_on_every_module():
    with nn.modules.module.register_module_forward_hook(lambda module, args, output: output + 1):
        check(nn.Sequential(nn.ReLU(), nn.Tanh()), torch.randn(3))


def test_a_copy_keeps_an_attribute_that_hides_the_classes():
    class Scaled(nn.Module):
        scale = 1

        def __init__(self):
            super().__init__()
            self.scale = 2

        def forward(self, x):
            return x * self.scale

    assert copy.deepcopy(jit.freeze(jit.script(Scaled().eval())))(torch.ones(())) == 2


def test_transformer_layer():
    check(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), torch.randn(2, 5, 16), strides=False)


def test_freeze_refuses_what_it_cannot_take():
    with pytest.raises(jit.Error, match=r"eval\(\)"):
        jit.freeze(jit.script(nn.Linear(2, 2)))
    with pytest.raises(jit.Error, match="script"):
        jit.freeze(nn.Linear(2, 2).eval())
    with pytest.raises(jit.Error, match="ghost"):
        jit.freeze(jit.script(nn.Linear(2, 2).eval()), ["ghost"])


def test_convolution_with_reflected_padding():
    check(nn.Conv2d(2, 3, 3, padding=1, padding_mode="reflect"), torch.randn(1, 2, 5, 5))


def test_resnet():
    model, image = torchvision.models.resnet18(), torch.randn(2, 3, 75, 90)
    model(torch.randn(4, 3, 64, 64))  # moves the statistics of the batch norms
    expected, scripted = model.eval()(image), jit.script(model)
    frozen = jit.freeze(scripted)
    for compiled in (scripted, frozen):
        torch.testing.assert_close(compiled(image), expected, rtol=0, atol=1e-4 * expected.abs().max())
    # Batch norms, residuals and packing cost no launch.
    kinds = [launch.kind for launch in jit.explain(frozen, image).kernels]
    assert (kinds.count("convolution"), kinds.count("elementwise"), kinds.count("copy")) == (20, 0, 1)
