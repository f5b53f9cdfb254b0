"""Saving a module that exports its own __getstate__ and __setstate__.

Both run while saving, on a copy, and the archive holds the attributes that they leave. So the loaded module is the one
that torch.jit would give, and neither method has to be one that can be saved.
"""

from __future__ import annotations

import functools
import re
from typing import Any

from rushlight._classify import loaded_torch
from rushlight._marks import mark_of
from rushlight._modules.base import ScriptModule
from rushlight._modules.proxy import ModuleProxy
from rushlight._modules.scripted import LiveModule
from rushlight._modules.tree import is_plain_module, replicate_root
from rushlight._outline import module_members


def with_state_restored(compiled: Any) -> Any:
    """The module as it should be after loading. The original is not changed."""
    if not _is_in_python(compiled) or not any(_has_own_state(_module_of(part)) for part in compiled.modules()):
        return compiled
    torch, tree = loaded_torch(), replicate_root(_module_of(compiled))
    # A part that was compiled by itself is shared with the copy, so it gets a copy of its own.
    restored = functools.cache(with_state_restored)
    for module in reversed(_own_parts(tree)):
        module._modules.update(
            {name: restored(child) for name, child in module._modules.items() if _is_in_python(child)}
        )
        if _has_own_state(module):
            with torch.inference_mode(False), torch.no_grad():
                _restore(module)
    return compiled._over(tree) if isinstance(compiled, LiveModule) else tree


def update_recurrent_layers(compiled: Any) -> None:
    """After a `functional_call`, such a layer still lists the other weights, and a copy would take those."""
    for part in filter(_is_in_python, compiled.modules()) if _is_in_python(compiled) else ():
        if isinstance(module := _module_of(part), loaded_torch().nn.RNNBase):
            module._update_flat_weights()


def _is_in_python(compiled: Any) -> bool:
    """A scripted module, or an instance of a subclass of ScriptModule."""
    return isinstance(compiled, LiveModule) or (
        isinstance(compiled, ScriptModule) and not isinstance(compiled, ModuleProxy)
    )


def _module_of(part: Any) -> Any:
    return part._module if isinstance(part, LiveModule) else part


def _own_parts(tree: Any) -> list[Any]:
    """The root, and the plain modules below it that no other compiled module holds."""
    parts = {id(tree): tree}
    for child in filter(is_plain_module, tree._modules.values()):
        parts |= {id(part): part for part in _own_parts(child)}
    return list(parts.values())


def _has_own_state(module: Any) -> bool:
    methods = (getattr(type(module), name, None) for name in ("__getstate__", "__setstate__"))
    return all(mark_of(method) == "export" for method in methods)


def _restore(module: Any) -> None:
    torch, members = loaded_torch(), module_members(module)
    # __setstate__ may write to its tensors, which the original still has.
    copies: dict[int, tuple[Any, Any]] = {}
    state = torch.utils._pytree.tree_map_only(
        torch.Tensor, lambda tensor: copies.setdefault(id(tensor), (tensor, tensor.clone()))[1], module.__getstate__()
    )
    # As in TorchScript, any tensor may be assigned to a parameter, and an optional attribute starts as None.
    blank: Any = object.__new__(type(type(module).__name__, (type(module),), {"__setattr__": object.__setattr__}))
    vars(blank).update(vars(module))
    for name, role, declared in members:
        if role == "attribute" and re.fullmatch(r"Union\[(.*, )?NoneType(, [^]]*)?]", declared or ""):
            vars(blank)[name] = None
    blank.__setstate__(state)

    unwritten = {id(copy): tensor for tensor, copy in copies.values() if copy._version == 0}
    internal = {name for name, role, _ in members if role == "internal"}
    for name, value in {**blank._parameters, **blank._buffers, **blank._modules, **vars(blank)}.items():
        value = unwritten.get(id(value), value)
        before = module._parameters.get(name)
        if before is not None and value is not None and not isinstance(value, torch.nn.Parameter):
            value = torch.nn.Parameter(value, before.requires_grad and value.is_floating_point())
        if name not in internal:
            tables = (module._parameters, module._buffers, module._modules)
            next((table for table in tables if name in table), vars(module))[name] = value
