"""Follows `torch.no_grad()` and similar blocks. A trace has no such blocks, so it detaches their inputs instead."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from rushlight._tracing import sites


def is_grad_manager(frame: Any) -> bool:
    return bool(frame.f_globals.get("__name__") == "torch.autograd.grad_mode")


class GradModes:
    def __init__(self) -> None:
        self.forced: bool | None = None  # None where the caller's mode holds
        self._outer: dict[int, tuple[Any, bool | None]] = {}
        self._in_inference = torch.is_inference_mode_enabled()

    def is_off(self) -> bool:
        is_inferring = torch.is_inference_mode_enabled() and not self._in_inference
        # inference_mode(False) turns gradients on without a switch that we see, so check the real mode too.
        return is_inferring or (self.forced is False and not torch.is_grad_enabled())

    def note_switch(self, enabled: bool) -> None:
        """Records a change of grad mode. Only the calling frames tell whether it enters a block or leaves one."""
        callers = itertools.dropwhile(lambda frame: not is_grad_manager(frame), itertools.islice(sites.frames(), 4))
        frames = list(itertools.takewhile(is_grad_manager, callers))
        manager = frames[-1].f_locals.get("self") if frames else None
        if id(manager) in self._outer and frames[-1].f_code.co_name in ("__exit__", "__call__"):
            self.forced = self._outer.pop(id(manager))[1]
            return
        if manager is not None:
            self._outer.setdefault(id(manager), (manager, self.forced))
        self.forced = enabled
