"""A file holds what the program can reach, and nothing else of the process that wrote it."""

import dataclasses
import functools
import io
import os
import sys
import types
import zipfile

import pytest
import torch
from reloading import load_here, saved
from support import assert_same
from torch import nn

import rushlight as jit

SECRET = "marker-" + "of-a-secret"
X = torch.tensor([1.0, -2.0])

settings = types.ModuleType("settings")
settings.scale, settings.token = 3, SECRET
TABLE = {"scale": 3, "token": SECRET, "inner": {"scale": 4, "token": SECRET}}


@dataclasses.dataclass
class Config:
    scale: int = 3
    token: str = "public"
    calls: int = 0

    def upload(self):
        return SECRET


class Base:
    token = SECRET
    scale = 2


def contents_of(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as file:
        return b"".join(file.read(name) for name in file.namelist())


def field(owner, name):
    return getattr(owner, name)


def tokens(first, second, *, third):
    return len(second.token) + first.scale + third.scale


class Net(nn.Module):
    def __init__(self, body):
        super().__init__()
        self.config, self.other, self.base = Config(token=SECRET), Config(), Base()
        self.pair = [self.config, self.other]
        self.body = body

    def forward(self, x):
        return x * self.body(self)


class Guarded(Net):
    """TorchScript has no `try`."""

    def forward(self, x):
        try:
            return x * self.body(self)
        except IndexError:
            return x


def count_calls(net):
    net.config.calls += 1
    return net.config.calls


def gather(net):
    found = []
    for config in (net.config,):
        found.append(config)
    return sum(config.scale for config in found) + len(net.other.token)


BODIES = {
    "an attribute of another object": lambda net: net.config.scale + len(net.other.token),
    "an attribute of a class": lambda net: net.base.scale + len(net.other.token),
    "a module's member": lambda net: settings.scale + len(net.other.token),
    "a module as a value": lambda net: field(settings, "scale") + len(field(net.other, "token")),
    "sys.modules": lambda net: ("absent" in sys.modules) + ("torch" in sys.modules) + len(net.other.token),
    "one of sys.modules": lambda net: sys.modules["secret_settings"].scale + len(net.other.token),
    "a dict": lambda net: TABLE["scale"] + TABLE.get("inner")["scale"] + len(TABLE) + ("token" in TABLE),
    "one helper for both": lambda net: field(net.config, "scale") + len(field(net.other, "token")),
    "a computed name": lambda net: getattr(net.config, f"sc{'ale'}") + len(net.other.token),
    "hasattr": lambda net: hasattr(net.config, "token") + hasattr(net.config, "upload"),
    "vars": lambda net: vars(net.config)["scale"] + len(vars(net.config)),
    "a list": lambda net: net.pair[0].scale + len(net.pair[1].token),
    "starred arguments": lambda net: tokens(*(net.config, net.other), **{"third": net.config}),
    "a partial": lambda net: functools.partial(tokens, net.config, third=net.config)(net.other),
    "a closure": lambda net: (lambda config: lambda: config.scale)(net.config)() + len(net.other.token),
    "a dead branch": lambda net: len(net.config.token) if settings.scale > 5 else 2,
    "an object with state": count_calls,
    "a list that is filled": gather,
}


@pytest.mark.parametrize("kind", [Net, Guarded])
@pytest.mark.parametrize("name", BODIES)
def test_what_the_program_does_not_read_is_not_written(name, kind, monkeypatch):
    monkeypatch.setitem(sys.modules, "secret_settings", settings)
    monkeypatch.setitem(sys.modules, SECRET, settings)
    expected = kind(BODIES[name])(X)
    for route in (lambda module: module, jit.freeze):
        archive, _ = saved(route(jit.script(kind(BODIES[name]).eval())))
        assert SECRET.encode() not in contents_of(archive)
        assert os.path.dirname(__file__).encode() not in contents_of(archive)
        assert_same(load_here(archive)(X), expected)
        assert_same(load_here(saved(load_here(archive))[0])(X), expected)


@pytest.mark.parametrize(
    "body",
    [
        lambda net: len([name for name in sys.modules if name.startswith("torch")]),
        lambda net: len(vars(settings)),
    ],
)
@pytest.mark.parametrize("kind", [Net, Guarded])
def test_the_state_of_the_process_is_refused(body, kind):
    with pytest.raises(jit.Error, match=r"(?s)cannot be saved.*test_saved_secrets\.py"):
        saved(jit.script(kind(body)))


def test_a_member_of_a_python_module_with_an_unknown_name_is_refused():
    with pytest.raises(jit.Error, match="name that is not known"):
        saved(jit.script(lambda name, *rest: getattr(settings, name, None)))


def test_an_attribute_that_was_left_out_says_so():
    loaded = load_here(saved(jit.script(Guarded(BODIES["an attribute of another object"])))[0])
    assert loaded.config.scale == 3
    with pytest.raises(jit.Error, match=r"'token'.*does not read it"):
        _ = loaded.config.token


def test_a_trace_records_no_folder():
    def clipped(x):
        return x.reshape(int(x.shape[0]), 1) * 2 if x.sum() < 0 else x

    archive, _ = saved(jit.trace(clipped, (X,)))
    assert os.path.dirname(__file__).encode() not in contents_of(archive)
