"""Inputs for the tests of tensor operators."""

import copy
import inspect
import math
import warnings

import pytest
import torch
from support import check, check_raises

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES = [torch.bool, *INTEGERS, *FLOATS]


def sample(*shape, dtype=torch.float32, seed=0):
    """Small values of both signs. Only bools hold zeros, so the others can serve as divisors."""
    generator = torch.Generator().manual_seed(seed)
    sign = torch.randint(2, shape, generator=generator) * 2 - 1
    if dtype == torch.bool:
        return sign > 0
    return ((torch.rand(shape, generator=generator, dtype=torch.float64) * 5 + 1) * sign).to(dtype)


def complex_sample(*shape):
    return torch.complex(sample(*shape), sample(*shape, seed=1))


def special_values(dtype=torch.float32):
    return torch.tensor([math.nan, math.inf, -math.inf, 0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.5, -7.0], dtype=dtype)


def channels_last(*shape):
    return sample(*shape).contiguous(memory_format=torch.channels_last)


def agree(function, *args):
    """The script gives what eager gives, be that a result or an exception."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            function(*copy.deepcopy(args))
        except (RuntimeError, IndexError, TypeError, ValueError):
            check_raises(function, *args)
        else:
            check(function, *args)


def cases(*functions):
    """Runs a test once for each lambda, under the name of its source."""
    names = [inspect.getsourcelines(function)[0][0].split(":", 1)[1].strip(" ,\n") for function in functions]
    return pytest.mark.parametrize("function", functions, ids=names)
