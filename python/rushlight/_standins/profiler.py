"""What is compiled in place of `record_function`. It costs a flush only while PyTorch's profiler is on."""

from __future__ import annotations

from typing import Any

import torch

from rushlight._standins import inspections
from rushlight._standins.library import NullContext


class _Label:
    def __init__(self, name: str, args: str | None) -> None:
        self.name, self.args = name, args

    def __enter__(self) -> Any:
        self.record = _enter(self.name, self.args)
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        _leave(self.record)


def record_function(name: str, args: str | None = None) -> Any:
    return _Label(name, args) if _is_profiling() else NullContext()


def _is_profiling() -> bool:
    return bool(torch.autograd._profiler_enabled())


def _enter(name: str, args: str | None) -> Any:
    return torch.autograd.profiler.record_function(name, args).__enter__()


def _leave(record: Any) -> None:
    record.__exit__(None, None, None)


inspections.add(
    inspections.Changing(_is_profiling, lambda: False),
    inspections.Message(_enter, lambda name, args: None),
    inspections.Message(_leave, lambda record: None),
)
