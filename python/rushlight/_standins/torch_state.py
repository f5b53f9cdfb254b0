"""PyTorch's questions about its own state, which libraries ask to choose a fast path."""

from __future__ import annotations

from typing import Any

import torch

from rushlight._source.generated import left_to_python
from rushlight._standins import inspections

_are_transforms_active = torch._C._are_functorch_transforms_active

# With the answers for a saved program, around which nothing of PyTorch's is at work.
_QUESTIONS = (
    (_are_transforms_active, lambda: False),
    (torch._C._is_tracing, lambda: False),
    (torch._C._len_torch_dispatch_stack, lambda: 0),
    (torch._C._len_torch_function_stack, lambda: 0),
    (torch.are_deterministic_algorithms_enabled, lambda: False),
    (torch.is_deterministic_algorithms_warn_only_enabled, lambda: False),
    (torch.get_float32_matmul_precision, lambda: "highest"),
    (torch.get_default_device, lambda: torch.device("cpu")),
)

inspections.add(
    *(inspections.Changing(question, answer) for question, answer in _QUESTIONS),
    inspections.Inspection(torch.amp.is_autocast_available),
    inspections.Inspection(torch.torch_version.TorchVersion._cmp_wrapper),
)


def _under_transforms(test: Any) -> Any:
    in_python = left_to_python(test)
    return lambda tensor: _are_transforms_active() and in_python(tensor)


_WRAPPER_TESTS = ("is_batchedtensor", "is_functorch_wrapped_tensor", "is_gradtrackingtensor")
_STAND_INS = {id(test): _under_transforms(test) for test in (getattr(torch._C._functorch, n) for n in _WRAPPER_TESTS)}


def stand_in(value: Any) -> tuple[Any, ...] | None:
    return (_STAND_INS[id(value)],) if id(value) in _STAND_INS else None
