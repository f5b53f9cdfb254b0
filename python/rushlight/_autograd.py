"""What the core asks of PyTorch's autograd. Imported only by programs that have imported torch."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.utils.checkpoint
from torch._functorch import pyfunctorch

from rushlight import _native
from rushlight._errors import Error
from rushlight._marks import ignore

_MODIFIED = "a tensor that is needed for a gradient has been modified in place"
_ONLY_BACKWARD = "a saved autograd.Function has only its backward, so forward mode and torch.func cannot take it"


class Compiled(torch.autograd.Function):
    """The node for one region of a compiled call's history. Its results have been computed already."""

    @staticmethod
    def forward(ctx: Any, state: tuple[Any, ...], *sources: torch.Tensor) -> Any:
        ctx.joint, results, weights = state
        ctx.versions = [(weight, weight._version) for weight in weights]
        ctx.set_materialize_grads(False)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor | None) -> Any:
        given = {index: _dense(gradient) for index, gradient in enumerate(gradients) if gradient is not None}
        if not given:
            return (None,) * len(ctx.needs_input_grad)
        if any(weight._version != version for weight, version in ctx.versions):
            raise Error(_MODIFIED)
        keeps = torch._C._autograd._get_current_graph_task_keep_graph()
        return None, *(_backward(ctx, given, keeps) or (None,))


def _backward(ctx: Any, given: dict[int, torch.Tensor], keeps: bool) -> Any:
    """A batch of gradients, as a vectorized Jacobian has, is taken one by one."""
    if torch._C._are_functorch_transforms_active():
        return _backward_under_transform(ctx, given, keeps)
    is_batched = torch._C._functorch.is_legacy_batchedtensor
    sample = next(filter(is_batched, given.values()), None)
    if sample is None:
        return ctx.joint.backward(ctx, given, keeps, torch.autograd._is_checkpoint_valid())
    level = torch._C._vmapmode_decrement_nesting() + 1
    try:
        size = len(torch._remove_batch_dim(sample, level, 1, 0))
        batches = {index: torch._remove_batch_dim(gradient, level, size, 0) for index, gradient in given.items()}
        columns = _backward_by_rows(ctx, batches, size, keeps)
    finally:
        torch._C._vmapmode_increment_nesting()
    return [None if column is None else torch._add_batch_dim(column, 0, level) for column in columns]


def _backward_under_transform(ctx: Any, given: dict[int, torch.Tensor], keeps: bool) -> Any:
    """For `autograd.grad` inside `vmap`, of a call that was made outside."""
    functorch, transform = torch._C._functorch, pyfunctorch.retrieve_current_functorch_interpreter()
    level = transform.level()
    if not any(functorch.maybe_get_level(gradient) == level for gradient in given.values()):
        with transform.lower():
            return _backward(ctx, given, keeps)
    if not isinstance(transform, pyfunctorch.VmapInterpreter):
        raise Error("torch.func cannot differentiate the backward pass of a compiled call that was made outside it")
    size = transform.batch_size()
    batches = {index: functorch._remove_batch_dim(gradient, level, size, 0) for index, gradient in given.items()}
    with transform.lower():
        columns = _backward_by_rows(ctx, batches, size, keeps)
    return [None if column is None else functorch._add_batch_dim(column, 0, level) for column in columns]


def _backward_by_rows(ctx: Any, batches: dict[int, torch.Tensor], size: int, keeps: bool) -> list[Any]:
    rows = [
        _backward(ctx, {index: batch[row] for index, batch in batches.items()}, keeps or row + 1 < size) or ()
        for row in range(size)
    ]
    return [None if column[0] is None else torch.stack(column) for column in zip(*rows, strict=True)]


def suspend_transforms() -> contextlib.ExitStack:
    """Until the result is closed. A function under torch.func may close over a tensor that was computed before it."""
    stack = contextlib.ExitStack()
    if torch._C._are_functorch_transforms_active():
        stack.enter_context(pyfunctorch.temporarily_clear_interpreter_stack())
    return stack


def _dense(gradient: torch.Tensor) -> torch.Tensor:
    return gradient if gradient.layout is torch.strided else gradient.to_dense()


def _new_leaf() -> torch.Tensor:
    return torch.empty(0, device="cpu", requires_grad=True)


def make_node(
    joint: _native.Joint, sources: list[Any], results: list[Any], weights: list[Any], hooked: list[int]
) -> None:
    """Gives the results their grad_fn. `weights` are those of a loaded module that must not change meanwhile."""
    with suspend_transforms():
        Compiled.apply((joint, results, weights), *(sources or [_new_leaf()]))
    for index in hooked:
        results[index].register_hook(functools.partial(_run_compiled_hooks, joint, index))


def _run_compiled_hooks(joint: _native.Joint, index: int, gradient: torch.Tensor | None) -> Any:
    return None if gradient is None else joint.run_hooks(index, _dense(gradient))


def placeholder(sizes: Any, dtype: torch.dtype, device: Any) -> torch.Tensor:
    with suspend_transforms():
        return torch.empty_strided(sizes, [0] * len(sizes), dtype=dtype, device=device)


def anchor(tensor: torch.Tensor) -> torch.Tensor:
    # A view proper would follow later writes to the tensor.
    with suspend_transforms():
        alias: torch.Tensor = torch.ops.aten._unsafe_view.default(tensor, tensor.shape)
        alias.data = placeholder(tensor.shape, tensor.dtype, tensor.device)
    return alias


def check_writable(tensor: torch.Tensor) -> None:
    """Raises if PyTorch would not let the tensor be written with a value that requires grad."""
    if tensor.is_inference():
        raise RuntimeError("an inference tensor cannot be changed in place outside inference mode; clone it first")
    base = tensor._base
    if base is None:
        return
    if base.is_leaf and base.requires_grad:
        raise RuntimeError("a leaf that requires grad, or a view of one, cannot be changed in place")
    if torch._C._autograd._get_creation_meta(tensor) != torch._C._autograd.CreationMeta.DEFAULT:
        raise RuntimeError(
            "a view cannot be changed in place if it was made with gradients off, by a custom Function, or by a"
            " function that gives several views; clone it first"
        )


def check_unwatched(result: torch.Tensor | None) -> None:
    if result is not None and (result.retains_grad or result._backward_hooks):
        raise Error(
            "a result that is complex or was partly overwritten cannot be given a hook or retain its gradient, if"
            " Python has computed from it during the call: clone it in the compiled code, before it is used"
        )


def make_host_leaf(data: torch.Tensor, gradient: torch.Tensor | None, is_weight: bool) -> torch.Tensor:
    """One of our leaves as a leaf of PyTorch's."""
    with suspend_transforms():
        host_leaf = torch.nn.Parameter(data) if is_weight else data.detach().requires_grad_()
    host_leaf.grad = gradient
    return host_leaf


class _Saving(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, leaf: torch.Tensor, tensors: tuple[torch.Tensor]) -> Any:
        ctx.save_for_backward(*tensors)
        return torch.empty(0, device="cpu")


class Packed:
    """A tensor that has gone through the saved_tensors_hooks. It is saved by a node that never runs."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._storage, self._version = weakref.ref(tensor.untyped_storage()), tensor._version
        self._token = _Saving.apply(_new_leaf(), (tensor,))

    def unpack(self) -> Any:
        (tensor,) = self._token.grad_fn.saved_tensors
        if tensor._version != self._version and tensor.untyped_storage() is self._storage():
            raise Error(_MODIFIED)
        return tensor


class _HookHandle:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    @ignore
    def remove(self) -> None:
        self._handle.remove()


def register_hook(tensor: Any, hook: Any) -> _HookHandle:
    return _HookHandle(tensor.register_hook(hook))


def retain_grad(tensor: torch.Tensor, _: None) -> None:
    tensor.retain_grad()


def set_data(tensor: torch.Tensor, data: torch.Tensor) -> None:
    tensor.data = data


def run_hooks(tensor: Any, gradient: torch.Tensor) -> torch.Tensor:
    for hook in list(tensor._backward_hooks.values()):
        changed = hook(gradient)
        gradient = gradient if changed is None else changed
    return gradient


def has_hooks(leaf: torch.Tensor) -> bool:
    """Whether anything waits for its gradient, as the reducer of DistributedDataParallel may."""
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return bool(leaf._backward_hooks or leaf._post_accumulate_grad_hooks or distributed)


def backward(outputs: Any, gradients: Any, retain_graph: bool, create_graph: bool, inputs: Any) -> None:
    torch.autograd.backward(outputs, gradients, retain_graph, create_graph, inputs=inputs)


def grad(outputs: Any, inputs: Any, gradients: Any, retain_graph: bool, create_graph: bool, *options: bool) -> Any:
    """The options are allow_unused, is_grads_batched and materialize_grads."""
    return torch.autograd.grad(outputs, inputs, gradients, retain_graph, create_graph, True, *options)


def apply_function(cls: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any] | None:
    """None for a class that has been saved, and so is no longer Python's."""
    is_pythons = isinstance(cls, type) and issubclass(cls, torch.autograd.Function)
    return (cls.apply(*args, **kwargs),) if is_pythons else None


class CompiledFunction(torch.autograd.Function):
    """A custom Function whose forward has run as compiled code, and whose backward is compiled too."""

    @staticmethod
    def forward(ctx: Any, state: tuple[Any, ...], *inputs: Any) -> Any:
        ctx.run, materializes, outputs, saved, dirty, constant = state
        ctx.set_materialize_grads(materializes)
        ctx.save_for_backward(*saved)
        ctx.mark_dirty(*dirty)
        ctx.mark_non_differentiable(*constant)
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return None, *ctx.run(ctx.saved_tensors, gradients)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise Error(_ONLY_BACKWARD)


def attach_backward(run: Callable[..., Any], materializes: bool, inputs: Any, *rest: Any) -> Any:
    if torch._C._are_functorch_transforms_active():
        raise Error(_ONLY_BACKWARD)
    return CompiledFunction.apply((run, materializes, *rest), *inputs)


def checkpoint(function: Any, tensors: Any, is_reentrant: bool, repeats_random: bool, stops_early: bool) -> Any:
    with contextlib.nullcontext() if stops_early else torch.utils.checkpoint.set_checkpoint_early_stop(False):
        return torch.utils.checkpoint.checkpoint(
            function, *tensors, use_reentrant=is_reentrant, preserve_rng_state=repeats_random
        )
