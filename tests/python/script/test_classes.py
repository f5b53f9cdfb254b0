"""Classes, dataclasses, enums, named tuples and exceptions in compiled code."""

import abc
import collections
import dataclasses
import enum
import functools
import gc
import traceback
import types
import weakref
from dataclasses import InitVar, dataclass, field
from typing import ClassVar, Generic, NamedTuple

import pytest
import torch
from support import assert_same, check, check_raises

import rushlight as jit


class Shape(abc.ABC):
    sides = 0

    def __init__(self, scale):
        super().__init__()
        self._scale = scale

    @property
    def scale(self):
        return self._scale

    @scale.setter
    def scale(self, value):
        self._scale = abs(value)

    @property
    def label(self):
        return type(self).__name__

    @staticmethod
    def unit():
        return 1.0

    @classmethod
    def make(cls, scale):
        return cls(scale)

    @abc.abstractmethod
    def area(self): ...


class Square(Shape):
    sides = 4

    @property
    def label(self):
        return super().label.lower()

    @classmethod
    def make(cls, scale):
        return super().make(scale * super().unit())

    @functools.cached_property
    def corners(self):
        return [self.sides]

    def area(self):
        return self.scale**2

    def __eq__(self, other):
        return self.scale == other.scale if isinstance(other, Square) else NotImplemented

    def __hash__(self):
        return 4


def inheritance(n):
    square = Square.make(n)
    square.scale = -square.scale - 1
    square.corners.append(n)
    same = square == Square(n + 1.0), square == 3, square != "a"
    return square.area(), square.label, square.unit(), square.corners, same, isinstance(square, Shape)


class Positive:
    def __set_name__(self, owner, name):
        self.name = name

    def __get__(self, instance, owner):
        return instance.__dict__[self.name]

    def __set__(self, instance, value):
        instance.__dict__[self.name] = max(value, 0)


class Doubling:
    width = Positive()

    def __setattr__(self, name, value):
        super().__setattr__(name, value * 2)

    def __getattr__(self, name):
        return name.upper()

    def __getitem__(self, index):
        return [self.a, self.width][index]


def attribute_protocols(n):
    thing = Doubling()
    thing.a = thing.b = n
    thing.width = -n
    del thing.b
    vars(thing)["c"] = 5
    return thing.a, thing.b, thing.c, list(thing), sorted(thing.__dict__)


class Slotted:
    __slots__ = ("x",)


def slots(n):
    thing = Slotted()
    before = hasattr(thing, "x")
    thing.x = n
    try:
        thing.y = n
    except AttributeError:
        return before, thing.x


def namespaces(n):
    space = types.SimpleNamespace(a=n, b=[n])
    space.c = space.a + 1
    return space.c, space == types.SimpleNamespace(a=n, b=[n], c=n + 1), repr(space)


@dataclass(order=True)
class Item:
    rank: int
    name: str = "item"
    tags: list = field(default_factory=list, compare=False)
    hidden: int = field(default=3, repr=False, init=False)
    boost: InitVar[int] = 0
    count: ClassVar[int] = 9

    def __post_init__(self, boost):
        self.rank += boost


@dataclass(frozen=True, slots=True)
class Key:
    row: int
    _: dataclasses.KW_ONLY
    column: int = 1

    def __post_init__(self):
        object.__setattr__(self, "row", abs(self.row))


@dataclass
class Special(Item):
    extra: Key = field(default_factory=lambda: Key(7))


def dataclass_methods(n):
    a, b = Item(n, boost=2), Item(name="z", rank=1)
    a.tags.append(n)
    return repr(a), str(b), a == b, a == Item(n + 2), a < b, a.count, a.hidden, [i.name for i in sorted([a, b])]


def frozen_dataclasses(n):
    key = Key(-n, column=2)
    try:
        key.row = 0
    except dataclasses.FrozenInstanceError as error:
        message = str(error)
    return key, {key: 1}[Key(n, column=2)], message, dataclasses.replace(key, column=5)


def dataclass_functions(n):
    special = Special(n)
    names = [part.name for part in dataclasses.fields(special)]
    return special, names, dataclasses.asdict(special), dataclasses.astuple(special), dataclasses.is_dataclass(n)


class Color(enum.Enum):
    RED = 1
    GREEN = 2
    CRIMSON = 1

    @property
    def is_warm(self):
        return self is Color.RED

    def other(self):
        return Color(3 - self.value)


def enums(n):
    color = Color(n % 2 + 1)
    shown = str(color), repr(color), f"{color:>12}", color.name, color.value
    compared = color == Color.RED, color is not Color.GREEN, color in (Color.RED,), color == 1, {color: 1}[color]
    whole = list(Color), len(Color), Color["GREEN"], list(Color.__members__), Color(color), color in Color
    return color, shown, compared, whole, color.is_warm, color.other(), isinstance(color, Color)


class Point(NamedTuple):
    x: int
    y: int = 2

    def add(self, other):
        return Point(self.x + other.x, self.y + other.y)

    def __mul__(self, times):
        return Point(self.x * times, self.y * times)

    def __str__(self):
        return f"<{self.x}>"

    @property
    def total(self):
        return self.x + self.y

    @classmethod
    def origin(cls):
        return cls(0, 0)


class Ordered(collections.namedtuple("Ordered", "low high")):
    def __new__(cls, a, b):
        return super().__new__(cls, min(a, b), max(a, b))


def named_tuples(n):
    point = Point(n).add(Point.origin()) * 2
    made = point._replace(y=7), point._asdict(), point._fields, Point._make([1, n]), Ordered(n, 2)
    return point, point.total, str(point), repr(point), made, isinstance(Ordered(1, 2), Point)


class Refusal(ValueError, KeyError):
    def __init__(self, code):
        super().__init__(f"code {code}")
        self.code = code

    def doubled(self):
        return self.code * 2


def user_exceptions(n):
    try:
        raise Refusal(n)
    except KeyError as error:
        return error.code, error.doubled(), error.args, type(error).__name__, type(error) is Refusal


def exception_details(n):
    try:
        try:
            {}[n]
        except LookupError as error:
            raise ValueError("outer", n) from error
    except Exception as error:
        cause = error.__cause__
        return error.args, repr(error), type(error), type(cause) is KeyError, cause.args, str(KeyError("a"))


def types_as_values(n):
    kinds = Generic, type(n), type(None), type([]).__name__, f"{float}", n.__class__ is int
    return kinds, isinstance(n, int | None), isinstance(None, (str, type(None))), sorted("bA", key=str.lower)


@pytest.mark.parametrize(
    "program",
    [
        inheritance,
        attribute_protocols,
        slots,
        namespaces,
        dataclass_methods,
        frozen_dataclasses,
        dataclass_functions,
        enums,
        named_tuples,
        user_exceptions,
        exception_details,
        types_as_values,
    ],
)
@pytest.mark.parametrize("n", [1, 4])
def test_program(program, n):
    check(program, n)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Color(7),
        lambda: Color["BLUE"],
        lambda: Item(),
        lambda: Key(1, 2),
        lambda: Item(1) < Key(1),
        lambda: Slotted(1),
        lambda: setattr(Square(1), "label", 2),
        lambda: Point(1)._replace(z=1),
    ],
)
def test_mistakes(mistake):
    check_raises(mistake)


def test_exception_keeps_its_class_its_cause_and_the_stack():
    def inner(code):
        try:
            return 1 // code
        except ZeroDivisionError as error:
            raise Refusal(code) from error

    with pytest.raises(Refusal) as caught:
        jit.script(lambda: inner(0))()
    assert caught.value.code == 0
    assert isinstance(caught.value.__cause__, ZeroDivisionError)
    assert "raise Refusal(code) from error" in "".join(traceback.format_exception(caught.value))


def test_objects_from_python_are_changed_in_place():
    def change(item, square):
        item.rank += 1
        del item.name
        square.scale = -3
        Item.count += 1
        return item.count

    item, square = Item(1, "own"), Square(1)
    assert jit.script(change)(item, square) == Item.count == 10
    Item.count = 9
    assert (item.rank, item.name, square.scale) == (2, "item", 3)


def test_script_class_of_torch():
    @torch.jit.script
    class Mean:
        def __init__(self, total: torch.Tensor):
            self.total = total
            self.count = 1

        def add(self, x: torch.Tensor):
            self.total = self.total + x
            self.count += 1

    def mean(x):
        result = Mean(x)
        result.add(x * 3)
        return result.total / result.count

    check(mean, torch.randn(3))


class Link:
    def __init__(self, value, previous):
        self.value = value
        self.previous = previous
        self.following = []
        if previous is not None:
            previous.following.append(self)


def test_tensors_fuse_through_objects():
    def through(x):
        return Link(Link(x * 2, None).value.exp(), None).value + 1

    assert len(jit.explain(jit.script(through), torch.randn(64)).kernels) == 1


def test_a_long_chain_of_objects_reaches_python_whole():
    def chain(count):
        link = None
        for value in range(count):
            link = Link(value, link)
        return link

    link, values = jit.script(chain)(20_000), []
    while link is not None:
        values.append(link.value)
        link = link.previous
    assert values == list(range(20_000))[::-1]


def test_objects_that_hold_each_other_are_released():
    def ring(payload):
        return Link(2, Link(payload, None)).value

    payload = Square(1)
    watcher = weakref.ref(payload)
    assert_same(jit.script(ring)(payload), 2)
    del payload
    gc.collect()
    assert watcher() is None
