"""A value keeps its class and its overrides in compiled code, and on its way back to Python."""

import collections
import collections.abc
import copy
import enum
import functools
import io
import types
import warnings
from collections import Counter, OrderedDict, defaultdict
from typing import NamedTuple

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from reloading import saved
from support import assert_same, check
from torch import distributions, nn

import rushlight as jit


class Tagged(torch.Tensor):
    pass


class Odd(torch.Tensor):
    def __neg__(self):
        return self * 3

    def __add__(self, other):
        return torch.add(self, other) % 5

    def __len__(self):
        return 99

    def __iter__(self):
        return iter([1])

    def sum(self):
        return torch.sum(self) * 100

    @property
    def extra(self):
        return 4


class Weight(nn.Parameter):
    def twice(self):
        return self * 2

    @property
    def next(self):
        return self + 1


class Config(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Doubles(dict):
    def __missing__(self, key):
        return key * 2

    def __setitem__(self, key, value):
        super().__setitem__(key, value * 2)


class Ring(list):
    def __getitem__(self, index):
        return super().__getitem__(index % len(self))


class Offset(tuple):
    def __add__(self, other):
        return self[0] + other[0], self[1] + other[1]


class Vector(NamedTuple):
    a: int
    b: int

    def __sub__(self, other):
        return Vector(self.a - other.a, self.b - other.b)


class Long(NamedTuple):
    a: int

    def __len__(self):
        return 7


class Modular(int):
    def __add__(self, other):
        return (int(self) + other) % 5

    def __rmul__(self, other):
        return 42


class Metres(float):
    def km(self):
        return self / 1000


class Caseless(str):
    def __eq__(self, other):
        return str(self).lower() == other.lower()

    __hash__ = str.__hash__


class Level(enum.IntEnum):
    LOW = 1

    def __add__(self, other):
        return 100


class Spy:
    def __init__(self):
        self.a = 1

    def __getattribute__(self, name):
        return 7 if name == "a" else object.__getattribute__(self, name)


X = torch.tensor([1.0, -2.0])
TAGGED, ODD, WEIGHT = X.as_subclass(Tagged), X.as_subclass(Odd), Weight(X.clone(), requires_grad=False)
MARKED = X.clone()
MARKED.scale = 3.0
CONFIG, DOUBLES, RING, OFFSET = Config(a=1, b=Config(c=2)), Doubles(), Ring([1, 2, 3]), Offset((1, 2))
THREE, METRES, CASELESS, LONG, SPY = Modular(3), Metres(2000), Caseless("A"), Long(1), Spy()
ORDERED, FROZEN, SENTINEL, SHAPE = OrderedDict(a=1, b=2), frozenset([1, 2]), ("none",), torch.Size([2, 3])
TABLE, ONES, ORDER = np.array([[1.0, 2.0, 4.0], [3.0, 8.0, 5.0]]), np.ones(2, np.float32), np.array([1, 0])
DOUBLE, SINGLE, COUNT, BYTE, FLAG = np.float64(2), np.float32(0.1), np.int64(3), np.uint8(200), np.True_
LAYERS, STACK = nn.ModuleList([nn.ReLU(), nn.Tanh()]), nn.Sequential(nn.ReLU(), nn.Tanh())


def mark(x):
    y = x * 2
    y.tag = 5
    return y.tag, hasattr(y, "other"), (y + 1).sum()


def is_sentinel(value=SENTINEL):
    return value is SENTINEL


def frozen_sets():
    a = b = frozenset([1])
    a |= {2}
    return a, b, {a: 1}[frozenset([2, 1])], a - {1}, {1} | a, {1} in {b}


# These need nothing of Python's once they are saved.
PROXY = types.MappingProxyType({"a": 1, "b": 2})
SELF_CONTAINED = [
    lambda: (torch.add(2, 3), torch.sub(2.5, 1, alpha=2), torch.mul(True, 3), torch.div(X.size(0), 4)),
    lambda: (
        torch.device("cpu", 0),
        X.device == torch.device("cpu:0"),
        X.to("cpu:0").device,
        repr(torch.device("cuda:1")),
    ),
    lambda: (
        PROXY["a"],
        "b" in PROXY,
        len(PROXY),
        dict(PROXY),
        {**PROXY},
        list(PROXY.items()),
        isinstance(PROXY, dict),
    ),
    lambda: (X.shape, str(X.shape), X.shape[:1] * 2, tuple(X.shape), SHAPE, torch.broadcast_shapes((1,), (2,))),
    lambda: (isinstance((1,), torch.Size), isinstance(X.shape, torch.Size), isinstance(SHAPE, torch.Size)),
    lambda: (X.new(X.shape).shape, X.new((2, 3)), torch.FloatTensor(X.size()).shape),
    lambda: (OrderedDict(a=X), ORDERED, ORDERED.copy(), {"c": 1} | ORDERED, OrderedDict.fromkeys("ab")),
    lambda: (OrderedDict(b=2, a=1) == ORDERED, ORDERED == {"b": 2, "a": 1}, isinstance({}, OrderedDict)),
    lambda: (defaultdict(), type(defaultdict(int)) is defaultdict, defaultdict(list, a=[1])),
    lambda: (FROZEN, isinstance(FROZEN, set), isinstance(FROZEN, frozenset), {1, 2} == FROZEN),
    frozen_sets,
    lambda: ({1: 2}.items(), isinstance({}.keys(), list), {1: 2}.values() == [2]),
    lambda: [hasattr(value, "__len__") for value in ([], (), "", {}, 1, None, FROZEN, range(1), Vector(1, 2))],
    lambda: (hasattr([], "sum"), hasattr(1.5, "sqrt"), hasattr((1,), "_asdict"), hasattr(FROZEN, "add")),
    lambda: (X.layout, torch.channels_last, str(torch.strided), torch.contiguous_format or 5),
    lambda: (X.layout == torch.strided, X.layout is torch.strided, isinstance(torch.channels_last, int)),
    lambda: (DOUBLE, DOUBLE / 0, (-DOUBLE) ** 0.5, SINGLE * 3, SINGLE == 0.1, SINGLE + COUNT, f"{SINGLE!s}"),
    lambda: (BYTE + BYTE, BYTE // 0, BYTE / 3, -BYTE, ~FLAG, FLAG + FLAG, FLAG is True, isinstance(COUNT, int)),
    lambda: (torch.tensor(DOUBLE), torch.tensor([DOUBLE, 1.0]), torch.tensor(BYTE), X * DOUBLE, X.repeat(COUNT - 1)),
    lambda: (torch.from_numpy(TABLE), torch.tensor(TABLE), X.new_tensor(TABLE), X * ONES, X[ORDER]),
    lambda: (CONFIG.b.c, isinstance(CONFIG, dict), dict(**CONFIG)["a"], list(CONFIG), CONFIG.get("z", 3)),
    lambda: (DOUBLES[4], DOUBLES.get(4), RING[7], list(RING), [2] + RING, torch.tensor(RING)),  # noqa: RUF005
    lambda: (OFFSET + OFFSET, X.new_ones(OFFSET), OFFSET == (1, 2), {(1, 2): 3}[OFFSET], isinstance(OFFSET, tuple)),
    lambda: (tuple(Vector(3, 4) - Vector(1, 1)), len(LONG), LONG.a),
    lambda: (THREE + 4, 2 * THREE, X * THREE, THREE - 1, list(range(THREE)), THREE == 3, X.repeat([THREE])),
    lambda: (METRES.km(), METRES + 1, CASELESS == "a", CASELESS in ["a"], Level.LOW + 1, Level.LOW == 1),
    lambda: (is_sentinel(), is_sentinel(SENTINEL), is_sentinel((*SENTINEL,))),
    lambda: (isinstance(LAYERS[1:], nn.ModuleList), isinstance(STACK[1:], nn.Sequential), STACK[1:](X)),
    lambda: (functools.partial(max, 1).args, isinstance(functools.partial(max, 1), functools.partial)),
]
LIVE = [
    lambda: (PROXY, isinstance(PROXY, collections.abc.Mapping), isinstance(PROXY, types.MappingProxyType), repr(PROXY)),
    lambda: (MARKED * MARKED.scale, getattr(MARKED, "scale", 1.0), getattr(X, "scale", 1.0), hasattr(X, "svd")),
    lambda: (WEIGHT.twice(), WEIGHT.next, type(WEIGHT) is Weight, WEIGHT * 2),
    lambda: mark(X),
    lambda: (CONFIG, RING, OFFSET, THREE, METRES, CASELESS, repr(ORDERED), type(DOUBLE), DOUBLE.dtype),
    lambda: (isinstance(TABLE, torch.Tensor), isinstance(TABLE, np.ndarray), TABLE.size, TABLE.shape),
    lambda: (isinstance({}.keys(), collections.abc.KeysView), isinstance(DOUBLE, np.floating), SPY.a),
]
ON_THE_HOST = [
    lambda: (TAGGED * 2, F.relu(TAGGED), torch.cat([TAGGED, X]), type(TAGGED + 1) is Tagged),
    lambda: (-ODD, torch.neg(ODD), ODD + 4, torch.add(ODD, 4), ODD.sum(), len(ODD), list(ODD), ODD.extra),
    lambda: (TABLE.std(), TABLE.max(1)[1], TABLE.transpose(0, 1).shape, TABLE == 1, 2 * TABLE, X.numpy().std()),
    lambda: (X.long() * ONES, TABLE[:, 0] == X, torch.tensor([ONES, ONES])),
    lambda: (copy.copy(CONFIG), copy.deepcopy(RING), Counter("aab").most_common(1), Counter("a")["z"]),
    lambda: (torch.__version__ > "2.5.99", torch.__version__ < "10"),
]


def shown(function):
    """The text names each value's class."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = function()
    return [f"{type(item).__name__} {item!r}" for item in result]


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self):
        return self.function()


@pytest.mark.parametrize("function", SELF_CONTAINED + LIVE)
def test_scripted(function):
    assert shown(jit.script(function)) == shown(function)


@pytest.mark.parametrize("function", ON_THE_HOST)
def test_what_only_python_can_do_is_asked_of_python(function, monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_STRICT")
    assert shown(jit.script(function)) == shown(function)


@pytest.mark.parametrize("function", SELF_CONTAINED)
def test_frozen(function):
    assert shown(jit.freeze(jit.script(Calls(function).eval()))) == shown(function)


@pytest.mark.filterwarnings("ignore:only Rushlight", "ignore:the saved program will raise in a branch")
@pytest.mark.parametrize("function", SELF_CONTAINED)
def test_saved(function):
    assert shown(jit.load(io.BytesIO(jit.script(function).save_to_buffer()))) == shown(function)


def test_an_array_is_a_tensor_only_as_an_argument():
    def f(x, more):
        return x.std() + more["rows"][0].std(), TABLE.size

    got, size = jit.script(f)(TABLE, {"rows": [TABLE]})
    assert (got, size) == (pytest.approx(2 * TABLE.std(ddof=1)), 6)


def test_state_that_a_call_on_arrays_stores_is_a_tensor_in_the_next():
    class Running(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = None

        def forward(self, x):
            self.total = x * 1 if self.total is None else self.total.relu() + x
            return self.total

    compiled = jit.script(Running())
    assert [compiled(ONES)[0] for _ in range(3)] == [1, 2, 3]


def test_an_attribute_that_a_call_gives_a_tensor_reaches_python():
    def f(x):
        x.seen = True
        y = x + 1
        y.source = x
        return y

    x = torch.ones(2)
    assert jit.script(f)(x).source is x
    assert x.seen


@pytest.mark.parametrize(
    "make",
    [
        lambda x: distributions.Categorical(logits=x).log_prob(torch.tensor(0)),
        lambda x: distributions.LogNormal(x, 1.0).log_prob(x.exp() + 1),
        lambda x: distributions.Uniform(x, x * 2 + 9).log_prob(x + 0.5),
        lambda x: distributions.Independent(distributions.Normal(x, x.exp()), 1).entropy(),
        lambda x: distributions.TransformedDistribution(
            distributions.Normal(x, 1.0), distributions.TanhTransform()
        ).log_prob(x.tanh() / 2),
    ],
)
def test_a_gradient_passes_through_a_distribution(make, monkeypatch):
    def force(x):
        x = x.detach().requires_grad_(True)
        return torch.autograd.grad(make(x).sum(), x)[0]

    monkeypatch.delenv("RUSHLIGHT_STRICT")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_same(jit.script(force)(X), force(X))


def test_settings_that_numpy_computed_are_saved_for_torch_jit_too():
    class Scaled(nn.Module):
        def __init__(self):
            super().__init__()
            self.width, self.scale, self.is_on = np.prod([1, 2]), np.sqrt(2), np.True_

        def forward(self, x):
            x = x.view(-1, self.width) / self.scale
            return x[:, : self.width // 2] * COUNT + DOUBLE if self.is_on and x.size(1) == self.width else x

    x = torch.randn(4)
    assert saved(jit.script(Scaled()))[1]
    check(Scaled(), x)


def test_functions_of_two_sizes_give_tensors_in_torch_jit_too():
    def f(x):
        return torch.add(x.size(0), 1), torch.sub(x.size(0), 0.5), torch.mul(2, x.size(0)), torch.div(x.size(0), 2)

    assert saved(jit.script(f))[1]
    check(f, X)


@pytest.mark.parametrize("copy_of", [jit.freeze, saved])
@pytest.mark.parametrize(
    ("use", "cause"),
    [(lambda weight: isinstance(weight, Weight), "names Weight"), (lambda weight: weight.twice(), "twice")],
)
def test_a_copy_does_not_silently_lose_the_class_of_a_weight(use, cause, copy_of):
    class Holder(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = Weight(torch.ones(2))

        def forward(self, x):
            return x * use(self.weight)

    with pytest.raises(RuntimeError, match=cause):
        copy_of(jit.script(Holder().eval()))


@pytest.mark.parametrize(
    ("view", "copy_of"),
    [
        (lambda x: x.view(torch.int32), jit.freeze),
        (lambda x: x.view(torch.int32), saved),
        (torch.view_as_complex, saved),
    ],
)
def test_a_copy_does_not_silently_part_views_of_other_dtypes(view, copy_of):
    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("plain", torch.ones(2, 2))
            self.register_buffer("other", view(self.plain))

        def forward(self):
            self.plain += 1
            return self.other * 1

    with pytest.raises(RuntimeError, match="view the same memory"):
        copy_of(jit.script(Both().eval()))
