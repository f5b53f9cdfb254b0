"""Uses of a method or a property that the program has replaced in torch.Tensor."""

from __future__ import annotations

import functools
import types
from typing import Any

from torch import Tensor

from rushlight._source import finding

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
        return None if finding.is_framework_code(member) else functools.partial(_call, name, member, True)
    # What is no descriptor, such as a Mock, does not get the tensor.
    return None if hasattr(type(member), "__get__") else functools.partial(_call, name, member, False)


def reader_of(name: str, member: Any) -> Any:
    """A function that takes the receiver of `.name`. None if the member is PyTorch's own."""
    if isinstance(member, property):
        return None if caller_of(name, member.fget) is None else functools.partial(_read, name, member.fget, True)
    return None if hasattr(type(member), "__get__") else functools.partial(_read, name, member, False)


def _read(name: str, member: Any, is_getter: bool, receiver: Any, /) -> Any:
    if not isinstance(receiver, Tensor):
        return getattr(receiver, name)
    return member(receiver) if is_getter else member


def _call(name: str, member: Any, binds: bool, receiver: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not isinstance(receiver, Tensor):
        return getattr(receiver, name)(*args, **kwargs)
    return member(receiver, *args, **kwargs) if binds else member(*args, **kwargs)
