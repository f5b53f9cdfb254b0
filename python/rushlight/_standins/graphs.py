"""What is compiled in place of the control flow and the switches in the graphs of torch.compile and torch.export."""

from __future__ import annotations

from typing import Any

import torch
import torch.utils.checkpoint


def _cond(pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
    return true_fn(*operands) if pred else false_fn(*operands)


def _while_loop(cond_fn: Any, body_fn: Any, carried_inputs: Any, additional_inputs: Any = ()) -> Any:
    state = tuple(carried_inputs)
    while cond_fn(*state, *additional_inputs):
        result = body_fn(*state, *additional_inputs)
        state = tuple(result) if isinstance(result, (tuple, list)) else (result,)
    return state


def _checkpoint(body: Any, *args: Any, use_reentrant: Any = None, **options: Any) -> Any:
    return torch.utils.checkpoint.checkpoint(body, *args, use_reentrant=False, **options)


def _with_grad_mode(enabled: bool, body: Any, *args: Any, **kwargs: Any) -> Any:
    with torch.set_grad_enabled(enabled):
        return body(*args, **kwargs)


def _with_autocast(device: str, dtype: Any, enabled: bool, caches: Any, body: Any, *args: Any, **kwargs: Any) -> Any:
    with torch.autocast(device, dtype, enabled, caches):
        return body(*args, **kwargs)


def _set_grad_mode(enabled: bool) -> None:
    torch.set_grad_enabled(enabled)


def _inside(manager: Any) -> Any:
    with manager:
        yield


def _enter(manager: Any) -> Any:
    """A graph enters and leaves in steps of their own, so a generator holds the block open between them."""
    block = _inside(manager)
    next(block)
    return block


def _leave(block: Any) -> None:
    next(block, None)


_HIGHER_ORDER = {
    "cond": _cond,
    "tag_activation_checkpoint": _checkpoint,
    "while_loop": _while_loop,
    "wrap": lambda body, *args, **kwargs: body(*args, **kwargs),
    "wrap_with_autocast": _with_autocast,
    "wrap_with_set_grad_enabled": _with_grad_mode,
}

REPLACEMENTS: dict[Any, Any] = {
    torch.cond: _cond,
    torch.while_loop: _while_loop,
    torch.amp.autocast_mode._enter_autocast: lambda *settings: _enter(torch.autocast(*settings)),
    torch.amp.autocast_mode._exit_autocast: _leave,
    torch.autograd.grad_mode._enter_inference_mode: lambda mode: _enter(torch.inference_mode(mode)),
    torch.autograd.grad_mode._exit_inference_mode: _leave,
}


def stand_in(value: Any) -> tuple[Any, ...] | None:
    if value is torch._C._set_grad_enabled:
        return (_set_grad_mode,)
    is_ours = isinstance(value, torch._ops.HigherOrderOperator) and value.name() in _HIGHER_ORDER
    return (_HIGHER_ORDER[value.name()],) if is_ours else None
