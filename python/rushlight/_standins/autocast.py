"""What is compiled in place of torch.autocast, whose own code does nothing when it is scripted."""

from __future__ import annotations

from typing import Any

import torch

from rushlight._standins.library import NullContext


def _switch(device_type: str, dtype: Any, enabled: bool, cache_enabled: bool | None) -> Any:
    return torch.autocast(device_type, dtype, enabled, cache_enabled)


def _autocast(device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: bool | None = None) -> Any:
    if not enabled and not torch.is_autocast_enabled(device_type):
        return NullContext()
    return _switch(device_type, dtype, enabled, cache_enabled)


def _for_device(device_type: str, usual: torch.dtype) -> Any:
    return lambda enabled=True, dtype=usual, cache_enabled=True: _autocast(device_type, dtype, enabled, cache_enabled)


def _with_autocast(function: Any, settings: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _autocast(*settings):
        return function(*args, **kwargs)


def decorated(function: Any, mode: Any) -> tuple[Any, ...]:
    return _with_autocast, function, (mode.device, mode.fast_dtype, mode._enabled, mode._cache_enabled)


DECORATED = torch.amp.autocast_mode.autocast_decorator(None, _switch).__code__

CONSTRUCTORS: dict[Any, Any] = {
    torch.autocast: _autocast,
    torch.cpu.amp.autocast: _for_device("cpu", torch.bfloat16),
    torch.cuda.amp.autocast: _for_device("cuda", torch.float16),
}

# Only PyTorch can change the mode, and it runs the tensor operators for as long as that is on.
SWITCHES = {_switch, *(getattr(cls, name) for cls in CONSTRUCTORS for name in ("__enter__", "__exit__"))}
