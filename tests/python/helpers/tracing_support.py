"""Compares traces with eager PyTorch."""

import copy
import inspect

import pytest
import torch
from support import assert_same, check_saved, load_here, outcome, saved

import rushlight as jit

GUARD = "does not hold for this call"


def arguments(call):
    return call if isinstance(call, tuple) else (call,)


def check_trace(function, example, *calls, fails=(), reloads=True):
    """The trace gives what the function does for the example and the calls. A guard stops those in `fails`.

    So does a reloaded one, unless the identity of an argument matters, which another process cannot have.
    """
    traced = jit.trace(function, copy.deepcopy(arguments(example)))
    for call in map(arguments, (example, *calls)):
        expected = outcome(function, call)
        assert_same(outcome(traced, call), expected, strides=False)
    if reloads:
        check_saved(traced, call, expected)
    for call in map(arguments, fails):
        for compiled in (traced, load_here(saved(traced)[0])):
            with pytest.raises(RuntimeError, match=GUARD):
                outcome(compiled, call)
    return traced


def check_steps(compile_module, module, *calls):
    """A module with state goes through the calls as a copy of it does."""
    compiled = compile_module(module)
    eager = copy.deepcopy(module)
    vars(eager).pop("forward", None)
    reloaded = [load_here(saved(compiled)[0])] if isinstance(compiled, jit.ScriptModule) else []
    for call in map(arguments, calls):
        expected = outcome(eager, call)
        for each in (compiled, *reloaded):
            assert_same(outcome(each, call), expected, strides=False)
    assert_same(dict(compiled.state_dict()), dict(eager.state_dict()))
    return compiled


def check_refused(function, example, reason):
    with pytest.raises(jit.Error, match=reason) as error:
        jit.trace(function, example)
    return str(error.value)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(index for index, line in enumerate(lines) if text in line)


def rand(*shape):
    return torch.randn(shape)
