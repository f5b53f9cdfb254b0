"""Containers of modules and parameters, and the methods of nn.Module, inside compiled code."""

import itertools

import pytest
import torch
from support import assert_same, check
from torch import nn
from torch.nn.utils import parametrizations, parametrize

import rushlight as jit


class Zoo(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(3, 3) for _ in range(3))
        self.chain = nn.Sequential(self.layers[0], nn.Tanh(), nn.BatchNorm1d(3))
        self.named = nn.ModuleDict({"b": nn.ReLU(), "a": nn.Linear(3, 3)})
        self.gains = nn.ParameterList(torch.randn(3) for _ in range(3))
        self.shifts = nn.ParameterDict({"p": torch.randn(3), "q": torch.randn(3)})


class Lists(Zoo):
    def forward(self, x, i: int):
        for layer in reversed(self.layers):
            x = layer(x)
        for k, (layer, gain) in enumerate(zip(self.layers[1:], self.gains[::-1], strict=False)):
            x = layer(x) * gain + k
        for layer in itertools.chain(self.layers[:1], self.chain[1:], reversed(self.chain)):
            x = layer(x)
        x = self.layers[i](self.chain[:2](x)) + self.gains[i] + self.chain[-2:][0](x)
        return x, len(self.chain[1:]), self.layers[1] in self.layers, bool(self.layers), len(self.gains)


class Dicts(Zoo):
    def forward(self, x, i: int):
        key = "ab"[i]
        for name, layer in self.named.items():
            x = layer(x) + len(name)
        for (name, shift), layer in zip(self.shifts.items(), self.named.values(), strict=True):
            x = layer(x) + shift + self.shifts[name]
        x = self.named[key](x) + sum(self.shifts.values()) + self.shifts.get("r", 1)
        return x, list(self.named), list(self.shifts.keys()), key in self.named, "r" in self.shifts


class Walks(Zoo):
    def forward(self, x, i: int):
        names = [
            [name for name, _ in walk]
            for walk in (self.named_children(), self.named_modules(), self.named_parameters(), self.named_buffers())
        ]
        kinds = [module._get_name() for module in self.modules() if isinstance(module, nn.Linear)]
        for child in self.chain.children():
            x = child(x)
        total = sum(p.square().sum() for p in self.parameters()) + sum(b.sum() for b in self.buffers())
        return x + total, names, kinds, next(self.parameters()).dtype, self.get_submodule(f"layers.{i}")(x)


class MakesLayers(nn.Module):
    def forward(self, x, i: int):
        return nn.Softmax(dim=i)(nn.ReLU()(nn.Identity()(x))), nn.MaxPool1d(2)(x), nn.Flatten(0)(x)


class Caches(nn.Module):
    def forward(self, x, i: int):
        if not hasattr(self, "table"):
            self.register_buffer("table", torch.arange(3.0), persistent=False)
        self.table = self.table + i
        return x + self.table, [name for name, _ in self.named_buffers()]


@pytest.mark.parametrize("model", [Lists, Dicts, Walks, MakesLayers, Caches])
@pytest.mark.parametrize("i", [0, 1])
def test_model(model, i):
    check(model().eval(), torch.randn(2, 3), i)


def test_a_buffer_that_forward_registers_is_one():
    compiled = jit.script(Caches())
    for _ in range(2):
        compiled(torch.zeros(3), 1)
    assert_same(dict(compiled.named_buffers()), {"table": torch.arange(3.0) + 2})
    assert not compiled.state_dict()


class Symmetric(nn.Module):
    def forward(self, weight):
        return weight + weight.T


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "change",
    [
        lambda layer: parametrize.register_parametrization(layer, "weight", Symmetric()),
        parametrizations.weight_norm,
        parametrizations.spectral_norm,
        nn.utils.weight_norm,
        nn.utils.spectral_norm,
    ],
)
def test_weights_that_are_computed(change):
    layer, x = change(nn.Linear(3, 3)).eval(), torch.randn(2, 3)
    assert_same(jit.script(layer)(x), layer(x))
