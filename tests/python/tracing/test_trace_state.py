"""A trace raises once Python's state that it has read changes, and `compile` traces again."""

import collections
import contextvars
import copy
import dataclasses
import enum
import functools
import gc
import itertools
import json
import logging
import operator
import os
import random
import sys
import threading
import time
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from reloading import load_here, load_in_torch, saved
from support import assert_same
from torch import nn
from tracing_support import GUARD, check_refused, line_of, rand

import rushlight as jit
from rushlight import _native

X = torch.tensor([1.0, -2.0, 3.0])
WORLD = """
SCALE, OTHER, CALLS, VERBOSE = 2.0, 0, 0, False
settings = types.ModuleType("settings")
settings.SCALE = settings.other = 2.0
items, shape, nested = [2.0, 3.0, 4.0], [3, 1], {"a": [{"b": 2.0, "c": 0}], "z": 0}
table, tags, queue = {"a": 2.0, "b": 3.0}, {"a", "b"}, collections.deque([2.0, 3.0])
ordered, view = collections.OrderedDict(a=2.0, b=3.0), types.MappingProxyType(table)
chained, counts = collections.ChainMap({}, table), collections.defaultdict(int)
array, matrix, tensor = np.full(3, 2, np.float32), np.arange(6.0).reshape(2, 3), torch.full((3,), 2.0)
local, variable = threading.local(), contextvars.ContextVar("variable", default=2.0)
local.scale = 2.0
log, logger = [], logging.getLogger("tests")
Mode = enum.Enum("Mode", "A B")
mode = Mode.A
layer = nn.Sequential(nn.Conv1d(1, 1, 1), nn.ReLU()).requires_grad_(False)
layer[0].weight.fill_(1), layer[0].bias.fill_(0.5)
hooked = nn.Identity()
hooked.register_forward_hook(lambda module, args, result: -result)

@dataclasses.dataclass
class Inner:
    scale: float = 2.0
    other: int = 0

@dataclasses.dataclass(slots=True)
class Outer:
    inner: Inner
    gain: float = 2.0
    other: int = 0

class Base:
    GAIN, UNUSED = 2.0, 0
    def __init__(self): self._hidden = 2.0
    def apply(self, x, by=2.0, *, plus=1.0): return x * by + plus
    def __call__(self, x): return x * 2
    def __getattr__(self, name): return table[name] if name in table else object.__getattribute__(self, name)
    @property
    def hidden(self): return self._hidden
    @classmethod
    def gain(cls): return cls.GAIN

class Derived(Base):
    def apply(self, x): return super().apply(x) + super().GAIN

config, thing, space = Outer(Inner()), Derived(), types.SimpleNamespace(scale=2.0, other=0)
dotted = type('Dotted', (dict,), {'__getattr__': dict.get})(a=2.0)
configs = [Inner(), Inner()]

def helper(x, factors=[2.0]): return x * SCALE * factors[0]
def describe(): return f"{OTHER} {json.dumps(nested)} {space}"
def numbers(): yield SCALE
def count():
    global CALLS
    CALLS += 1
def make(value):
    def assign(new):
        nonlocal value
        value = new
    return lambda x: x * value, assign
def kind_of(value):
    match value:
        case Inner(2.0): return 1
    return 0

closed, assign = make(2.0)
partial = functools.partial(Base.apply, thing, by=2.0)
cached = functools.cache(lambda name: table[name])
"""

# What the function returns, and a change that it would see.
READ = [
    ("x * SCALE", "SCALE = 5.0"),
    ("x.long() * OTHER + 1", "OTHER = 0.0"),
    ("helper(x)", "SCALE = 5.0"),
    ("x * sum(numbers())", "SCALE = 5.0"),
    ("x * eval('SCALE')", "SCALE = 5.0"),
    ("x * globals()['SCALE']", "SCALE = 5.0"),
    ("x * abs(-2)", "abs = lambda value: value"),
    ("x * settings.SCALE", "settings.SCALE = 5.0"),
    ("closed(x)", "assign(5.0)"),
    ("x * (mode is Mode.A)", "mode = Mode.B"),
    ("x * Derived.GAIN", "Base.GAIN = 5.0"),
    ("x * thing.GAIN", "Derived.GAIN = 5.0"),
    ("x * thing.GAIN", "thing.GAIN = 5.0"),
    ("x * thing.gain()", "Base.GAIN = 5.0"),
    ("x * Derived().GAIN", "Base.GAIN = 5.0"),
    ("thing.apply(x)", "Base.GAIN = 5.0"),
    ("thing.apply(x)", "thing.__class__ = Base"),
    ("x * thing.hidden", "thing._hidden = 5.0"),
    ("x * dotted.a", "dotted['a'] = 5.0"),
    ("x * memoryview(array)[0]", "array[0] = 5"),
    (
        "x * torch.backends.mkldnn.enabled",
        # PyTorch's operator database forbids setting a flag, once another test has imported it.
        "patch.setitem(torch.backends.disable_global_flags.__globals__, '__allow_nonbracketed_mutation_flag', True);"
        " patch.setattr(torch.backends.mkldnn, 'enabled', False)",
    ),
    ("x * path.exists()", "path.unlink()"),
    ("x * thing.a", "table['a'] = 5.0"),
    ("x * config.inner.scale", "config.inner.scale = 5.0"),
    ("x * config.inner.scale", "config.inner = Inner(5.0)"),
    ("x * config.gain", "config.gain = 5.0"),
    ("x * dataclasses.replace(config).gain", "config.gain = 5.0"),
    ("x * dataclasses.asdict(config)['inner']['scale']", "config.inner.scale = 5.0"),
    ("x * copy.copy(config.inner).scale", "config.inner.scale = 5.0"),
    ("x * copy.deepcopy(config).gain", "config.gain = 5.0"),
    ("x * operator.attrgetter('inner.scale')(config)", "config.inner.scale = 5.0"),
    ("x * functools.reduce(getattr, ['inner', 'scale'], config)", "config.inner.scale = 5.0"),
    ("x * float('{0.scale}'.format(space))", "space.scale = 5.0"),
    ("x * kind_of(config.inner)", "config.inner.scale = 5.0"),
    ("x * getattr(space, 'new', 1)", "space.new = 5.0"),
    ("x * vars(space)['scale']", "space.scale = 5.0"),
    ("x * sum(each.scale for each in configs)", "configs[1].scale = 5.0"),
    ("x * local.scale", "local.scale = 5.0"),
    ("x * variable.get()", "variable.set(5.0)"),
    ("x * items[1]", "items[1] = 5.0"),
    ("x * items[-1]", "items.append(5.0)"),
    ("x * sum(items[1:])", "items[2] = 5.0"),
    ("x * len(items)", "items.pop()"),
    ("x * max(*items)", "items[0] = 5.0"),
    ("x if log else -x", "log.append(0)"),
    ("x * (5.0 in items)", "items[0] = 5.0"),
    ("x * torch.tensor([items])", "items[0] = 5.0"),
    ("x.view(shape)", "shape.reverse()"),
    ("F.pad(x, shape)", "shape[0] = 0"),
    ("(x, nested)", "nested['a'][0]['c'] = 1"),
    ("x * nested['a'][0]['b']", "nested['a'][0]['b'] = 5.0"),
    ("x * table.get('c', 1)", "table['c'] = 5.0"),
    ("x * ('a' in table)", "del table['a']"),
    ("x * sum(table.values())", "table['b'] = 5.0"),
    ("x * len([*table])", "table['c'] = 5.0"),
    ("x * sum(map(table.get, 'ab'))", "table['b'] = 5.0"),
    ("x * (lambda a, b: b)(**table)", "table['b'] = 5.0"),
    ("x * view['a']", "table['a'] = 5.0"),
    ("x * chained['a']", "chained['a'] = 5.0"),
    ("x * next(iter(ordered.values()))", "ordered.move_to_end('a')"),
    ("x * counts['a']", "counts['a'] += 1"),
    ("x * ('c' in tags)", "tags.add('c')"),
    ("x * len(tags & {'c'})", "tags.add('c')"),
    ("x * queue[0]", "queue.rotate()"),
    ("x * cached('a')", "table['a'] = 5.0; cached.cache_clear()"),
    ("x * torch.from_numpy(array)", "array = array * 2"),
    ("x * torch.tensor(array)", "array[0] = 5"),
    ("x * float(array.sum())", "array += 1"),
    ("x * float(matrix[1, 2])", "matrix[1, 2] = 0"),
    ("x * torch.tensor(matrix[1])", "matrix[1, 2] = 0"),
    ("x * torch.tensor(np.sqrt(matrix.T)).sum()", "matrix[1, 2] = 0"),
    ("x * matrix.shape[0]", "matrix.resize((3, 2), refcheck=False)"),
    ("x * tensor", "tensor = tensor + 1"),
    ("x * getattr(tensor, 'gain', 1)", "tensor.gain = 5.0"),
    ("helper(x)", "helper = torch.neg"),
    ("helper(x)", "helper.__code__ = (lambda x, factors: -x).__code__"),
    ("helper(x)", "helper.__defaults__ = ([5.0],)"),
    ("helper(x)", "helper.__defaults__[0][0] = 5.0"),
    ("thing.apply(x)", "Base.apply.__kwdefaults__['plus'] = 5.0"),
    ("thing.apply(x)", "Base.apply = lambda self, x: -x"),
    ("thing(x)", "Derived.__call__ = lambda self, x: -x"),
    ("partial(x)", "partial.keywords['by'] = 5.0"),
    ("x * int(os.environ.get('TRACED_GAIN', 1))", "patch.setenv('TRACED_GAIN', '5')"),
    ("x * int(os.getenv('TRACED_LEVEL'))", "patch.setenv('TRACED_LEVEL', '5')"),
    ("x * float(path.read_text())", "path.write_text('50')"),
    ("layer(x[None])", "layer[0].stride = (2,)"),
    ("layer(x[None])", "layer[1] = nn.Tanh()"),
    ("layer(x[None])", "layer.append(nn.Tanh())"),
    ("hooked(x)", "hooked._forward_hooks = collections.OrderedDict()"),
    ("layer(x[None])", "layer[1].forward = torch.neg"),
    ("layer(x[None])", "layer[1].register_forward_hook(lambda module, args, result: -result)"),
    ("layer(x[None])", "patch.setattr(F, 'relu', lambda x, inplace: -x)"),
]

# The function's body, and a change that it would not see.
UNREAD = [
    ("return x * SCALE", "OTHER = 5; SCALE = 1.0 + len('a')"),
    ("return x * (SCALE if x.dim() else OTHER)", "OTHER = 5"),
    ("return x * settings.SCALE * thing.GAIN", "settings.other = Base.UNUSED = thing.new = 5"),
    ("return x * config.inner.scale * space.scale", "config.other = config.inner.other = space.other = 5"),
    ("return x * operator.attrgetter('inner.scale')(config)", "config.inner.other = 5"),
    ("return x * items[0] * table['a'] * table.get('a')", "items[1] = table['b'] = table['c'] = 5; items.append(0)"),
    ("return x * len(items) * ('a' in table) * ('a' in tags)", "items[0] = table['a'] = 5; tags.add('c')"),
    ("return x * nested['a'][0]['b']", "nested['z'] = nested['a'][0]['c'] = 5"),
    ("return x * dict(nested, more=1)['z'] * len(nested['a'] + [0])", "nested['a'][0]['c'] = 5"),
    ("return x * float(matrix[1, 2]) * matrix.shape[0]", "matrix[0] = 5"),
    ("return x * sum(items)", "items = list(items)"),
    ("return x * int(os.environ['TRACED_LEVEL'])", "patch.setenv('TRACED_GAIN', '5')"),
    ("print(OTHER, table)\n    return x", "OTHER = table['a'] = 5"),
    ("logger.warning('%s', describe())\n    return x", "OTHER = nested['z'] = space.other = 5"),
    ("logger.info(f'{config}')\n    return x", "config.other = 5; patch.setattr(logger, 'disabled', True)"),
    ("if VERBOSE:\n        print(OTHER)\n    return x", "VERBOSE = True"),
    (
        "text = f'{OTHER}'\n    for key in table:\n        logger.debug(text + key)\n    return x",
        "OTHER = table['c'] = 5",
    ),
    ("count()\n    if CALLS % 2:\n        logger.info(CALLS)\n    return x", "CALLS = 9"),
    ("count()\n    log.append(0)\n    counts['a'] += 1\n    space.other += 1\n    return x", "CALLS = 9; log.clear()"),
    ("space.other = 3\n    return x * space.other", "space.other = 5"),
    ("log.append(x * 2)\n    return log.pop()", "log.append(0)"),
    ("counts['n'] = counts.get('n', 0) + 1\n    return x", "counts['n'] = 9"),
    ("return layer(x[None])", "layer[0].note = 5; layer[0].bias = nn.Parameter(torch.ones(1), False); layer.cpu()"),
]


@pytest.fixture
def world(tmp_path, monkeypatch):
    """Gives the globals of a file that has the world, and a function `f` with some body."""

    def make(body):
        source, file = f"{WORLD}\ndef f(x):\n    {body}\n", tmp_path / "world.py"
        file.write_text(source)
        (tmp_path / "data").write_text("2")
        monkeypatch.setenv("TRACED_LEVEL", "2")
        used = (collections, contextvars, copy, dataclasses, enum, functools, json, logging, operator, os, threading)
        scope = {module.__name__: module for module in (*used, torch, types)}
        scope |= {"np": np, "nn": nn, "F": F, "patch": monkeypatch, "path": tmp_path / "data", "__name__": __name__}
        exec(compile(source, str(file), "exec"), scope)
        return scope

    return make


@pytest.mark.parametrize(("result", "change"), READ)
def test_a_change_to_what_was_read(world, result, change):
    scope = world(f"return {result}")
    function = scope["f"]
    traced, compiled, before = jit.trace(function, X), jit.compile(function), copy.deepcopy(function(X))
    assert_same([each(X) for each in (traced, compiled) * 3], [before] * 6, strides=False)
    exec(change, scope)
    after = function(X)
    with pytest.raises(AssertionError):
        assert_same(after, before, strides=False)
    with pytest.raises(RuntimeError, match=GUARD):
        traced(X)
    assert_same([compiled(X), compiled(X)], [after] * 2, strides=False)


@pytest.mark.parametrize(("body", "change"), UNREAD)
def test_a_change_to_what_was_not_read(world, body, change):
    scope = world(body)
    traces = [jit.trace(scope["f"], X), jit.traced(scope["f"])]
    traces[1](X)
    exec(change, scope)
    assert_same([trace(X) for trace in traces], [scope["f"](X)] * 2, strides=False)


def test_the_error_names_the_state_and_the_line_and_ends_with_the_change():
    gain, secret = 2.0, {"key": "hunter2"}

    def scale(x):
        y = x * len(secret["key"])
        return y * gain

    traced = jit.trace(scale, X)
    gain = 3.0
    with pytest.raises(RuntimeError, match=rf"`gain` is 2.0, at\n.*line {line_of(scale, 'y * gain')}"):
        traced(X)
    gain, secret["key"] = 2.0, "hunter3"
    with pytest.raises(RuntimeError, match=GUARD) as error:
        traced(X)
    assert "hunter" not in str(error.value)
    secret["key"] = "hunter" + str(2)
    assert_same(traced(X), scale(X))


def test_guards_hold_in_replayed_calls_and_inside_other_compiled_code():
    config = types.SimpleNamespace(gain=2.0)
    traced = jit.trace(lambda x: x * config.gain + 1, X)
    callers = [traced, jit.script(lambda x: traced(x) + 1), jit.trace(lambda x: traced(x) + 1, X)]
    for caller in callers:
        replayed = _native.replayed_calls()
        for _ in range(12):
            caller(X)
        assert _native.replayed_calls() > replayed

    @jit.script
    def change_and_call(x):
        config.gain = 3.0
        return traced(x)

    for caller in (change_and_call, *callers):
        with pytest.raises(RuntimeError, match=GUARD):
            caller(X)


class Block(nn.Module):
    GAIN = 2.0

    def __init__(self):
        super().__init__()
        self.config, self.scales, self.act = types.SimpleNamespace(sizes={"a": 2.0}), [2.0, 3.0], torch.relu
        self.verbose, self.rnn = False, nn.LSTM(3, 3)

    def forward(self, x):
        if self.verbose:
            print(self.config)
        return self.act(self.rnn(x[None])[0]) * self.config.sizes["a"] * self.scales[0] * self.GAIN


MODULE_CHANGES = {
    "config": lambda block: block.config.sizes.update(a=5.0),
    "new config": lambda block: setattr(block, "config", types.SimpleNamespace(sizes={"a": 5.0})),
    "list": lambda block: block.scales.reverse(),
    "function": lambda block: setattr(block, "act", torch.neg),
    "class attribute": lambda block: setattr(block, "GAIN", 5.0),
}


@pytest.mark.parametrize("change", MODULE_CHANGES)
@pytest.mark.parametrize("nested", [False, True])
def test_a_traced_module_and_each_copy_guard_their_own_state(change, nested):
    model = (nn.Sequential(Block()) if nested else Block()).eval()
    traced, expected = jit.trace(model, X), model(X)
    first, second = copy.deepcopy(traced), copy.deepcopy(traced)
    for changed, others in ((first, [second, traced, copy.copy(traced)]), (traced, [])):
        block = changed[0] if nested else changed
        block.verbose = True
        assert_same(changed.cpu().float()(X), expected)
        MODULE_CHANGES[change](block)
        for each in (changed, copy.deepcopy(changed)):
            with pytest.raises(RuntimeError, match=GUARD):
                each(X)
        assert_same([other(X) for other in others], [expected] * len(others))


@pytest.mark.parametrize("change", ["config", "list"])
def test_the_originals_containers_are_guarded_too(change):
    model = Block().eval()
    traced = jit.trace(model, X)
    assert_same(traced(X), model.train()(X))
    MODULE_CHANGES[change](model)
    with pytest.raises(RuntimeError, match=GUARD):
        traced(X)


def test_saving_and_freezing_fix_the_state(monkeypatch):
    model = Block().eval()
    traced, expected = jit.trace(model, X), model(X).detach()
    archive, is_portable = saved(traced)
    fixed = [jit.freeze(traced), load_here(archive), load_in_torch(archive)]
    monkeypatch.setattr(Block, "GAIN", 5.0)
    assert is_portable
    assert_same([each(X) for each in fixed], [expected] * 3, strides=False)
    for fix in (jit.freeze, saved):
        with pytest.raises(RuntimeError, match=GUARD):
            fix(traced)


def stepping():
    state = {"step": 0}

    def step(x):
        state["step"] += 1
        return x * state["step"]

    return step


def growing():
    history = []
    return lambda x: history.append(0) or x * len(history)


def cycling():
    config = types.SimpleNamespace(turn=0)

    def step(x):
        config.turn = config.turn % 2 + 1
        return x * config.turn

    return step


@pytest.mark.parametrize("make", [stepping, growing, cycling])
def test_code_that_changes_what_it_reads(make):
    with pytest.raises(jit.Error, match="changes what it has read"):
        jit.trace(make(), X, check_trace=False)
    for wrap in (jit.compile, jit.traced):
        fast, eager = wrap(make()), make()
        assert_same([fast(X) for _ in range(6)], [eager(X) for _ in range(6)])


@pytest.mark.parametrize("wrap", [jit.compile, jit.traced, lambda function: jit.trace(function, X)])
def test_a_cache_settles(wrap):
    cache, runs = {}, []

    def shifted(x):
        runs.append(None)
        if "ramp" not in cache:
            cache["ramp"] = torch.arange(3)
        return x + cache["ramp"]

    fast = wrap(shifted)
    assert_same([fast(X) for _ in range(6)], [X + torch.arange(3)] * 6)
    assert len(runs) <= 3


@pytest.mark.parametrize(
    ("source", "draw"),
    [
        (itertools.count(), next),
        ((n for n in range(9)), lambda source: sum(itertools.islice(source, 2))),
        (random.Random(0), lambda source: source.uniform(0, 1)),
        (np.random.default_rng(0), lambda source: source.normal()),
    ],
)
def test_using_up_a_source_is_refused(source, draw):
    with pytest.raises(jit.Error, match="it draws"):
        jit.compile(lambda x: x * draw(source))(X)


def test_what_the_run_makes_is_not_state():
    def busy(x):
        found, dice, weights = [], np.random.default_rng(0), np.zeros(3, np.float32)

        def visit(depth):
            found.append(x * len(found))
            return depth and visit(depth - 1)

        visit(3)
        weights[0] = dice.normal() + next(iter([1]))
        return found, torch.from_numpy(weights), weights.sum().item()

    assert_same(jit.trace(busy, rand(3))(X), busy(X))


@pytest.mark.parametrize("wrap", [jit.compile, lambda model: jit.trace(model, X)])
def test_guards_keep_nothing_alive(wrap):
    model = nn.Sequential(Block())
    fast, weight = wrap(model), weakref.ref(model[0].rnn.weight_ih_l0)
    fast(X)
    del model, fast
    gc.collect()
    assert weight() is None


def test_a_traced_module_is_freed_with_its_last_reference():
    gc.disable()
    try:
        traced = jit.trace(nn.Sequential(Block()), X)
        weight = weakref.ref(traced[0].rnn.weight_ih_l0)
        traced(X)
        del traced
        assert weight() is None
    finally:
        gc.enable()


def test_another_trace_function_goes_on_working():
    lines, gain, before = [], 2.0, sys.gettrace()

    def scale(x):
        return x * gain

    def watch(frame, event, argument):
        lines.append((event, frame.f_code))
        return watch

    sys.settrace(watch)
    try:
        traced = jit.trace(scale, X, check_trace=False)
        assert sys.gettrace() is watch
    finally:
        sys.settrace(before)
    assert [event for event, code in lines if code is scale.__code__] == ["call", "line", "return"]
    gain = 3.0
    with pytest.raises(RuntimeError, match=GUARD):
        traced(X)


def test_a_function_with_many_names():
    scope = {f"g{index}": 1 for index in range(300)}
    exec(f"def f(x):\n    return x * ({' + '.join(scope)})", scope)
    traced = jit.trace(scope["f"], X)
    scope["g299"] = 2
    with pytest.raises(RuntimeError, match="g299"):
        traced(X)


@pytest.mark.parametrize("share", [torch.from_numpy, torch.as_tensor])
def test_an_array_that_a_tensor_shares_is_read_in_each_call(share):
    table = np.ones((4, 3), np.float32)
    traced = jit.trace(lambda x: x * share(table)[1], X)
    loaded = load_here(saved(traced)[0])
    for _ in range(6):
        table += 1
        assert_same([traced(X), loaded(X)], [X * table[1, 0], X])


@pytest.mark.parametrize("wrap", [jit.compile, lambda model: jit.trace(model, X)])
def test_results_that_are_stored_outside_are_stored_in_each_call(wrap):
    features, losses, everything, notes, last = {}, [], [], types.SimpleNamespace(), None

    def keep(module, args, result):
        nonlocal last
        features["hidden"] = notes.hidden = last = result
        losses.append(result.sum().item())
        features.update(twice=result * 2)
        everything.extend([result])

    model = nn.Sequential(nn.ReLU(), nn.Tanh()).eval()
    model[0].register_forward_hook(keep)
    fast = wrap(model)
    losses.clear()
    for gain in (1.0, 2.0, 3.0):
        fast(X * gain)
        stored = [features["hidden"], notes.hidden, last, features["twice"] / 2, everything[-1]]
        assert_same(stored, [X.relu() * gain] * 5)
    assert losses == [4.0, 8.0, 12.0]
    if isinstance(fast, jit.ScriptModule):
        archive, is_portable = saved(fast)
        assert_same([is_portable, load_here(archive)(X), jit.freeze(fast)(X)], [True, *[X.relu().tanh()] * 2])


def test_results_keep_their_classes():
    class Output(dict):
        pass

    class Row(list):
        pass

    def function(x):
        return Output(sum=x + 1, more=collections.OrderedDict(row=Row([x]), shape=x.shape))

    traced = jit.trace(function, rand(2))
    for result in (traced(X), jit.script(lambda x: traced(x))(X), jit.trace(lambda x: traced(x), rand(2))(X)):
        assert_same(result, function(X))
        parts = (result, result["more"], *result["more"].values())
        assert [*map(type, parts)] == [Output, collections.OrderedDict, Row, torch.Size]
    assert_same(load_here(saved(traced)[0])(X), function(X))


def test_what_only_seems_to_serve_logging_is_guarded():
    state = types.SimpleNamespace(a=1, b=1, c=1, d=False)

    def function(x):
        y, gain = x.clone(), state.a
        print(gain, y.add_(state.b))
        for count in range(state.c + 1):
            print(count)
        if state.d:
            print("doubling")
            y = y * 2
        return y * gain * count

    traced = jit.trace(function, X)
    for name, value in dict(vars(state)).items():
        setattr(state, name, 5)
        with pytest.raises(RuntimeError, match=GUARD):
            traced(X)
        setattr(state, name, value)
    assert_same(traced(X), function(X))


def test_the_attributes_of_an_argument_are_guarded():
    def scale(x):
        return x * getattr(x, "gain", 1.0)

    two, three = X.clone(), X.clone()
    two.gain, three.gain = 2.0, 3.0
    for example in (X, two):
        traced, compiled = jit.trace(scale, example), jit.compile(scale)
        assert_same([traced(example) for _ in range(6)], [scale(example)] * 6)
        with pytest.raises(RuntimeError, match=GUARD):
            traced(three)
        assert_same([compiled(x) for x in (example, three, X)], [scale(x) for x in (example, three, X)])
    assert_same(load_in_torch(saved(jit.trace(scale, X))[0])(X), X)


def test_what_another_thread_reads_is_assumed():
    config = types.SimpleNamespace(gain=2.0)

    def scale(x):
        with ThreadPoolExecutor(1) as pool:
            return x * pool.submit(lambda: x.size(0) * config.gain).result()

    traced = jit.trace(scale, X)
    assert_same(traced(X), X * 6)
    with pytest.raises(RuntimeError, match=GUARD):
        traced(rand(2))
    config.gain = 3.0
    with pytest.raises(RuntimeError, match=GUARD):
        traced(X)


def test_modes_and_hooks_that_come_later_are_not_lost():
    def precise(x):
        with torch.autocast("cpu", enabled=False):
            return x @ x

    traced = jit.trace(precise, X)
    assert_same(load_in_torch(saved(traced)[0])(X), X @ X)
    with torch.autocast("cpu"), pytest.raises(RuntimeError, match="autocast"):
        traced(X)
    model = nn.Sequential(nn.Linear(3, 3))
    traced = jit.trace(model, X)
    with nn.modules.module.register_module_forward_hook(lambda *_: None), pytest.raises(RuntimeError, match=GUARD):
        traced(X)
    model[0].register_full_backward_hook(lambda *_: None)
    with pytest.raises(jit.Error, match="cannot trace|" + GUARD):
        jit.trace(model, X.clone().requires_grad_())


def test_the_clock_is_refused_where_it_reaches_the_result():
    def timed(x):
        start = time.perf_counter()
        y = x + 1
        print(time.perf_counter() - start)
        return y

    assert_same(jit.trace(timed, X)(X), X + 1)
    check_refused(lambda x: x * time.perf_counter_ns(), X, "clock")
