"""Code that inspects the program runs in strict mode, freezes and saves."""

import collections
import contextvars
import copy
import dataclasses
import functools
import inspect
import logging
import os
import subprocess
import sys
import typing
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from reloading import load_here, saved
from support import assert_same
from torch import nn
from torch.testing import assert_close

import rushlight as jit

pytestmark = pytest.mark.filterwarnings("ignore:only Rushlight can load")

COMMAND = os.environ.get("RUSHLIGHT_TEST_COMMAND") or Path(sys.executable).parent / "rushlight"
X = torch.arange(4.0)


class Net(nn.Module):
    def __init__(self, function, **attributes):
        super().__init__()
        self.function = function
        vars(self).update(attributes)

    def step(self, x, gain=2.0):
        return x * gain

    def forward(self, x):
        return self.function(self, x)


def forms_of(module):
    scripted = jit.script(module.eval())
    frozen = jit.freeze(scripted)
    loaded = load_here(frozen.save_to_buffer())
    return scripted, frozen, load_here(scripted.save_to_buffer()), loaded, load_here(loaded.save_to_buffer())


def check(function, **attributes):
    module = Net(function, **attributes)
    for compiled in forms_of(module):
        for x in (X, X, X, X.repeat(2)):
            assert_close(compiled(x), module(x))


def test_a_signature():
    def f(net, x):
        parameters = inspect.signature(net.step).parameters
        return x * len(parameters) + parameters["gain"].default + ("self" in parameters)

    check(f)


def test_the_parts_of_a_method():
    check(lambda net, x: net.step.__func__(net.step.__self__, x))


@functools.lru_cache
def table(size):
    return torch.rand(size)


@functools.cache
def halves(shape, *, parts=2):
    return (parts, shape[0] // parts)


@functools.lru_cache(maxsize=2)
def doubled(x):
    return x * 2


def test_cached_functions():
    table(2)
    check(lambda net, x: x.view(halves(x.shape, parts=2))[0, :2] + table(2) + doubled(x + 1)[:2])


def test_a_cache_is_pythons_own():
    compiled = jit.script(lambda x: x + table(4))
    for _ in range(3):
        table.cache_clear()
        for _ in range(5):
            assert_close(compiled(X), X + table(4))


def test_a_miss_sees_what_the_call_has_stored():
    state = {}

    @functools.lru_cache
    def total(key):
        return state["x"].sum() + key

    @jit.script
    def f(x, key):
        state["x"] = x * 2
        return total(key)

    assert [f(X + key, key).item() for key in (0, 1, 0)] == [12, 21, 12]


def test_a_cache_hit_is_replayed():
    compiled = jit.script(lambda x: x * halves((8,))[1])
    before = jit._native.replayed_calls()
    for _ in range(20):
        assert_close(compiled(X), X * 4)
    assert jit._native.replayed_calls() > before


GAIN = contextvars.ContextVar("gain", default=1)


def with_gain(net, x):
    token = GAIN.set(x.size(0))
    try:
        inside = sum(x * GAIN.get() for _ in range(20))
    finally:
        GAIN.reset(token)
    return inside + GAIN.get()


def test_a_context_variable():
    check(with_gain)


def test_a_file_starts_with_the_value_that_is_set():
    context = contextvars.copy_context()
    context.run(GAIN.set, 5)
    for loaded in context.run(forms_of, Net(lambda net, x: x * GAIN.get() + GAIN.get(2)))[2:]:
        assert_close(loaded(X), X * 5 + 5)


def test_each_thread_has_its_own_context():
    loaded = forms_of(Net(with_gain))[2]
    inputs = [torch.ones(size) for size in range(1, 40)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(loaded, inputs)), [with_gain(None, x) for x in inputs])


LOGGER = logging.getLogger("a_library")


def test_logging(caplog):
    def f(net, x):
        LOGGER.debug("quiet")
        LOGGER.warning("%d values", len(x))
        return x

    scripted, frozen, *loaded = forms_of(Net(f))
    assert not caplog.messages
    for _ in range(4):
        scripted(X), frozen(X)
    assert caplog.messages == ["4 values"] * 8
    for compiled in (scripted, frozen, *loaded):
        caplog.clear()
        compiled(X)
        with caplog.at_level(logging.DEBUG, LOGGER.name):
            compiled(X)
        warning = (LOGGER.name, logging.WARNING, "4 values")
        assert caplog.record_tuples == [warning, (LOGGER.name, logging.DEBUG, "quiet"), warning]


def test_a_replay_follows_the_level(caplog):
    for compiled in forms_of(Net(lambda net, x: x * LOGGER.getEffectiveLevel() + LOGGER.isEnabledFor(20))):
        for level in (30, 10):
            with caplog.at_level(level, LOGGER.name):
                for _ in range(6):
                    assert_close(compiled(X), X * level + (level == 10))


def test_logging_where_there_are_no_loggers(tmp_path, capfd):
    def f(x):
        LOGGER.info("quiet")
        LOGGER.error("loud")
        return x + 1

    jit.script(f).save(path := tmp_path / "model.pt")
    np.save(tmp_path / "x.npy", X.numpy())
    command = subprocess.run([COMMAND, "run", path, tmp_path / "x.npy"], capture_output=True, text=True, check=True)
    assert command.stderr == "loud\n"
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert_close(torch.jit.load(path)(X), X + 1)
    shown = capfd.readouterr().err + "".join(str(warning.message) for warning in caught)
    assert "loud" in shown and "quiet" not in shown


def test_a_file_refuses_to_log_what_it_would_lose():
    loaded = forms_of(Net(lambda net, x: LOGGER.error("failed", extra={"size": len(x)})))[2]
    with pytest.raises(NotImplementedError, match="cannot log with extra"):
        loaded(X)


def test_a_variable_of_the_environment(monkeypatch):
    def f(net, x):
        return x * int(os.environ.get("A_LIBRARY_GAIN", "2"))

    scripted, frozen, *others = forms_of(Net(f))
    for compiled in (scripted, frozen, *others) * 4:
        assert_close(compiled(X), X * 2)
    monkeypatch.setenv("A_LIBRARY_GAIN", "3")
    assert_close((scripted(X), frozen(X)), (X * 3, X * 3))
    for loaded in (*others, load_here(scripted.save_to_buffer())):
        with pytest.raises(jit.Error, match="variable A_LIBRARY_GAIN"):
            loaded(X)


ALIASES = {"width": "size"}


class Config:
    def __init__(self):
        self.size, self.parts = 3, [1, (2, 3)]

    def __getattribute__(self, name):
        return super().__getattribute__(ALIASES.get(name, name))

    def __getattr__(self, name):
        if name != "spare":
            raise AttributeError(name)
        return 7

    def twice(self):
        return 2 * self.width


def test_a_class_that_reads_its_own_way():
    def f(net, x):
        other = copy.deepcopy(net.config)
        other.size = 5
        other.parts.append(4)
        found = other.width + net.config.twice() + getattr(net.config, "missing", 100) + net.config.spare
        return x * found + len(net.config.parts) + len(other.parts)

    check(f, config=Config())


@dataclasses.dataclass
class Output(collections.OrderedDict):
    first: torch.Tensor
    second: torch.Tensor = None

    def __post_init__(self):
        for field in dataclasses.fields(self):
            if getattr(self, field.name) is not None:
                self[field.name] = getattr(self, field.name)


class Stack(list):
    def top(self):
        return self[-1]


class Table(dict):
    def __missing__(self, key):
        return len(self)


def test_making_subclasses_of_containers():
    def f(net, x):
        stack, table = Stack([x]), Table({"a": 1}, b=2)
        stack.append(x + table["c"] + table["b"])
        return Output(stack.top() * len(stack))["first"]

    check(f)


def test_a_result_of_such_a_class():
    scripted, frozen, *loaded = forms_of(Net(lambda net, x: Output(x + 1)))
    for result in (scripted(X), frozen(X)):
        assert type(result) is Output and list(result) == ["first"] and result["first"] is result.first
    for result in (compiled(X) for compiled in (scripted, frozen, *loaded)):
        assert list(result.keys()) == ["first"] and result.second is None
        assert_close((result["first"], result.first), (X + 1, X + 1))


class Squares(Sequence):
    def __len__(self):
        return 3

    def __getitem__(self, index):
        return range(3)[index] ** 2


def test_what_a_sequence_inherits():
    check(lambda net, x: x * sum(net.squares) + (4 in net.squares) + (3 in net.squares), squares=Squares())


class Power(nn.Module):
    def __init__(self, exponent, inner=None):
        super().__init__()
        self.exponent, self.inner = exponent, inner

    def forward(self, x):
        return x**self.exponent + len(list(self.parameters())) if self.inner else x**self.exponent


def test_making_a_module():
    layer = nn.Linear(1, 1)
    assert_close(jit.script(lambda x: Power(2)(x) + Power(1, layer)(x))(X), X**2 + X + 2)


def test_only_what_has_run_is_saved_of_a_huge_program(tmp_path, monkeypatch):
    lines = [f"def f{i}(x):\n    return x + OFFSET\n" for i in range(1600)]
    calls = "".join(f"        x = f{i}(x)\n" for i in range(1600))
    text = f"OFFSET = 1\n{''.join(lines)}def rare(x):\n    if x.sum() > 0:\n{calls}    return x\n"
    text += "def entry(*given):\n    return rare(given[0]) if given[0].dim() > 1 else f7(given[0])\n"
    (tmp_path / "huge_library.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    import huge_library

    compiled = jit.script(huge_library.entry)
    with pytest.raises(jit.Error, match="call the compiled program with each kind of argument"):
        compiled.save_to_buffer()
    compiled(X)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        loaded = load_here(compiled.save_to_buffer())
    assert any("rare has not run" in str(warning.message) for warning in caught)
    assert_close(loaded(X), X + 1)
    with pytest.raises(jit.Error, match="rare was not saved"):
        loaded(X[None])


class Sides:
    def __init__(self):
        self.decoder_layers, self.layers, self.inner = 2, 5, Config()
        self.same_inner = self.inner

    def needs_python(self):
        return open(self.decoder_layers)


def test_the_parts_of_a_deep_copy_are_followed_apart():
    def f(net, x):
        other = copy.deepcopy(copy.deepcopy(net.sides))
        for key in list(other.__dict__):
            if key.startswith("decoder"):
                setattr(other, key[len("decoder") + 1 :], getattr(other, key))
        if hasattr(other, "absent"):
            other.needs_python()
        other.inner.size = 4
        return x * other.layers + other.same_inner.twice() + net.sides.inner.twice()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check(f, sides=Sides())
    assert not any("open" in str(warning.message) for warning in caught)


class Marked:
    pass


HINTS = {"size": int | None, "name": typing.Optional[str], "mode": typing.Literal["a", "b"]}  # noqa: UP045
NUMBER_OR_MARK = int | float | Marked


class Validating(nn.Module):
    def forward(self, x, n):
        kinds = [typing.get_origin(hint) is typing.Literal for hint in HINTS.values()]
        counts = [len(typing.get_args(hint)) for hint in HINTS.values()]
        tests = isinstance(n, NUMBER_OR_MARK), isinstance(Marked(), NUMBER_OR_MARK), isinstance(x, HINTS["size"])
        return x * sum(counts), kinds, tests


def test_a_union_or_a_literal_stays_what_it_is():
    model = Validating().eval()
    compiled = jit.script(model)
    for module in (compiled, jit.freeze(compiled), load_here(saved(compiled)[0])):
        for n in (3, "three"):
            assert_same(module(torch.ones(2), n), model(torch.ones(2), n))
    assert jit.script(lambda: HINTS["size"])() is HINTS["size"]


ABSTRACT = [typing.Sequence[int], typing.Mapping[str, int], typing.Callable[[int], str], type[Marked]]


class Counting(nn.Module):
    def forward(self, x):
        return x * 2, [len(typing.get_args(alias)) for alias in ABSTRACT], isinstance([x], typing.Sequence)


def test_an_alias_of_an_abstract_class_keeps_its_arguments():
    model = Counting().eval()
    compiled = jit.script(model)
    for module in (compiled, jit.freeze(compiled)):
        assert_same(module(torch.ones(2)), model(torch.ones(2)))
    assert jit.script(lambda: ABSTRACT[0])() is ABSTRACT[0]


class Box(typing.Generic[typing.AnyStr]):
    def __init__(self, text):
        self.text = text


TEXT_BOX, NUMBERS = Box[str], set[int]


def test_an_alias_keeps_its_arguments_and_makes_instances():
    def f(net, x):
        count = len(typing.get_args(TEXT_BOX)) + len(typing.get_args(NUMBERS))
        return x * count + len(TEXT_BOX(text="four").text) + len(NUMBERS([1, 1, 2]))

    check(f)


def test_an_alias_that_the_program_writes_keeps_its_arguments():
    def f(net, x):
        return x * len(typing.get_args(Box[str])) + len(Box[str]("four").text)

    check(f)


# Python compares them. A line warns of that only once, so not in each case.
@pytest.mark.filterwarnings("ignore:.*Python runs it")
@pytest.mark.parametrize("alias", [list[int], typing.List[int], dict[str, torch.Tensor]])  # noqa: UP006
def test_the_alias_of_a_container_looks_as_in_python(alias, monkeypatch):
    monkeypatch.delenv("RUSHLIGHT_STRICT", raising=False)
    same = alias.copy_with(alias.__args__) if hasattr(alias, "copy_with") else alias.__origin__[alias.__args__]

    assert jit.script(lambda: (str(alias), alias.__args__))() == (str(alias), alias.__args__)
    assert jit.script(lambda: alias == same)() is True


def test_a_log_record_names_the_programs_line(caplog):
    logger = logging.getLogger("lines")

    def inner(x):
        logger.warning("here")
        logger.warning("there", stacklevel=2)
        return x

    def outer(x):
        return inner(x) + 1

    places = []
    for function in (outer, jit.script(outer)):
        caplog.clear()
        function(torch.ones(1))
        places.append([(record.pathname, record.lineno, record.funcName) for record in caplog.records])
    assert places[0] == places[1] != []
