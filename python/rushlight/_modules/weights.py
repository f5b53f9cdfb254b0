"""The weights of frozen and loaded modules as torch tensors. Imported only by programs that have imported torch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from rushlight import _native


def hand_out(module: _native.Handle, name: str, is_parameter: bool) -> Any:
    """Gives the weight to Python, as the same object each time.

    From then on it is "lent": it is no longer a constant, and compiled code reads that object in each call.
    """
    with torch.inference_mode(False):
        weight, is_lent, needs_grad = _native.peek(module, name)
        if not is_lent:
            if needs_grad:
                weight = _native.host_leaf(module, name)  # earlier calls may have given it a gradient
            elif is_parameter:
                weight = nn.Parameter(weight, requires_grad=False)
            _native.lend(module, name, weight)
    return weight


def convert_weights(
    module: _native.Handle, roles: dict[str, str], convert: Callable[[Any], Any], get: Callable[[str], Any]
) -> None:
    """Implements `to`, `float` and the like. A weight that `convert` leaves alone stays a constant."""
    with torch.inference_mode(False), torch.no_grad():
        for name, role in roles.items():
            before, is_lent, _ = _native.peek(module, name)
            if before is None:
                continue
            after = convert(before)
            if not is_lent and after is before and before._version == 0 and not (before.is_cpu and before.is_shared()):
                continue
            if role == "parameter":
                after = _updated(get(name), after, convert)
            elif not is_lent:
                get(name)
            _native.hold(module, name, after)


def _updated(parameter: Any, data: Any, convert: Callable[[Any], Any]) -> Any:
    """Gives the parameter new data. It stays the same object if PyTorch allows, since an optimizer may hold it."""
    grad, parameter.grad = parameter.grad, None
    if torch._has_compatible_shallow_copy_type(parameter, data):
        parameter.data = data
    else:
        parameter = nn.Parameter(data, parameter.requires_grad)
    parameter.grad = None if grad is None else convert(grad)
    return parameter
