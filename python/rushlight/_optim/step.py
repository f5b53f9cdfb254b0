"""What is compiled in place of an optimizer's `step`, and which steps are left to Python.

PyTorch wraps the `step` of every class of optimizer in a function that runs hooks, and a scheduler wraps that again on
the instance. Those two wrappers are what compiled code meets.
"""

from __future__ import annotations

import functools
import inspect
import types
from typing import Any

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from rushlight._optim.gradients import REPLACEMENTS
from rushlight._optim.rules import RULES
from rushlight._standins.pytorch import _cell
from rushlight._standins.training_in_python import OTHER_TENSORS, is_plain, left_to_python

_HOOKED = torch.optim.Optimizer.profile_hook_step(len).__code__


def stand_in(value: Any) -> tuple[Any, ...] | None:
    """The function to compile in place of `value`, followed by its leading arguments. None if there is none."""
    if not isinstance(value, types.FunctionType):
        return None
    if value.__code__ is _HOOKED:
        return (_step_for(value),)
    if _home(value) == "torch.optim.lr_scheduler" and "_wrapped_by_lr_sched" in vars(value):
        return _scheduled_step, _cell(value, "func"), _cell(value, "opt_ref")()
    return (REPLACEMENTS[value],) if value in REPLACEMENTS else None


def _home(function: Any) -> str:
    """The module that defines the function. Unlike `__module__`, functools.wraps does not copy this."""
    return str(getattr(function, "__globals__", {}).get("__name__"))


def _scheduled_step(step: Any, optimizer: Any, /, *args: Any, **kwargs: Any) -> Any:
    optimizer._opt_called = True
    return step(optimizer, *args, **kwargs)


def _rule_of(hooked: Any) -> Any:
    """The update rule for a `step` that we know, if only PyTorch's own wrappers surround it. Otherwise None."""
    function = inspect.unwrap(hooked, stop=lambda wrapper: _home(wrapper) != "torch.optim.optimizer")
    return RULES.get(_home(function))


@functools.cache
def _step_for(hooked: Any) -> Any:
    rule = _rule_of(hooked)
    if rule is None:
        return left_to_python(hooked)
    with_hooks = left_to_python(hooked, "with hooks")
    with_options = left_to_python(hooked, "with these options")
    with_tensors = left_to_python(hooked, OTHER_TENSORS)

    def step(self: Any, closure: Any = None) -> Any:
        if _has_hooks(self):
            return with_hooks(self) if closure is None else with_hooks(self, closure)
        if not _has_plain_options(self):
            return with_options(self, closure)
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        work = [(group, p, p.grad) for group in self.param_groups for p in group["params"] if p.grad is not None]
        for _, _, gradient in work:
            if not is_plain(gradient):
                with_tensors(self)
                return loss
        with torch.no_grad():
            for group, parameter, gradient in work:
                rule(self, group, parameter, gradient)
        return loss

    return step


def _has_hooks(optimizer: Any) -> bool:
    own = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return bool(own or _global_optimizer_pre_hooks or _global_optimizer_post_hooks)


def _has_plain_options(optimizer: Any) -> bool:
    for group in optimizer.param_groups:
        if group.get("differentiable") or group.get("capturable"):
            return False
        # A GradScaler leaves the unscaling to a fused step.
        if group.get("fused") and (hasattr(optimizer, "grad_scale") or hasattr(optimizer, "found_inf")):
            return False
        # If one of these is a tensor, deciding whether it is zero would mean reading its data.
        for name in ("weight_decay", "momentum", "lr_decay"):
            if isinstance(group.get(name), torch.Tensor):
                return False
    return not optimizer.defaults.get("differentiable")
