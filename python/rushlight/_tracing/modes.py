"""The two modes by which torch reports what a program runs."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rushlight._tracing import current, effects
from rushlight._tracing.operators import Operators


class FunctionMode(TorchFunctionMode):
    def __init__(self, operators: Operators) -> None:
        super().__init__()
        self._operators = operators

    def __torch_function__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not self._operators.is_watching():
            return func(*args, **kwargs)
        with current.paused():
            if not (self._operators.enters(func) and hasattr(torch.overrides, "redispatch_function")):
                return self._operators.call(func, args, kwargs)
        with self:
            return torch.overrides.redispatch_function(func, types, args, kwargs)


class DispatchMode(TorchDispatchMode):
    """Runs below the function mode, to see in-place writes and any operator that the function mode has missed."""

    supports_higher_order_operators = True

    def __init__(self, operators: Operators) -> None:
        super().__init__()
        self._operators = operators

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch would import its compiler, which takes seconds

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_unseen = self._operators.is_watching()
        with current.paused(), torch._C.DisableTorchFunction():
            if isinstance(func, torch._ops.OpOverload):
                self._operators.note_writes(effects.written_by(func, args, kwargs))
            result = func(*args, **kwargs)
            if is_unseen:
                self._operators.note_unseen(func, args, kwargs, result)
            return result
