"""What is compiled in place of PyTorch's functions that clear and clip gradients."""

from __future__ import annotations

import types
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from rushlight._standins.training_in_python import OTHER_TENSORS, is_plain, left_to_python


def _zero_grad(parameter: Any, set_to_none: bool) -> None:
    if set_to_none:
        parameter.grad = None
    elif parameter.grad is not None:
        if parameter.grad.requires_grad:
            parameter.grad = parameter.grad.detach()
        parameter.grad.zero_()


_zero_grad_in_python = left_to_python(_zero_grad, OTHER_TENSORS)


def _clear(parameters: Any, set_to_none: bool) -> None:
    for parameter in parameters:
        if is_plain(parameter):
            _zero_grad(parameter, set_to_none)
        elif parameter.grad is not None:
            _zero_grad_in_python(parameter, set_to_none)


def _clear_optimizer(self: Any, set_to_none: bool = True) -> None:
    for group in self.param_groups:
        _clear(group["params"], set_to_none)


def _clear_module(self: Any, set_to_none: bool = True) -> None:
    _clear(self.parameters(), set_to_none)


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def _gradients(parameters: Any) -> list[Any]:
    return [parameter.grad for parameter in _listed(parameters) if parameter.grad is not None]


def _total_norm(tensors: Any, norm_type: Any = 2.0, error_if_nonfinite: bool = False, foreach: Any = None) -> Any:
    order, tensors = float(norm_type), _listed(tensors)
    if not tensors:
        return torch.zeros(())
    with torch.no_grad():
        parts = [torch.linalg.vector_norm(tensor, order).to(tensors[0].device) for tensor in tensors]
        total = torch.linalg.vector_norm(torch.stack(parts), order)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(f"the gradients' norm of order {order} is non-finite, and error_if_nonfinite is set")
    return total


def _clip_with_norm(parameters: Any, max_norm: Any, total_norm: Any, foreach: Any = None) -> None:
    with torch.no_grad():
        factor = (_bound(max_norm) / (total_norm + 1e-6)).clamp(max=1.0)
        for gradient in _gradients(parameters):
            gradient.mul_(factor.to(gradient.device))


def _bound(value: Any) -> Any:
    """Leaves a tensor as a tensor, since `float` would force a flush."""
    return value.reshape(()) if isinstance(value, torch.Tensor) else float(value)


def _clip_norm(
    parameters: Any, max_norm: Any, norm_type: Any = 2.0, error_if_nonfinite: bool = False, foreach: Any = None
) -> Any:
    listed = _listed(parameters)
    if not listed and isinstance(parameters, types.GeneratorType):
        warnings.warn("nothing is clipped, since `parameters` is an empty generator", stacklevel=2)
    total = _total_norm(_gradients(listed), norm_type, error_if_nonfinite)
    _clip_with_norm(listed, max_norm, total)
    return total


def _clip_value(parameters: Any, clip_value: Any, foreach: Any = None) -> None:
    with torch.no_grad():
        bound = _bound(clip_value)
        for gradient in _gradients(parameters):
            gradient.clamp_(-bound, bound)


REPLACEMENTS: dict[Any, Callable[..., Any]] = {
    nn.Module.zero_grad: _clear_module,
    nn.utils.clip_grad_norm_: _clip_norm,
    nn.utils.clip_grad_value_: _clip_value,
    nn.utils.clip_grads_with_norm_: _clip_with_norm,
    nn.utils.get_total_norm: _total_norm,
    torch.optim.Optimizer.zero_grad: _clear_optimizer,
}
