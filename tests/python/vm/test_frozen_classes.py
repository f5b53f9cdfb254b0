"""Freezing fixes what the program reads through Python's classes, whose objects stay Python's own."""

import copy
import dataclasses
import enum
import gc
import sys
import typing
import weakref

import pytest
import torch
from calling import frozen
from reloading import load_here, saved
from support import assert_same
from torch import nn

import rushlight as jit

X = torch.tensor([1.0, -2.0])
GAIN = 2
HERE = sys.modules[__name__]


class Base:
    shift = 1

    def __call__(self, x):
        return x * GAIN + self.shift

    @property
    def size(self):
        return GAIN

    @staticmethod
    def plain(x):
        return x * GAIN

    @classmethod
    def build(cls, x):
        return x * cls.shift + GAIN


class Helper(Base):
    def __init__(self):
        self.own = GAIN

    def __call__(self, x):
        return super().__call__(x) + self.own

    def twice(self, x):
        return x * 2


class Pair(typing.NamedTuple):
    first: torch.Tensor

    def scaled(self):
        return self.first * GAIN

    @property
    def shifted(self):
        return self.first + GAIN


class Mode(enum.Enum):
    ON = 1

    def weigh(self, x):
        return x * GAIN


@dataclasses.dataclass
class Result:
    value: torch.Tensor

    def __post_init__(self):
        self.value = self.value * GAIN


@pytest.mark.filterwarnings("ignore:only Rushlight")
@pytest.mark.parametrize("route", [lambda module: module, copy.deepcopy, lambda module: load_here(saved(module)[0])])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: Helper()(x),
        lambda x: Helper().twice(x),
        lambda x: x * Helper().size,
        lambda x: x * Helper.shift,
        lambda x: Helper.plain(x) + Helper().plain(x),
        lambda x: Helper.build(x) + Helper().build(x),
        lambda x: Base.__call__(Helper(), x),
        lambda x: Pair(x).scaled() + Pair(x).shifted,
        lambda x: Mode.ON.weigh(x),
        lambda x: nn.LeakyReLU(GAIN)(x),
        lambda x: Result(x).value,
    ],
)
def test_a_later_change_is_not_seen(function, route, monkeypatch):
    expected, module = function(X), frozen(function)
    monkeypatch.setattr(HERE, "GAIN", 7)
    monkeypatch.setattr(Base, "shift", 5)
    monkeypatch.setattr(Base, "size", 9)
    monkeypatch.setattr(Helper, "twice", Base.__call__)
    module = route(module)
    for _ in range(4):
        assert_same(module(X), expected)
    assert_same(jit.script(function)(X), function(X))


def test_its_objects_are_of_the_real_class():
    result, is_helper = frozen(lambda x: (Result(x), type(Helper()) is Helper))(X)
    assert type(result) is Result
    assert is_helper


def test_a_method_sees_the_copy_of_a_global_that_the_module_changes():
    log = []

    class Reader:
        def count(self):
            return len(log)

    def function(x):
        log.append(1)
        return x * Reader().count()

    module = frozen(function)
    assert [module(X)[0].item() for _ in range(3)] == [1, 2, 3]


def test_an_attribute_of_a_class_that_the_program_assigns_stays_live():
    class Counted:
        made = 0

        def __init__(self):
            Counted.made += 1

    module = frozen(lambda x: x * Counted().made)
    assert [module(X)[0].item() for _ in range(3)] == [1, 2, 3]
    assert Counted.made == 3


def test_the_copies_go_with_the_module():
    class Local:
        def __call__(self, x):
            return x * GAIN

    module, reference = frozen(lambda x, kind=Local: kind()(x)), weakref.ref(Local)
    module(X)
    del module, Local
    for _ in range(3):
        gc.collect()
    assert reference() is None
