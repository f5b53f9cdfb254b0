"""Compares traces with eager PyTorch."""

import copy
import inspect

import pytest
import torch
from support import assert_same, outcome

import rushlight as jit

GUARD = "does not hold for this call"


def arguments(call):
    return call if isinstance(call, tuple) else (call,)


def check_trace(function, example, *calls, fails=()):
    """The trace gives what the function does for the example and the calls. A guard stops those in `fails`."""
    traced = jit.trace(function, copy.deepcopy(arguments(example)))
    for call in map(arguments, (example, *calls)):
        assert_same(outcome(traced, call), outcome(function, call), strides=False)
    for call in map(arguments, fails):
        with pytest.raises(RuntimeError, match=GUARD):
            outcome(traced, call)
    return traced


def check_steps(compile_module, module, *calls):
    """A module with state goes through the calls as a copy of it does."""
    compiled = compile_module(module)
    eager = copy.deepcopy(module)
    vars(eager).pop("forward", None)
    for call in map(arguments, calls):
        assert_same(outcome(compiled, call), outcome(eager, call), strides=False)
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
