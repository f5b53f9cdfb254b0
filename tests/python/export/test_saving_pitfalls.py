"""Programs whose meaning is easily lost on the way to TorchScript, or into a snapshot."""

import collections
import collections.abc
import enum
import numbers
from typing import NamedTuple

import pytest
import torch
from reloading import load_here, load_in_torch, saved
from support import assert_same
from test_saving import V, case, check_reloaded
from torch import Tensor, nn

import rushlight as jit

PORTABLE, OURS = [], []
BOTH_WAYS = (V,), (-V,), (V,)


@case(PORTABLE, (V, "a"), (V, "b"))
def lists_in_a_dict_picked_at_run_time(x, key: str):
    groups = {"a": [x], "b": [x * 2]}
    groups[key].append(x)
    return len(groups["a"]), len(groups["b"])


@case(PORTABLE, *BOTH_WAYS)
def method_kept_in_a_variable(x):
    parts = [x]
    add = parts.append
    if x.sum() > 0:
        add(x * 2)
    return torch.cat(parts)


@case(OURS, *BOTH_WAYS)
def iterator_after_an_early_exit(x):
    limits = iter([0, 1, 9])
    for _, limit in enumerate(limits):
        if x.sum() > limit:
            break
    return list(limits)


@case(OURS, ({"a": 1},))
def view_of_a_dict_that_grows(table: dict[str, int]):
    keys = table.keys()
    table["b"] = 2
    return len(keys)


@case(PORTABLE, ([1, 2, 3], V), ([], -V), ([5], V))
def generator_expressions(sizes: list[int], x):
    squares = sum(n * n for n in sizes if n != 2)
    known = any(bool(x.sum() > limit) for limit in (9, 1))
    return squares, any(n > 4 for n in sizes), all(n < 3 for n in sizes), known, max((n for n in sizes), default=0)


def halves(x, count):
    for _ in range(count):
        x = x / 2
        yield x


@case(PORTABLE, *BOTH_WAYS)
def generator_of_a_known_length(x):
    return torch.stack([half + i for i, half in enumerate(halves(x, 3))])


@case(OURS, (V, 2), (V, 0))
def generator_of_an_unknown_length(x, count: int):
    return list(halves(x, count))


class Box:
    level = 1


@case(OURS, *BOTH_WAYS)
def attribute_that_hides_the_class(x):
    box = Box()
    if x.sum() > 0:
        box.level = None
    return box.level


@case(OURS, (3,), (0,))
def attribute_made_in_a_loop(count: int):
    box = Box()
    for _ in range(count):
        if not hasattr(box, "total"):
            box.total = 0
        box.total += 1
    return getattr(box, "total", -1)


class Interval(NamedTuple):
    low: Tensor
    high: Tensor

    def add(self, amount):
        return Interval(self.low + amount, self.high + amount)

    @property
    def width(self):
        return self.high - self.low


@case(PORTABLE, (V, 2), (V, 0))
def methods_of_named_tuples(x, count: int):
    found = [Interval(x, x * 2)]
    for _ in range(count):
        found.append(found[-1].add(1))
    return found[-1].width + found[-1].low, isinstance(found[-1], Interval)


@case(PORTABLE, (V, 3), (V, 0))
def forks(x, count: int):
    futures = [jit.fork(torch.mul, x, i) for i in range(count)]
    first = jit.fork(torch.sum, x, dim=0)
    return [jit.wait(future) for future in futures], first.wait()


@case(PORTABLE, (torch.arange(4),))
def stated_lists(x):
    flat: list[int] = x.tolist()
    return flat, jit.annotate(list[list[int]], x.view(2, 2).tolist())


@case(PORTABLE, (1, [2, 3]), (0, []))
def matching(kind: int, sizes: list[int]):
    match kind, sizes:
        case 1, [first, second]:
            return first * second
        case _:
            return -1


@case(OURS, ("a",), ("b",))
def default_dict(key: str):
    counts = collections.defaultdict(lambda: 5, a=1)
    return counts[key], len(counts)


@case(OURS, *BOTH_WAYS)
class DefaultDictAttribute(nn.Module):
    def __init__(self):
        super().__init__()
        self.counts = collections.defaultdict(int)

    def forward(self, x):
        self.counts["up" if x.sum() > 0 else "down"] += 1
        return dict(self.counts)


@case(OURS, *BOTH_WAYS)
class OlderReference(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("state", torch.ones(4))

    def forward(self, x):
        old = self._buffers["state"]
        self.state = self.state + x
        return old, self._buffers["state"]


@case(PORTABLE, *BOTH_WAYS)
class OwnState(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = 2

    @jit.export
    def __getstate__(self):
        return self.gain, self.training

    @jit.export
    def __setstate__(self, state: tuple[int, bool]):
        nn.Module.__init__(self)
        self.gain, self.training = state

    def forward(self, x):
        return x * self.gain


class Mode(enum.Enum):
    SUM = 1
    MEAN = 2


class Axis(enum.IntEnum):
    ROWS = 0
    COLUMNS = 1


class Tally:
    def __init__(self):
        self.count = 0


@jit.interface
class Step(nn.Module):
    def forward(self, x: Tensor) -> Tensor: ...


@case(PORTABLE, *BOTH_WAYS)
class AttributesOfEachKind(nn.Module):
    step: Step

    def __init__(self):
        super().__init__()
        self.mode, self.tally, self.step = Mode.MEAN, Tally(), nn.ReLU()

    def forward(self, x):
        self.tally.count += 1
        x = self.step.forward(x)
        return x.sum() if self.mode == Mode.SUM else x.mean() * self.tally.count * self.mode.value


@case(OURS, (Mode.SUM, Axis.ROWS), (Mode.MEAN, Axis.COLUMNS))
def enums_as_arguments(mode: Mode, axis: Axis):
    return mode is Mode.SUM, mode == Mode.MEAN, isinstance(mode, Mode), axis is Axis.ROWS, Axis(1 - axis).name


Sizes = list[int]


@case(OURS, (1,), ([1],), (2.5,), (None,))
def kinds(value, *rest):
    abstract = isinstance(value, numbers.Number), isinstance(value, collections.abc.Sequence)
    return abstract, type(value) is int, type(value) is type(None), jit.isinstance(value, Sizes) or len(rest)


@pytest.mark.parametrize(("program", "calls"), PORTABLE)
def test_portable(program, calls):
    check_reloaded(program, calls, portable=True)


@pytest.mark.parametrize(("program", "calls"), OURS)
def test_ours(program, calls):
    check_reloaded(program, calls, portable=False)


def test_a_tuple_stays_one_where_it_meets_a_list():
    loaded = load_here(saved(jit.script(lambda x: (1, 2) if x.sum() > 0 else [3]))[0])
    assert_same([loaded(V), loaded(-V)], [(1, 2), [3]])


def test_a_default_list_is_saved_as_it_is_by_then():
    def remember(x, seen=[]):  # noqa: B006
        seen.append(1)
        return x * len(seen)

    compiled = jit.script(lambda x: remember(x))
    compiled(V)
    loaded = load_here(saved(compiled)[0])
    assert_same([loaded(V), loaded(V)], [V * 2, V * 3])


def test_a_list_with_two_names_stays_one():
    class Twice(nn.Module):
        def __init__(self):
            super().__init__()
            self.seen, self.box = [0], Box()

        def forward(self, x):
            self.seen.append(1)
            return x * len(self.box.seen)

    compiled = jit.script(Twice())
    compiled.box.seen = compiled.seen
    archive, _ = saved(compiled)
    expected = [compiled(V), compiled(V)]
    for loaded in (load_here(archive), load_in_torch(archive)):
        assert_same([loaded(V), loaded(V)], expected)


HISTORY = [0]
CALLS = 0


def test_a_global_list_that_is_picked_at_run_time_is_still_changed():
    def note(x):
        (HISTORY if x.sum() > 0 else [1]).append(1)
        return len(HISTORY)

    loaded = load_here(saved(jit.script(note))[0])
    assert [loaded(V), loaded(-V), loaded(V)] == [2, 2, 3]


def calls_so_far():
    return CALLS


class Counts(nn.Module):
    def forward(self):
        return calls_so_far(), self.count(), calls_so_far()

    def count(self):
        global CALLS
        CALLS += 1


def test_a_global_that_is_assigned_stays_one_variable(monkeypatch):
    monkeypatch.setitem(globals(), "CALLS", 5)
    compiled = jit.script(Counts().eval())
    loaded = load_here(saved(compiled)[0])
    assert [loaded(), loaded(), CALLS] == [(5, None, 6), (6, None, 7), 5]
    assert load_here(saved(loaded)[0])() == (7, None, 8)
    assert [jit.freeze(compiled)(), CALLS] == [(5, None, 6), 6]


def test_a_nonlocal_of_several_functions_is_refused():
    count = 0

    def step():
        nonlocal count
        count += 1

    with pytest.raises(jit.Error, match="nonlocal variable count"):
        saved(jit.script(lambda: (step(), count)))


def test_the_machinery_of_torch_is_not_followed():
    class Holder(nn.Module):
        def __init__(self):
            super().__init__()
            self.operators = torch.ops, torch.ops.aten, torch.ops.aten.add.Tensor

        def forward(self, *parts):
            return parts[0] * len(self.operators)

    compiled = jit.script(Holder().eval())
    archive, _ = saved(compiled)
    assert len(archive) < 20_000
    assert_same([load_here(archive)(V), jit.freeze(compiled)(V)], [V * 3] * 2)
