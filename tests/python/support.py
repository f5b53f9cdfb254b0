"""Compares compiled code with eager PyTorch."""

import copy

import pytest
import torch

import rushlight as jit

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


def check_raises(function, *args):
    """It raises what it raises in eager mode."""
    with pytest.raises(Exception) as eager:
        outcome(function, args)
    built_in = next(cls for cls in eager.type.__mro__ if cls.__module__ == "builtins")
    for compiled in both_ways(function):
        with pytest.raises(RuntimeError if built_in is NotImplementedError else built_in):
            outcome(compiled, args)
