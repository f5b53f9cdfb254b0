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
