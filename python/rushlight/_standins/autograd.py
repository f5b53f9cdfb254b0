"""What is compiled in place of autograd.Function, the decorators of the grad mode, and torch.utils.checkpoint."""

from __future__ import annotations

import warnings
from typing import Any

import torch
import torch.utils.checkpoint

from rushlight._source.finding import default_values
from rushlight._source.generated import primitive
from rushlight._standins.training_in_python import left_to_python

with_backward = primitive("with_backward")
apply_on_host = primitive("apply_on_host")
can_recompute = primitive("can_recompute")
repeatable = primitive("repeatable")
run_checkpoint = primitive("checkpoint")
checkpoint_on_host = primitive("checkpoint_on_host")
backward_accumulates = primitive("backward_accumulates")


class FunctionContext:
    """The `ctx` of a torch.autograd.Function."""

    def __init__(self, inputs: Any) -> None:
        self.needs_input_grad = tuple([isinstance(value, torch.Tensor) and value.requires_grad for value in inputs])

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    def save_for_forward(self, *tensors: Any) -> None:
        pass

    def mark_dirty(self, *tensors: Any) -> None:
        self.dirty_tensors = tensors

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.non_differentiable = tensors

    def set_materialize_grads(self, value: bool) -> None:
        self.materialize_grads = value


def _apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (done := apply_on_host(cls, args, kwargs)) is not None:
        return done[0]
    inputs = args + tuple(kwargs.values())
    ctx = FunctionContext(inputs)
    with torch.no_grad():
        result = cls.forward(ctx, *args, **kwargs)
    return with_backward(result, cls.backward, ctx, inputs)


def _apply_with_setup(cls: Any, parameters: Any, defaults: Any, /, *args: Any, **kwargs: Any) -> Any:
    if (done := apply_on_host(cls, args, kwargs)) is not None:
        return done[0]
    with torch.no_grad():
        result = cls.forward(*args, **kwargs)
        inputs = args + tuple([kwargs[name] if name in kwargs else defaults[name] for name in parameters[len(args) :]])
        ctx = FunctionContext(inputs)
        cls.setup_context(ctx, inputs, result)
    return with_backward(result, cls.backward, ctx, inputs)


def applying(value: Any) -> tuple[Any, ...] | None:
    """The stand-in for the `apply` of a Function."""
    cls: Any = getattr(value, "__self__", None)
    if torch.autograd.Function not in getattr(cls, "__mro__", ()):
        return None
    if value != vars(torch.autograd.Function)["apply"].__get__(None, cls):
        return None
    if cls.setup_context is torch.autograd.Function.setup_context:
        return _apply, cls
    code = cls.forward.__code__
    return _apply_with_setup, cls, code.co_varnames[: code.co_argcount], default_values(cls.forward)


def _with_grad_mode(function: Any, enabled: bool, /, *args: Any, **kwargs: Any) -> Any:
    if enabled:
        with torch.enable_grad():
            return function(*args, **kwargs)
    with torch.no_grad():
        return function(*args, **kwargs)


def _with_inference_mode(function: Any, enabled: bool, /, *args: Any, **kwargs: Any) -> Any:
    with torch.inference_mode(enabled):
        return function(*args, **kwargs)


DECORATED = torch.no_grad()(_apply).__code__


def decorated(function: Any, mode: Any) -> tuple[Any, ...] | None:
    if type(mode) in (torch.no_grad, torch.enable_grad):
        return _with_grad_mode, function, type(mode) is torch.enable_grad
    if type(mode) is torch.set_grad_enabled:
        return _with_grad_mode, function, mode.mode
    return (_with_inference_mode, function, mode.mode) if type(mode) is torch.inference_mode else None


def _checkpoint_in_python(args: Any, kwargs: Any) -> Any:
    return torch.utils.checkpoint.checkpoint(*args, **kwargs)


_checkpoint_in_python.__qualname__ = "checkpoint"
_with_other_options = left_to_python(_checkpoint_in_python, "with these options")

_OWN_OPTIONS = ("use_reentrant", "preserve_rng_state", "determinism_check", "debug", "early_stop")


def checkpoint(*given: Any, **options: Any) -> Any:
    if not given or "context_fn" in options or options.get("respect_saved_tensors_hooks") is not None:
        return _with_other_options(given, options)
    function, args = given[0], given[1:]
    kwargs = {name: value for name, value in options.items() if name not in _OWN_OPTIONS}
    if not can_recompute():
        return function(*args, **kwargs)
    return _recomputed(function, args, kwargs, options)


def _recomputed(function: Any, args: Any, kwargs: Any, options: Any) -> Any:
    is_reentrant = options.get("use_reentrant") is None or bool(options["use_reentrant"])
    repeats_random, stops_early = bool(options.get("preserve_rng_state", True)), bool(options.get("early_stop", True))
    if kwargs and is_reentrant:
        raise ValueError(f"a reentrant checkpoint passes on no keyword arguments, but got {list(kwargs)}")

    def run(*values: Any) -> Any:
        return function(*values, **kwargs)

    if (done := checkpoint_on_host(run, args, is_reentrant, repeats_random, stops_early)) is not None:
        return done[0]
    segment = repeatable(run) if repeats_random else run
    return _reentrant(segment, args) if is_reentrant else run_checkpoint(segment, args, stops_early)


def _reentrant(segment: Any, args: Any) -> Any:
    ctx: Any = FunctionContext(args)
    if not any(ctx.needs_input_grad):
        warnings.warn("no input of this reentrant checkpoint requires grad, so no gradient will pass", stacklevel=2)
    ctx.segment, ctx.others = segment, [None if isinstance(value, torch.Tensor) else value for value in args]
    ctx.autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")
    ctx.gpu_autocast = torch.get_autocast_dtype("cuda"), torch.is_autocast_enabled("cuda")
    ctx.save_for_backward(*[value if isinstance(value, torch.Tensor) else None for value in args])
    with torch.no_grad():
        result = segment(*args)
    return with_backward(result, _reenter, ctx, args)


def _reenter(ctx: Any, *gradients: Any) -> Any:
    """The weights that the segment uses get their gradients from a backward pass of its own."""
    if not backward_accumulates():
        raise RuntimeError("a reentrant checkpoint needs a backward() with no `inputs`; pass use_reentrant=False")
    args = [
        ctx.others[index] if tensor is None else tensor.detach().requires_grad_(ctx.needs_input_grad[index])
        for index, tensor in enumerate(ctx.saved_tensors)
    ]
    with torch.enable_grad(), torch.autocast("cpu", *ctx.autocast), torch.autocast("cuda", *ctx.gpu_autocast):
        result = ctx.segment(*args)
    outputs = result if isinstance(result, tuple) else (result,)
    places = [
        index for index, output in enumerate(outputs) if isinstance(output, torch.Tensor) and output.requires_grad
    ]
    if not places:
        raise RuntimeError("no result of this checkpoint requires grad")
    torch.autograd.backward([outputs[index] for index in places], [gradients[index] for index in places])
    return tuple([value.grad if isinstance(value, torch.Tensor) else None for value in args])
