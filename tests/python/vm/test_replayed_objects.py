"""A call that makes objects, catches errors or looks at itself is replayed, and a replay misses no change."""

import collections
import contextvars
import copy
import dataclasses
import gc
import inspect
import weakref

import pytest
import torch
from calling import frozen
from torch.testing import assert_close

import rushlight as jit

X = torch.arange(4.0)


def warmed(function, *arguments, compile=jit.script):
    """The compiled function, once its calls are replayed."""
    compiled = compile(function)
    for _ in range(8):
        compiled(*arguments)
    before = jit._native.replayed_calls()
    compiled(*arguments)
    assert jit._native.replayed_calls() == before + 1, str(jit.explain(compiled, *arguments))
    return compiled


def check_often(compiled, function, *arguments):
    for _ in range(8):
        assert_close(compiled(*arguments), function(*arguments))


class Layer:
    def __init__(self, keys):
        self.keys, self.owner = keys, None


class Slotted:
    __slots__ = ("gain",)


@dataclasses.dataclass
class Output(collections.OrderedDict):
    logits: torch.Tensor
    layers: list

    def __post_init__(self):
        for field in dataclasses.fields(self)[:1]:
            super().__setitem__(field.name, getattr(self, field.name))


def make_output(x):
    layer, slotted = Layer(x + 1), Slotted()
    slotted.gain = x * 3
    output = Output(x * 2, [layer, layer, slotted])
    layer.owner = output
    return output


@pytest.mark.parametrize("compile", [jit.script, frozen])
def test_each_replay_gives_objects_of_its_own(compile):
    compiled = warmed(make_output, X, compile=compile)
    first, second = compiled(X), compiled(X + 1)
    for output, x in ((first, X), (second, X + 1)):
        assert type(output) is Output and list(output) == ["logits"] and output["logits"] is output.logits
        layer, again, slotted = output.layers
        assert layer is again and layer.owner is output
        assert_close((output.logits, layer.keys, slotted.gain), (x * 2, x + 1, x * 3))
    assert first.layers is not second.layers
    watcher = weakref.ref(first)
    del first, output, layer, again
    gc.collect()
    assert watcher() is None


def test_a_change_to_the_class_of_a_result(monkeypatch):
    compiled = warmed(make_output, X)
    monkeypatch.setattr(Layer, "__init__", lambda self, keys: setattr(self, "keys", -keys))
    assert_close(compiled(X).layers[0].keys, -X - 1)


def test_an_object_that_an_earlier_call_has_made():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = None

        def forward(self, x):
            if self.layer is None:
                self.layer = Layer(0)
            self.layer.keys += 1
            return x * self.layer.keys

    for compiled in (jit.script(Net()), jit.freeze(jit.script(Net().eval()))):
        check_often(compiled, Net(), X)


def test_an_object_that_a_frozen_module_has_made_and_only_reads():
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = None

        def forward(self, x):
            if self.layer is None:
                self.layer = Layer(2)
            return x * self.layer.keys

        @jit.export
        def change(self, keys: int):
            self.layer.keys = keys

    compiled = warmed(Net().eval(), X, compile=lambda net: jit.freeze(jit.script(net), ["change"]))
    compiled.change(5)
    check_often(compiled, lambda x: x * 5, X)
    compiled.layer.keys = 7
    check_often(compiled, lambda x: x * 7, X)


def test_a_slot():
    settings = Slotted()
    settings.gain = 2

    def f(x):
        return x * getattr(settings, "gain", 7)

    compiled = warmed(f, X)
    settings.gain = 3
    check_often(compiled, f, X)
    del settings.gain
    check_often(compiled, f, X)


def test_a_signature():
    def step(x, gain=2):
        return x

    def f(x):
        parameters = inspect.signature(step).parameters
        return x * parameters["gain"].default + len(parameters) + ("bias" in step.__code__.co_varnames)

    compiled = warmed(f, X)
    step.__defaults__ = (5,)
    check_often(compiled, f, X)
    step.__code__ = (lambda x, bias, gain: x).__code__
    check_often(compiled, f, X)
    step.__signature__ = inspect.signature(lambda gain=9: 0)
    check_often(compiled, f, X)


def test_a_caught_error():
    table = {}

    def pick():
        if not table:
            raise ValueError("empty")
        return table["gain"]

    def f(x):
        try:
            return x * pick()
        except ValueError:
            return x + 1
        except KeyError:
            return x + 2

    compiled = warmed(f, X)
    for key in ("other", "gain"):
        table[key] = 5
        check_often(compiled, f, X)


def test_a_caught_error_that_comes_from_data():
    def f(x, index):
        try:
            return x[index] * 2
        except IndexError:
            return x[:1] + 7

    compiled = jit.script(f)
    for index in (9, 1, 9):
        check_often(compiled, f, X, torch.tensor([index]))


def test_a_large_table_is_guarded_where_it_is_read():
    gains = {str(i): i for i in range(1000)}
    known = set(gains)
    settings = {"labels": list(range(1000)), "whole": False}

    def f(x):
        return x * gains.get("7", -1) + ("new" in known) + (sum(settings["labels"]) if settings["whole"] else 0)

    compiled = warmed(f, X)
    changes = (
        lambda: gains.update({"7": 3}),
        lambda: gains.pop("7"),
        lambda: known.add("new"),
        lambda: settings.update(whole=True),
        lambda: settings["labels"].__setitem__(500, 0),
    )
    for change in changes:
        change()
        check_often(compiled, f, X)


def test_a_set():
    kinds = {"scale"}

    def f(x):
        return x * 2 if "scale" in kinds else x + 1

    compiled = warmed(f, X)
    kinds.clear()
    check_often(compiled, f, X)


def test_a_deep_copy():
    settings = Layer([1, 2])

    def f(x):
        own = copy.deepcopy(copy.deepcopy(settings))
        own.keys.append(4)
        del own.owner
        return x * sum(own.keys)

    compiled = warmed(f, X)
    settings.keys[0] = 10
    check_often(compiled, f, X)
    assert vars(settings) == {"keys": [10, 2], "owner": None}


def test_the_id_of_a_result_and_of_an_argument():
    @jit.script
    def made(x):
        layer = Layer(x + 1)
        return layer, id(layer)

    @jit.script
    def given(x, items):
        return x + 1, id(items)

    results, lists = [made(X) for _ in range(8)], [[] for _ in range(8)]
    assert all(id(layer) == address for layer, address in results)
    assert all(given(X, items)[1] == id(items) for items in lists + lists[:1] * 8 + lists)


def test_a_list_keeps_its_id_when_python_gets_it():
    @jit.script
    def f(kept):
        items = [1]
        before = id(items)
        kept.append(items)
        return id(items) == before

    assert f([])


def test_an_attribute_that_a_tensor_lacks():
    def f(x):
        return x * getattr(x, "gain", 2)

    compiled = warmed(f, X)
    marked = X.clone()
    marked.gain = 5
    check_often(compiled, f, marked)


def test_a_collector_in_a_context_variable():
    collector = contextvars.ContextVar("collector")
    theirs = []

    def f(x, items):
        token = collector.set({"items": [] if items is None else items})
        collector.get()["items"].append(3)
        count = len(collector.get().pop("items"))
        collector.reset(token)
        return x * count

    compiled = warmed(f, X, None)
    for count in range(1, 9):
        assert_close(compiled(X, theirs), X * count)
