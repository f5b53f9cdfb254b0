"""Follows autocast. A trace has no such blocks, so it sets the mode around each operator that heeds it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

import torch

from rushlight._tracing.program import Kind

if TYPE_CHECKING:
    from rushlight._tracing.tracer import Tracer


def current_mode() -> tuple[bool, torch.dtype]:
    # A trace patches the names in torch itself.
    return torch._C.is_autocast_enabled("cpu"), torch._C.get_autocast_dtype("cpu")


class AutocastModes:
    """A trace that is made under autocast keeps its casts wherever it is called. Any other follows its caller's mode,
    until it enters a block of its own, which guards that this is off."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._is_fixed = current_mode()[0]

    def is_decided(self) -> bool:
        """Whether the trace itself says what the mode is here."""
        return self._is_fixed or current_mode()[0]

    @contextlib.contextmanager
    def recorded(self, matters: bool) -> Iterator[None]:
        """For the nodes that are added within."""
        if not matters or not self.is_decided():
            yield
            return
        tracer = self._tracer
        outer = tracer.add(Kind.OPERATOR, "prim::SwapAutocast", tracer.node_of(current_mode()))
        yield
        tracer.add(Kind.OPERATOR, "prim::SwapAutocast", outer)
