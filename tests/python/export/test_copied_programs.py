"""A frozen or reloaded program does what the original does, or `save` says why it cannot."""

import collections
import copy
import enum
import functools
import importlib
import io
import pickle
import sys
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from reloading import load_here, saved
from support import assert_same
from torch import nn

import rushlight as jit

X = torch.tensor([1.0, -2.0])
GAIN = 2


def reloaded(compiled):
    return load_here(saved(compiled)[0])


ROUTES = {
    "frozen": jit.freeze,
    "reloaded": reloaded,
    "frozen and reloaded": lambda module: reloaded(jit.freeze(module)),
    "reloaded and frozen": lambda module: jit.freeze(reloaded(module)),
    "reloaded twice": lambda module: reloaded(reloaded(module)),
    "frozen and copied": lambda module: copy.deepcopy(jit.freeze(module)),
}
MODELS = []


def model(cls):
    MODELS.append(cls)
    return cls


class Mixer(nn.Module):
    def forward(self, x):
        return self.mix(x, x + 1) * GAIN

    def mix(self, first, second=None):
        return first if second is None else 10 * first + second * self.width

    @property
    def width(self):
        return 3


@model
class ReachedBySuper(Mixer):
    def forward(self, x, *rest):
        return (lambda method: method(x))(super().forward) + super().width


def scaled(x):
    return x * getattr(scaled, "scale", 1)


scaled.scale = 5


@model
class FunctionWithAttributes(nn.Module):
    def forward(self, x, *rest):
        return scaled(x) + hasattr(scaled, "scale") + hasattr(scaled, "other")


@model
class AsksForParameters(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1), requires_grad=False)
        self.listed = [nn.Parameter(torch.ones(1), requires_grad=False)]
        self.register_buffer("shift", torch.ones(1))

    def forward(self, x, *rest):
        return [
            isinstance(value, nn.Parameter) for value in (self.scale, self.listed[0], self.shift, x, self.scale * 1)
        ]


@model
class PicksByName(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer0, self.layer1, self.activation = nn.Tanh(), nn.Sigmoid(), "softsign"

    def step_up(self, x):
        return x + GAIN

    def step_down(self, x):
        return x - GAIN

    def forward(self, x, *rest):
        for index in range(len(x)):
            x = getattr(self, f"layer{index}")(x)
            x = getattr(self, "step_" + ("up" if x.sum() > index else "down"))(x)
        return getattr(F, self.activation)(x)


class Vector:
    __slots__ = ("parts",)

    def __init__(self, *parts):
        self.parts = parts

    def __add__(self, other):
        return Vector(*[a + b for a, b in zip(self, other, strict=True)])

    def __radd__(self, other):
        return self

    def __iter__(self):
        yield from self.parts

    def __len__(self):
        return len(self.parts)

    def __eq__(self, other):
        return self.parts == other.parts

    def __hash__(self):
        return hash(self.parts)

    def __lt__(self, other):
        return self.parts < other.parts

    def __repr__(self):
        return f"Vector{self.parts}"

    @classmethod
    def zero(cls):
        return cls(0, 0)

    @staticmethod
    def size():
        return 2


class Mode(enum.Enum):
    SUM = 1
    MAX = 2

    def label(self):
        return self.name.lower()


@model
class UsesSpecialMethods(nn.Module):
    def __init__(self):
        super().__init__()
        self.names = {Vector(1, 2): "known"}
        self.labels = {Mode.SUM: 1, Mode.MAX: 2}

    def forward(self, x, *rest):
        total = sum([Vector(1, 0), Vector.zero(), Vector(0, 2)])
        ordered = sorted([total, Vector(0, 5)])
        modes = [(mode.label(), self.labels[mode], str(mode)) for mode in Mode]
        return (
            self.names[total],
            str(ordered),
            bool(Vector()),
            total.size(),
            max(ordered) == total,
            modes,
            Mode(2).value,
        )


class Lazy:
    def __init__(self):
        self.base = 3

    @functools.cached_property
    def double(self):
        return 2 * self.base

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return len(name)


@model
class UsesDescriptors(nn.Module):
    def __init__(self):
        super().__init__()
        self.lazy = Lazy()

    def forward(self, x, *rest):
        return self.lazy.double + self.lazy.missing + Lazy().double


class Settings(dict):
    def __missing__(self, key):
        return len(key)


NOTHING = (None, None)


@model
class KeepsClassesOfContainers(nn.Module):
    def __init__(self):
        super().__init__()
        self.shape, self.order, self.kinds = torch.Size([2, 3]), collections.OrderedDict(a=1, b=2), frozenset([1])
        self.settings, self.bounds = Settings(gain=3), NOTHING

    def forward(self, x, *rest):
        self.order.move_to_end("a")
        kinds = isinstance(self.shape, torch.Size), isinstance(self.kinds, frozenset), isinstance(self.settings, dict)
        found = self.settings["gain"], self.settings["absent"], list(self.settings.items())
        return kinds, found, list(self.order), self.shape.numel(), self.bounds is NOTHING


class Doubles(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.gain = GAIN
        return x * GAIN

    @staticmethod
    def backward(ctx, gradient):
        return gradient * ctx.gain * GAIN


@model
class TakesAGradient(nn.Module):
    def forward(self, x):
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(Doubles.apply(leaf).sum(), leaf)[0]


@model
class MakesLayers(nn.Module):
    def forward(self, x, *rest):
        return nn.Softmax(dim=0)(x) + nn.Dropout(0.0)(x)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("cls", MODELS)
def test_a_copy_does_what_the_original_does(cls, route):
    assert_same(ROUTES[route](jit.script(cls().eval()))(X), cls().eval()(X))


def test_freezing_fixes_the_globals_of_what_super_calls(monkeypatch):
    frozen, expected = jit.freeze(jit.script(ReachedBySuper().eval())), ReachedBySuper()(X)
    monkeypatch.setitem(globals(), "GAIN", 100)
    assert_same([frozen(X), reloaded(frozen)(X)], [expected] * 2)


def test_an_attribute_of_a_class_that_the_program_assigns():
    class Counts(nn.Module):
        calls = 0

        def forward(self):
            Counts.calls += 1
            return self.calls

    compiled = jit.script(Counts().eval())
    frozen = jit.freeze(compiled)
    assert [frozen(), frozen()] == [1, 2]
    with pytest.raises(jit.Error, match="class"):
        saved(compiled)


def test_a_setting_of_a_loaded_module_can_be_changed():
    steps = {"up": lambda x: x + GAIN, "down": lambda x: x - GAIN}

    class Switch(nn.Module):
        def __init__(self):
            super().__init__()
            self.step, self.squares = "up", False

        def forward(self, x, *rest):
            return steps.get(self.step, abs)(scaled(x) if self.squares else x)

    loaded = reloaded(jit.script(Switch()))
    loaded.step, loaded.squares = "down", True
    assert_same(loaded(X), X * 5 - 2)


def test_a_frozen_module_shows_a_tensor_that_it_writes_through_a_view():
    class Tally(nn.Module):
        def __init__(self):
            super().__init__()
            self.counts, self.sums = torch.zeros(2), torch.zeros(2)

        def forward(self, x):
            self.counts.view(1, 2)[0].add_(1)
            torch.add(x, x, out=self.sums)

    frozen = jit.freeze(jit.script(Tally().eval()))
    frozen(X)
    assert_same([frozen.counts, frozen.sums], [torch.ones(2), X * 2])


class Boxes:
    def __init__(self, corners):
        self.corners = corners

    def area(self):
        return self.corners.prod() * GAIN

    @property
    def first(self):
        return self.corners[0]

    def __len__(self):
        return len(self.corners)


def test_an_object_that_is_returned_keeps_its_methods():
    [boxes] = reloaded(jit.script(lambda x: [Boxes(x * 2)]))(X)
    assert_same([boxes.area(), boxes.first, len(boxes)], [Boxes(X * 2).area(), X[0] * 2, 2])


class Cached(jit.ScriptModule):
    def __init__(self):
        super().__init__()
        self.table = jit.Attribute(torch.zeros(2), torch.Tensor)

    @jit.script_method
    def __getstate__(self):
        return 3, self.training

    @jit.script_method
    def __setstate__(self, state: tuple[int, bool]):
        self.table = torch.full([2], float(state[0]))
        self.training = state[1]

    @jit.script_method
    def forward(self, x):
        return self.table + x


def test_a_subclass_of_script_module_restores_its_state():
    cached = Cached()
    assert_same([reloaded(cached)(X), reloaded(jit.script(nn.Sequential(cached)))(X), cached(X)], [X + 3, X + 3, X])


def test_an_attribute_of_a_weight_is_not_lost():
    class Scaled(nn.Linear):
        def forward(self, x):
            return x * getattr(self.weight, "scale", 1)

    module = Scaled(2, 2).eval()
    module.weight.scale = 3
    for route in (jit.freeze, saved):
        with pytest.raises(jit.Error, match="'scale'"):
            route(jit.script(module))


def test_a_frozen_complex_tensor_shares_memory_with_its_real_view():
    class Spins(nn.Module):
        def __init__(self):
            super().__init__()
            self.state = torch.zeros(2, dtype=torch.complex64)
            self.pairs = torch.view_as_real(self.state)

        def forward(self):
            self.pairs.add_(1)
            return self.state * 1

    assert_same(jit.freeze(jit.script(Spins().eval()))(), Spins()())


def test_a_later_hook_is_not_lost():
    loaded = reloaded(jit.script(nn.ReLU()))
    loaded.register_forward_hook(lambda module, args, result: result + 1)
    with pytest.raises(jit.Error, match="hook"):
        saved(loaded)


LIBRARY = """
import shlex

def parts(pattern):
    return len(shlex.split(pattern))

def always(x):
    try:
        return x.reshape(parts("a b"), -1)
    except ValueError:
        raise ValueError("no pattern")

def sometimes(x):
    return x.reshape(parts("a b"), -1) if x.dim() > 1 else x + 1

def either_way(x):
    return x * parts("a") if x.dim() > 1 else x * parts("a b")
"""


@pytest.fixture(params=["site-packages", "mine"])
def library(request, tmp_path, monkeypatch):
    (tmp_path / request.param).mkdir()
    (tmp_path / request.param / "patterns.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path / request.param)
    yield importlib.import_module("patterns")
    del sys.modules["patterns"]


class Applies(nn.Module):
    def __init__(self, function, is_on=True):
        super().__init__()
        self.function, self.is_on = function, is_on

    def forward(self, x):
        return self.function(x) if self.is_on else x


def test_a_file_that_would_always_raise_is_refused(library):
    for function in (library.always, library.either_way):
        for program in (function, nn.Sequential(nn.ReLU(), Applies(function))):
            with pytest.raises(jit.Error, match=r"(?s)calls Python.*patterns\.py"):
                saved(jit.script(program))
        assert_same(reloaded(jit.script(Applies(function, is_on=False)))(X), X)


def test_a_call_of_python_in_a_branch_is_saved_as_an_error(library):
    for function in (library.sometimes, lambda *values: library.sometimes(values[0])):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            loaded = jit.load(io.BytesIO(jit.script(function).save_to_buffer()))
        assert any("will raise" in str(each.message) and "patterns.py" in str(each.message) for each in caught)
        assert_same(loaded(X), X + 1)
        with pytest.raises(jit.Error, match="was not saved"):
            loaded(X[None])


class SometimesNumPy(nn.Module):
    def forward(self, x):
        return x * np.sum([1, 2]) if x.dim() > 1 else x


def test_pickling_keeps_a_branch_that_calls_python():
    assert pickle.loads(pickle.dumps(jit.script(SometimesNumPy())))._module.__class__ is SometimesNumPy


def test_a_branch_that_leads_into_a_large_library():
    class Loops(nn.Module):
        def __init__(self):
            super().__init__()
            self.loops = False

        def forward(self, x):
            if self.loops:
                [x] = torch.while_loop(lambda x: x.sum() < 9, lambda x: (x + 1,), (x,))
            return x * 2

    compiled = jit.script(Loops().eval())
    assert_same([jit.freeze(compiled)(X), reloaded(compiled)(X)], [X * 2] * 2)
