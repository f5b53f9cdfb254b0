"""Modules that are compiled already, by us or by torch.jit. Their state is not in their Python objects."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from rushlight import _native
from rushlight._modules.native import NativeModule
from rushlight._modules.proxy import ModuleProxy
from rushlight._modules.scripted import LiveModule


def is_compiled(module: object) -> bool:
    return issubclass(type(module), (torch.jit.ScriptModule, ModuleProxy))


def behind(module: Any) -> Any:
    """The underlying module that holds this one's state."""
    if isinstance(module, LiveModule):
        return module._module
    return vars(module).get("_actual_script_module", module)


def members_of(module: Any) -> dict[str, Any]:
    """The buffers and attributes of a loaded or frozen module, or of one of torch.jit's. Constants stay constants."""
    members = {}
    if isinstance(module, NativeModule):
        for name, role in module._roles.items():
            if role in ("buffer", "attribute"):
                tensor = _native.peek(module._handle, name)[0]
                members[name] = module._handle.get(name) if tensor is None else tensor
        return members
    with contextlib.suppress(RuntimeError):  # raised for an attribute whose class Python does not know
        members = dict(torch._C._jit_debug_module_iterators(module._c)["named_attributes"])
    return {name: value for name, value in members.items() if not isinstance(value, torch._C.ScriptObject)}


def set_member(module: Any, name: str, value: Any) -> None:
    if isinstance(module, NativeModule):
        module._handle.set(name, value)
    else:
        module._c.setattr(name, value)
