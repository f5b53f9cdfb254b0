"""What is compiled in place of torch.autocast, whose own code does nothing when it is scripted."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from rushlight._standins.library import NullContext

AUTOCAST_DEVICES = ("cpu", "cuda")
_Mode = tuple[bool, torch.dtype]


def swap(mode: _Mode, device_type: str = "cpu") -> _Mode:
    """Sets whether autocast is on, and its dtype. Gives what they were. To the core it is an operator."""
    before = torch._C.is_autocast_enabled(device_type), torch._C.get_autocast_dtype(device_type)
    torch.set_autocast_enabled(device_type, mode[0])
    torch.set_autocast_dtype(device_type, mode[1])
    return before


class _Block:
    def __init__(self, mode: _Mode, device_type: str) -> None:
        self.mode = self.outer = mode
        self.device_type = device_type

    def __enter__(self) -> _Block:
        self.outer = swap(self.mode, self.device_type)
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        swap(self.outer, self.device_type)


def _on_host(device_type: str, dtype: Any, enabled: bool, cache_enabled: bool | None) -> Any:
    return torch.autocast(device_type, dtype, enabled, cache_enabled)


def _autocast(device_type: str, dtype: Any = None, enabled: bool = True, cache_enabled: bool | None = None) -> Any:
    if not enabled and dtype is None and not torch.is_autocast_enabled(device_type):
        return NullContext()
    if device_type not in AUTOCAST_DEVICES:
        is_idle = not enabled and not torch.is_autocast_enabled(device_type)
        return NullContext() if is_idle else _on_host(device_type, dtype, enabled, cache_enabled)
    dtype = torch.get_autocast_dtype(device_type) if dtype is None else dtype
    if enabled and device_type == "cpu" and dtype not in (torch.bfloat16, torch.float16):
        warnings.warn("autocast is off, since on the CPU it takes only bfloat16 and float16", stacklevel=2)
        enabled = False
    if enabled and device_type == "cuda" and not torch.cuda.is_available():
        warnings.warn("autocast is off, since PyTorch finds no GPU", stacklevel=2)
        enabled = False
    return _Block((enabled, dtype), device_type)


def _for_device(device_type: str, usual: torch.dtype) -> Any:
    return lambda enabled=True, dtype=usual, cache_enabled=True: _autocast(device_type, dtype, enabled, cache_enabled)


def _with_autocast(function: Any, settings: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _autocast(*settings):
        return function(*args, **kwargs)


def decorated(function: Any, mode: Any) -> tuple[Any, ...]:
    return _with_autocast, function, (mode.device, mode.fast_dtype, mode._enabled, mode._cache_enabled)


# These four are for a manager that Python has made.


def _enter_on_host(manager: Any) -> Any:
    return manager.__enter__()


def _exit_on_host(manager: Any) -> Any:
    return manager.__exit__(None, None, None)


def _enter(manager: Any) -> Any:
    if manager.device not in AUTOCAST_DEVICES:
        return _enter_on_host(manager)
    manager.prev, manager.prev_fastdtype = swap((manager._enabled, manager.fast_dtype), manager.device)
    return manager


def _exit(manager: Any, kind: Any, error: Any, traceback: Any) -> None:
    if manager.device not in AUTOCAST_DEVICES:
        _exit_on_host(manager)
    else:
        swap((manager.prev, manager.prev_fastdtype), manager.device)


DECORATED = torch.amp.autocast_mode.autocast_decorator(None, _on_host).__code__

CONSTRUCTORS: dict[Any, Any] = {
    torch.autocast: _autocast,
    torch.cpu.amp.autocast: _for_device("cpu", torch.bfloat16),
    torch.cuda.amp.autocast: _for_device("cuda", torch.float16),
}
REPLACEMENTS: dict[Any, Any] = {
    **{cls.__enter__: _enter for cls in CONSTRUCTORS},
    **{cls.__exit__: _exit for cls in CONSTRUCTORS},
}

# Only PyTorch can change the mode for another device, and it runs the tensor operators for as long as that is on.
SWITCHES: set[object] = {_on_host, _enter_on_host, _exit_on_host}
