"""Follows autocast. A trace has no such blocks, so it sets the mode around each operator that heeds it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch

from rushlight._standins.autocast import AUTOCAST_DEVICES
from rushlight._tracing.program import Kind

if TYPE_CHECKING:
    from rushlight._tracing.tracer import Tracer


def current_modes() -> dict[str, tuple[bool, torch.dtype]]:
    # A trace patches the names in torch itself.
    return {name: (torch._C.is_autocast_enabled(name), torch._C.get_autocast_dtype(name)) for name in AUTOCAST_DEVICES}


class AutocastModes:
    """A trace that is made under autocast keeps its casts wherever it is called. Any other follows its caller's mode,
    until it enters a block of its own, which guards that this is off."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._fixed = {device for device, (enabled, _) in current_modes().items() if enabled}

    def is_decided(self, device: str) -> bool:
        """Whether the trace itself says what the mode is here."""
        return device in AUTOCAST_DEVICES and (device in self._fixed or torch._C.is_autocast_enabled(device))

    @contextlib.contextmanager
    def recorded(self, matters_on_cpu: bool) -> Iterator[None]:
        """For the nodes that are added within. On a GPU, too many operators heed the mode to be worth telling apart."""
        tracer, undoing = self._tracer, []
        for device in AUTOCAST_DEVICES:
            if (matters_on_cpu or device != "cpu") and self.is_decided(device):
                mode, name = tracer.node_of(current_modes()[device]), tracer.constant(device)
                undoing.append((tracer.add(Kind.OPERATOR, "prim::SwapAutocast", mode, name), name))
        yield
        for outer, name in undoing:
            tracer.add(Kind.OPERATOR, "prim::SwapAutocast", outer, name)
