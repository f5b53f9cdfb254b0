"""Compiled calls in PyTorch's autograd. Imported only by programs that have imported torch.

One node, the hub, stands for a call's whole history. Each result hangs on it by a node of its own, which only leaves
its gradient there. So results may leave at any time, and the hub runs once, for the gradients that are present.
"""

from __future__ import annotations

from typing import Any

import torch

from rushlight import _native

_Gradients = dict[int, dict[int, torch.Tensor]]  # by backward pass, then by result


class _Hub(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: tuple[_native.Joint, _Gradients, list[torch.Tensor]], *sources: torch.Tensor) -> Any:
        ctx.joint, ctx.gradients, saved = state
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*saved)
        return torch.empty(0, device="cpu")

    @staticmethod
    def backward(ctx: Any, _: Any) -> Any:
        gradients = ctx.gradients.pop(torch._C._current_graph_task_id(), {})
        keeps = torch._C._autograd._get_current_graph_task_keep_graph()
        # Reading the saved tensors checks that nothing has changed them.
        found = ctx.joint.backward(gradients, ctx.needs_input_grad[1:], ctx.saved_tensors, keeps)
        return None, *(found or (None,))


class _Result(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, token: torch.Tensor, state: tuple[_Gradients, int, torch.Tensor]) -> Any:
        ctx.gradients, ctx.index, result = state
        ctx.set_materialize_grads(False)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> Any:
        if gradient is not None:
            ctx.gradients.setdefault(torch._C._current_graph_task_id(), {})[ctx.index] = gradient
        return None, None


def make_hub(joint: _native.Joint, saved: list[torch.Tensor], sources: list[torch.Tensor]) -> Any:
    gradients: _Gradients = {}
    # A history may start from a leaf that the call made itself.
    sources = sources or [torch.empty(0, device="cpu", requires_grad=True)]
    with torch.enable_grad():
        return _Hub.apply((joint, gradients, saved), *sources), gradients


def attach(hub: tuple[torch.Tensor, _Gradients], index: int, result: torch.Tensor) -> Any:
    with torch.enable_grad():
        return _Result.apply(hub[0], (hub[1], index, result))


def overwrite(tensor: torch.Tensor, result: torch.Tensor) -> None:
    """Gives an argument that a call has written to the history of its new value."""
    with torch.enable_grad():
        tensor.copy_(result)


def has_hooks(leaf: torch.Tensor) -> bool:
    """Whether anything waits for its gradient, as the reducer of DistributedDataParallel may."""
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    return bool(leaf._backward_hooks or leaf._post_accumulate_grad_hooks or distributed)


def continue_backward(tensors: Any, gradients: Any, retain_graph: bool) -> None:
    torch.autograd.backward(tensors, gradients, retain_graph, torch.is_grad_enabled())
