"""The parts of a training step that are left to Python."""

from __future__ import annotations

import functools
from typing import Any

import torch


def left_to_python(function: Any, case: str = "") -> Any:
    """The function behind one of the standard library, which is never compiled. The warning names the case."""
    wrapper: Any = functools.singledispatch(function)
    wrapper.__qualname__ = f"{function.__qualname__} {case}".strip()
    return wrapper


def is_readable(tensor: Any) -> bool:
    """Whether Rushlight computes on the tensor. Compiled code has an operator in its place, which knows of GPUs."""
    return bool(tensor.is_cpu)


def is_plain(tensor: Any) -> bool:
    is_dense = (tensor.is_cpu or is_readable(tensor)) and tensor.layout == torch.strided
    return bool(is_dense and tensor.dtype in (torch.float32, torch.float64, torch.bfloat16, torch.float16))


OTHER_TENSORS = "on tensors that are sparse, complex or on a device that Rushlight does not compute on"
