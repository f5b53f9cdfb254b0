"""Calls of a method that the program has replaced in torch.Tensor."""

from __future__ import annotations

import functools
import types
from typing import Any

from torch import Tensor

from rushlight import _source

_SIGNS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor", "lshift", "rshift")
_OPERATORS = [f"__{form}{name}__" for name in _SIGNS for form in ("", "r", "i")]
_OPERATORS += [f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "invert", "getitem", "setitem")]


def has_patched_operators() -> bool:
    """Whether a sign such as `+` has another meaning for tensors, which PyTorch then has to give it."""
    members = [getattr(Tensor, name, None) for name in _OPERATORS]
    return any(member is not None and caller_of("", member) is not None for member in members)


def caller_of(name: str, member: Any) -> Any:
    """A function that takes the receiver of `.name(...)` and the arguments. None if the member is PyTorch's own."""
    if isinstance(member, types.FunctionType):
        return None if _source.is_framework_code(member) else functools.partial(_call, name, member, True)
    # What is no descriptor, such as a Mock, does not get the tensor.
    return None if hasattr(type(member), "__get__") else functools.partial(_call, name, member, False)


def _call(name: str, member: Any, binds: bool, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(receiver, Tensor):
        return getattr(receiver, name)(*args, **kwargs)
    return member(receiver, *args, **kwargs) if binds else member(*args, **kwargs)
