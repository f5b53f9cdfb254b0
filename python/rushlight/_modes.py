"""PyTorch's stacks of modes. Imported only by programs that have imported torch."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from torch.overrides import _get_current_function_mode_stack, _pop_mode, _push_mode
from torch.utils._device import DeviceContext
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from rushlight._standins.autocast import AUTOCAST_DEVICES, swap


def _is_users(mode: object) -> bool:
    """Our tracer records a compiled call as a whole."""
    return not isinstance(mode, DeviceContext) and not type(mode).__module__.startswith("rushlight.")


def has_foreign_default_device() -> bool:
    devices = [mode.device for mode in _get_current_function_mode_stack() if isinstance(mode, DeviceContext)]
    return bool(devices) and devices[-1].type != "cpu"


def has_dispatch_modes() -> bool:
    return any(map(_is_users, _get_current_dispatch_mode_stack()))


def take_function_modes() -> list[Any] | None:
    """Empties the stack, if a mode of the user's is on it."""
    modes: list[Any] = _get_current_function_mode_stack()
    return [_pop_mode() for _ in modes] if any(map(_is_users, modes)) else None


def restore_function_modes(taken: list[Any]) -> None:
    for mode in reversed(taken):
        _push_mode(mode)


def has_saved_tensors_hooks() -> bool:
    if innermost := getattr(torch._C._autograd, "_top_saved_tensors_default_hooks", None):
        return innermost(False) is not None
    # An older PyTorch tells only by refusing to disable them.
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True


def autocasts_elsewhere() -> bool:
    """Whether autocast is on for another device than the CPU and CUDA."""
    enabled = [device for device in AUTOCAST_DEVICES if torch._C.is_autocast_enabled(device)]
    try:
        for device in enabled:
            torch.set_autocast_enabled(device, False)
        return bool(torch._C._is_any_autocast_enabled())
    finally:
        for device in enabled:
            torch.set_autocast_enabled(device, True)


def enter_autocast(*modes: tuple[bool, int]) -> contextlib.ExitStack[Any]:
    """Gives Python's code the modes that compiled code has set. The caller leaves the block."""
    from rushlight._standins.pytorch import DTYPE_CODES

    def leave() -> None:
        if torch.autocast_decrement_nesting() == 0:
            torch.clear_autocast_cache()

    dtypes = {code: dtype for dtype, code in DTYPE_CODES.items()}
    block: contextlib.ExitStack[Any] = contextlib.ExitStack()
    torch.autocast_increment_nesting()
    block.callback(leave)
    for device, (enabled, code) in zip(AUTOCAST_DEVICES, modes, strict=True):
        block.callback(swap, swap((enabled, dtypes[code]), device), device)
    return block
