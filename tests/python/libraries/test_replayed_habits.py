"""The habits of large libraries do not keep a call from being replayed, and a replay sees what they see."""

import contextvars
import os

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import rushlight as jit

X = torch.arange(4.0)
MODE = contextvars.ContextVar("mode", default=None)


def check_replayed(compiled, function, *arguments):
    before = jit._native.replayed_calls()
    for _ in range(12):
        assert_close(compiled(*arguments), function(*arguments))
    assert jit._native.replayed_calls() > before


def gain():
    return (MODE.get() or {}).get("gain", 1)


def test_a_context_variable_that_is_reset():
    def f(x):
        token = MODE.set({"gain": gain() + 1})
        try:
            x = x * gain()
        finally:
            MODE.reset(token)
        return x + gain()

    def under(value):
        MODE.set(value)
        check_replayed(compiled, f, X)
        assert MODE.get() is value

    compiled = jit.script(f)
    check_replayed(compiled, f, X)
    for value in ({"gain": 3}, {"gain": 5}):
        contextvars.copy_context().run(under, value)
    assert MODE not in contextvars.copy_context()


def test_a_context_variable_that_stays_set():
    @jit.script
    def enter(x):
        return x + 1, MODE.set(7)

    @jit.script
    def leave(x, token):
        MODE.reset(token)
        return x + 1

    @jit.script
    def set_for_good(x):
        MODE.set(8)
        return x + 1

    for _ in range(12):
        token = enter(X)[1]
        assert type(token) is contextvars.Token and MODE.get() == 7
        leave(X, token)
        assert MODE.get() is None
        context = contextvars.copy_context()
        context.run(set_for_good, X)
        assert context[MODE] == 8


def test_the_errors_of_a_context_variable():
    bare = contextvars.ContextVar("bare")

    def twice():
        token = bare.set(1)
        bare.reset(token)
        bare.reset(token)

    with pytest.raises(RuntimeError, match="already been used"):
        jit.script(twice)()
    with pytest.raises(LookupError):
        jit.script(lambda: bare.get())()


def test_names_and_tables():
    class Settings:
        pass

    def helper():
        pass

    def f(x, settings):
        names = helper.__name__ + settings.__class__.__name__
        return x * len(names) + settings.__dict__.get("shift", 0) + getattr(helper, "extra", 0)

    compiled, settings = jit.script(f), Settings()
    check_replayed(compiled, f, X, settings)
    for owner, name, value in (
        (helper, "__name__", "h"),
        (Settings, "__name__", "S"),
        (settings, "shift", 2),
        (helper, "extra", 3),
    ):
        setattr(owner, name, value)
        for _ in range(12):
            assert_close(compiled(X, settings), f(X, settings))


def test_the_id_of_an_object_is_pythons():
    layers = [nn.ReLU(), nn.ReLU()]
    gains = {id(layer): index + 2 for index, layer in enumerate(layers)}

    def f(x, layer):
        return x * gains[id(layer)]

    compiled = jit.script(f)
    for layer in layers:
        check_replayed(compiled, f, X, layer)


def test_a_variable_that_is_not_set(monkeypatch):
    def f(x):
        return x * int(os.environ.get("A_LIBRARY_GAIN", "2"))

    check_replayed(compiled := jit.script(f), f, X)
    monkeypatch.setenv("A_LIBRARY_GAIN", "3")
    assert_close(compiled(X), X * 3)
