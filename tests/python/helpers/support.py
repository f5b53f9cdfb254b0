"""Compares compiled code with eager PyTorch."""

import copy
from unittest import mock

import pytest
import torch
from reloading import NeedsTorch, load_here, load_in_torch, run_alone, saved
from torch.utils._pytree import tree_all

import rushlight as jit

PLAIN = (torch.Tensor, bool, int, float, str)
TOLERANCES = {
    torch.float16: {"rtol": 4e-3, "atol": 2e-3},
    torch.bfloat16: {"rtol": 3e-2, "atol": 2e-2},
    torch.float32: {"rtol": 1e-4, "atol": 1e-5},
    torch.float64: {"rtol": 1e-9, "atol": 1e-10},
}


def strides_that_matter(tensor):
    return [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1 and tensor.numel()]


def assert_same(actual, expected, strides=True):
    """The same structure, types, dtypes, shapes, strides and values."""
    if isinstance(expected, torch.Tensor):
        assert isinstance(actual, torch.Tensor), f"{actual!r} is not a tensor"
        torch.testing.assert_close(actual, expected, equal_nan=True, **TOLERANCES.get(expected.dtype, {}))
        assert not strides or strides_that_matter(actual) == strides_that_matter(expected)
    elif isinstance(expected, dict):
        assert isinstance(actual, dict)
        assert list(actual) == list(expected)
        assert_same(list(actual.values()), list(expected.values()), strides)
    elif isinstance(expected, (list, tuple)):
        assert isinstance(actual, list if isinstance(expected, list) else tuple), f"{actual!r} instead of {expected!r}"
        assert len(actual) == len(expected), f"{actual!r} instead of {expected!r}"
        for got, want in zip(actual, expected, strict=True):
            assert_same(got, want, strides)
    else:
        assert type(actual) is type(expected), f"{actual!r} instead of {expected!r}"
        assert actual == (pytest.approx(expected, rel=1e-6, nan_ok=True) if isinstance(expected, float) else expected)


def with_kernels(function):
    """Small graphs go to the plain evaluator at first, but a call that is explained is always planned."""

    def run(*args, **kwargs):
        results = []
        jit.explain(lambda: results.append(function(*args, **kwargs)))
        return results[0]

    return run


def both_ways(function):
    return jit.script(function, optimize=False), with_kernels(jit.script(function))


def outcome(function, args):
    """The result of a call on copies of the arguments, and those copies afterwards."""
    args = copy.deepcopy(args)
    return function(*args), args


def check(function, *args, strides=True):
    """A function, a lambda or a module gives what it gives in eager mode, and leaves its arguments the same."""
    expected = outcome(copy.deepcopy(function), args)
    for optimize in (False, True):
        compiled = jit.script(copy.deepcopy(function), optimize=optimize)
        assert_same(outcome(with_kernels(compiled) if optimize else compiled, args), expected, strides)
    check_saved(jit.script(copy.deepcopy(function)), args, expected)


def check_saved(compiled, args, expected, method="__call__"):
    """After a reload, one call gives the `expected` outcome: with no PyTorch, and in torch.jit if it loads there."""
    try:
        archive, is_portable = saved(compiled)
    except jit.Error as error:
        assert "calls Python" in str(error)
        return
    is_plain = tree_all(lambda leaf: leaf is None or type(leaf) in PLAIN, (args, expected))
    try:
        if not is_plain or torch.get_default_dtype() != torch.float32:
            raise NeedsTorch
        [actual] = run_alone(archive, [(method, copy.deepcopy(args))])
    except NeedsTorch:
        actual = outcome(getattr(load_here(archive), method), args)
    if is_plain or tree_all(needs_no_class, expected):
        assert_same(actual, expected, strides=False)
    if is_portable:
        loaded = getattr(load_in_torch(archive), method)
        # There an argument with no annotation is a tensor, and what a call does to a list stays unseen.
        if is_plain and all(isinstance(argument, torch.Tensor) for argument in args):
            # The hooks on every module are in the file already.
            no_hooks = mock.patch.dict(torch.nn.modules.module._global_forward_hooks, clear=True)
            with torch.jit.optimized_execution(False), no_hooks:
                assert_same(as_lists(outcome(loaded, args)), as_lists(expected), strides=False)


def needs_no_class(value):
    """Loading imports nothing, so any other class comes back as a stand-in, and so do its objects."""
    return (value if isinstance(value, type) else type(value)).__module__ in ("builtins", "torch")


def as_lists(value):
    """TorchScript gives lists where PyTorch gives tuples of unknown length."""
    if isinstance(value, (list, tuple)):
        return [as_lists(item) for item in value]
    return {key: as_lists(item) for key, item in value.items()} if isinstance(value, dict) else value


def check_raises(function, *args):
    """It raises what it raises in eager mode."""
    with pytest.raises(Exception) as eager:
        outcome(function, args)
    built_in = next(cls for cls in eager.type.__mro__ if cls.__module__ == "builtins")
    for compiled in both_ways(function):
        with pytest.raises(RuntimeError if built_in is NotImplementedError else built_in):
            outcome(compiled, args)
