"""Compiled calls in PyTorch's autograd. Imported only by programs that have imported torch.

One node, the hub, stands for a call's whole history. Each result hangs on it by a node of its own, which only leaves
its gradient there. So results may leave at any time, and the hub runs once, for the gradients that are present.
"""

from __future__ import annotations

from typing import Any

import torch

from rushlight import _native
from rushlight._errors import Error
from rushlight._marks import ignore


class _Call:
    """What the hub and the results share. It outlives a backward pass that leaves some results out."""

    def __init__(self, joint: _native.Joint, saved: list[torch.Tensor]) -> None:
        self.joint = joint
        self.versions = [(tensor, tensor._version) for tensor in saved if not tensor.is_inference()]
        self.gradients: dict[int, dict[int, torch.Tensor]] = {}  # by backward pass, then by result
        self.open_results: set[int] = set()

    def backward(self, needed: tuple[bool, ...]) -> tuple[Any, ...]:
        gradients = self.gradients.pop(torch._C._current_graph_task_id(), {})
        if any(tensor._version != version for tensor, version in self.versions):
            raise Error("a tensor that a compiled call needs for its gradient has been modified in place")
        keeps = torch._C._autograd._get_current_graph_task_keep_graph()
        found = self.joint.backward(gradients, needed, tuple(tensor for tensor, _ in self.versions), keeps)
        self.open_results -= set() if keeps else gradients.keys()
        if not self.open_results:
            self.versions = []
        return found


class _Hub(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *sources: torch.Tensor) -> Any:
        ctx.call = call
        ctx.set_materialize_grads(False)
        return torch.empty(0, device="cpu")

    @staticmethod
    def backward(ctx: Any, _: Any) -> Any:
        return None, *(ctx.call.backward(ctx.needs_input_grad[1:]) or (None,))


class _Result(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, token: torch.Tensor, state: tuple[_Call, int, torch.Tensor]) -> Any:
        ctx.call, ctx.index, result = state
        ctx.set_materialize_grads(False)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None) -> Any:
        if gradient is not None:
            ctx.call.gradients.setdefault(torch._C._current_graph_task_id(), {})[ctx.index] = gradient
        return None, None


def make_hub(joint: _native.Joint, saved: list[torch.Tensor], sources: list[torch.Tensor]) -> Any:
    call = _Call(joint, saved)
    # A history may start from a leaf that the call made itself.
    sources = sources or [torch.empty(0, device="cpu", requires_grad=True)]
    with torch.enable_grad():
        return _Hub.apply(call, *sources), call


def attach(hub: tuple[torch.Tensor, _Call], index: int, result: torch.Tensor) -> Any:
    token, call = hub
    call.open_results.add(index)
    with torch.enable_grad():
        return _Result.apply(token, (call, index, result))


def stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """Keeps the history that the tensor has now."""
    with torch.enable_grad():
        return tensor.clone()


def overwrite(hub: tuple[torch.Tensor, _Call], tensor: torch.Tensor, result: torch.Tensor) -> None:
    """Gives an argument that a call has written to the history of its new value."""
    _, call = hub
    with torch.enable_grad():
        tensor.copy_(result)
    # That changes no value, but other views of its base count it too.
    call.versions = [(saved, saved._version) for saved, _ in call.versions]


def make_twin(data: torch.Tensor, gradient: torch.Tensor | None, is_weight: bool) -> torch.Tensor:
    """One of our leaves as a leaf of PyTorch's."""
    twin = torch.nn.Parameter(data) if is_weight else data.detach().requires_grad_()
    twin.grad = gradient
    return twin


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


def continue_backward(tensors: Any, gradients: Any, retain_graph: bool) -> None:
    torch.autograd.backward(tensors, gradients, retain_graph, torch.is_grad_enabled())
