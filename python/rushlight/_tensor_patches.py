"""Calls of a method that the program has replaced in torch.Tensor."""

from __future__ import annotations

import functools
import types
from typing import Any

from torch import Tensor

from rushlight import _source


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
