"""Programs that refer to themselves are freed once they are dropped, and never before."""

import gc
import io
import weakref

import numpy as np
import pytest
import torch
from torch import nn

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore:.*only Rushlight")


def depth_of(n: int):
    return 0 if n == 0 else 1 + depth_of(n - 1)


class Child(nn.Module):
    def __init__(self, parent):
        super().__init__()
        self.parents = [parent]

    def forward(self, x):
        return x * self.parents[0].gain


class Parent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = 2.0
        self.child = Child(self)
        self.kept = torch.zeros(3)

    def forward(self, x):
        self.kept = x
        return self.child(x) + depth_of(3)

    @jit.export
    def counter(self):
        return lambda n: depth_of(n) + depth_of(1)


def loaded():
    return jit.load(io.BytesIO(jit.script(Parent()).save_to_buffer()))


def frozen():
    return jit.freeze(jit.script(Parent().eval()))


@pytest.mark.parametrize("make", [loaded, frozen])
def test_a_dropped_module_lets_go_of_what_it_holds(make):
    module = make()
    x = np.ones(3, np.float32)
    for _ in range(4):
        assert module(x).tolist() == [5, 5, 5]
    held = weakref.ref(x)
    del x
    gc.collect()
    assert held() is not None
    assert module.kept.tolist() == [1, 1, 1]
    module(y := np.zeros(3, np.float32))
    held = weakref.ref(y)
    del module, y
    gc.collect()
    assert held() is None


def test_a_part_keeps_the_whole_alive():
    child, counter = loaded().child, loaded().counter()
    gc.collect()
    assert child(torch.ones(1)).item() == 2
    assert counter(4) == 5


def tree_of_dicts(x):
    root = {"value": x, "children": []}
    root["children"].append({"parent": root})


def list_in_a_tuple(x):
    items = [x]
    items += [(1, items)]


def closure_in_its_own_list(x):
    steps = []
    steps.append(lambda: (x, steps))


def lambda_that_names_itself(x):
    again = lambda n: x if n == 0 else again(n - 1)  # noqa: E731
    again(2)


class Link:
    def __init__(self, value):
        self.value = value
        self.neighbours = [self]
        self.read = self.get

    def get(self):
        return self.value


def objects_with_bound_methods(x):
    Link(x).neighbours.append(Link(x))


def generator_and_iterator(x):
    items = [x]
    items.append(item for item in items)
    items += [
        iter(items),
        enumerate(zip(reversed(items), map(len, items), filter(None, {1: items}.values()), strict=False)),
    ]


def ring_of_many(x):
    first = last = [x]
    for _ in range(2000):
        last.append(list(range(300)))
        last = last[-1]
    last.append(first)


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        self.function(x)
        return x.sum()


@pytest.mark.parametrize(
    "convert",
    [lambda module: module, jit.freeze, lambda module: jit.load(io.BytesIO(module.save_to_buffer()))],
    ids=["scripted", "frozen", "loaded"],
)
def test_cycles_that_a_call_forms_are_collected(convert):
    for function in (
        tree_of_dicts,
        list_in_a_tuple,
        closure_in_its_own_list,
        lambda_that_names_itself,
        objects_with_bound_methods,
        generator_and_iterator,
        ring_of_many,
    ):
        module, x = convert(jit.script(Calling(function).eval())), np.ones(3, np.float32)
        module(x)
        held = weakref.ref(x)
        del x
        if held() is not None:
            gc.collect()
        assert held() is None, function.__name__


def test_a_long_loop_collects_its_cycles_and_spares_those_in_use():
    def churn(make, alive):
        kept = {"name": "kept"}
        kept["self"] = [kept]
        for _ in range(1000):
            garbage = [make()]
            garbage.append(garbage)
            Link(make())
        return alive(), kept["self"][0]["self"][0]["name"]

    made = []

    @jit.ignore
    def make():
        made.append(weakref.ref(x := torch.ones(1)))
        return x

    @jit.ignore
    def alive():
        return sum(each() is not None for each in made)

    count, name = jit.script(churn)(make, alive)
    assert count < 200
    assert name == "kept"


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = None

    def forward(self, x):
        node = {"value": x, "links": []}
        node["links"].append(node)
        before, self.last = self.last, node
        return x if before is None else before["links"][0]["value"] + x


def test_a_cycle_in_a_modules_state_lasts_until_it_is_replaced():
    module = jit.freeze(jit.script(Remembering().eval()))
    module(x := np.ones(1, np.float32))
    held = weakref.ref(x)
    del x
    gc.collect()
    assert module(np.ones(1, np.float32)).item() == 2
    gc.collect()
    assert held() is None


@pytest.mark.parametrize("part", [lambda y: y, lambda y: y[1:]])
def test_a_hook_that_names_its_own_tensor_is_collected(part):
    def hooked(x, token):
        y = part(x * 2)
        y.register_hook(lambda gradient: gradient * y.detach() * token.item())
        return y.sum()

    x, token = torch.ones(3, requires_grad=True), torch.tensor(2.0)
    loss, held = jit.script(hooked)(x, token), weakref.ref(token)
    del token
    gc.collect()
    loss.backward()
    expected = torch.ones(3, requires_grad=True)
    hooked(expected, torch.tensor(2.0)).backward()
    assert torch.equal(x.grad, expected.grad)
    del loss
    gc.collect()
    assert held() is None


def guarded_rows(log, held):
    try:
        yield held
    finally:
        log.append(len(held))


def test_a_generator_in_a_cycle_is_closed_and_collected():
    def abandon(log, x):
        items = [x]
        items.append(guarded_rows(log, items))
        next(items[1])

    log, x = [], np.ones(3, np.float32)
    jit.script(abandon)(log, x)
    held = weakref.ref(x)
    del x
    gc.collect()
    assert log == [2]
    assert held() is None


def test_a_generator_that_python_drops_is_closed():
    log = []
    rows = jit.script(guarded_rows)(log, (1, 2, 3))
    next(rows)
    assert log == []
    del rows
    assert log == [3]


def closures_over_their_holder(x):
    box = Link(x)
    box.first, box.second = lambda: box.value, lambda: box.value + 1
    return box


def closure_in_a_list(x):
    items = [x]
    items.append(lambda: items[0])
    return items


def generator_over_its_holder(x):
    box = Link(x)
    box.rows = (box.value for _ in range(3))
    return box


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda x: Link(x), lambda box: box.read()),
        (closures_over_their_holder, lambda box: box.first()),
        (closure_in_a_list, lambda items: items[1]()),
        (generator_over_its_holder, lambda box: next(box.rows)),
        (lambda x: closures_over_their_holder(x).first, lambda first: first()),
    ],
)
def test_a_cycle_through_both_heaps_lasts_as_long_as_it_is_held(make, read):
    x = torch.ones(1)
    made, held = jit.script(make)(x), weakref.ref(x)
    del x
    for _ in range(2):
        gc.collect()
        assert read(made).data_ptr() == held().data_ptr()
    del made
    for _ in range(3):
        gc.collect()
    assert held() is None


def test_a_cycle_through_both_heaps_is_spared_while_a_frozen_module_holds_it():
    class Keeping(nn.Module):
        def __init__(self):
            super().__init__()
            self.kept = None

        def forward(self, x):
            if self.kept is not None:
                return self.kept()
            box = Link(x)
            self.kept = box.first = lambda: box.value
            return box

    module = jit.freeze(jit.script(Keeping().eval()))
    module(torch.ones(1))
    gc.collect()
    assert module(None).item() == 1
