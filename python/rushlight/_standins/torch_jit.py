"""What torch.jit has scripted, traced or loaded, as our compiled code sees it."""

from __future__ import annotations

import types
import weakref
from typing import Any

import torch
from torch import nn

from rushlight import _native

_CONTAINERS = {cls.__name__: cls for cls in (nn.ModuleList, nn.ModuleDict, nn.Sequential)}
_twins: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def counterpart(value: object) -> object:
    """None unless the value is one of torch.jit's."""
    if isinstance(value, torch._C.ScriptFunction):
        # A trace has the function too, but is another program: it has made that function's decisions for good.
        if "__name__" in vars(value) and "_torchdynamo_inline" in vars(value):
            return vars(value)["_torchdynamo_inline"]
        if "_rushlight_archive" not in vars(value):
            vars(value)["_rushlight_archive"] = _load(value)
        return vars(value)["_rushlight_archive"].method("forward")
    if isinstance(value, torch._C.ScriptMethod):
        if "_rushlight_owner" not in vars(value):
            vars(value)["_rushlight_owner"] = torch.jit._recursive.wrap_cpp_module(value.owner)
        return getattr(counterpart(vars(value)["_rushlight_owner"]), value.name)
    if isinstance(value, torch.jit.ScriptModule):
        return _twin_of(value, None)
    return None


def _load(compiled: Any) -> _native.Handle:
    return _native.load(compiled.save_to_buffer(), "<torch.jit>", "")[0]


class _Twin(nn.Module):
    """A plain module with the methods of a torch.jit module's archive, and the very tensors of that module."""

    __slots__ = ("_seen", "_state")

    _seen: dict[str, Any]  # each attribute as torch.jit last had it
    _state: Any

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in self._seen:
            self._state.setattr(name, value)
            self._seen[name] = self._state.getattr(name)

    __setattr__._rushlight_may_wait = True  # type: ignore[attr-defined]


def _twin_of(module: Any, archive: _native.Handle | None) -> Any:
    module = getattr(module, "_actual_script_module", module)
    if module not in _twins:
        _twins[module] = _make_twin(module, archive or _load(module._c))
    twin = _twins[module]
    twin._parameters.update(module._parameters.items())
    twin._buffers.update(module._buffers.items())
    twin._modules.update(module._modules.items())
    for name, seen in twin._seen.items():
        if not _same(seen, now := module._c.getattr(name)):
            vars(twin)[name], twin._seen[name] = module._c.getattr(name), now
    return twin


def _make_twin(module: Any, archive: _native.Handle) -> Any:
    names = [name for name in (*module._c._method_names(), "__call__") if archive.method(name)]
    methods = {name: _method(name, _native.adopt(_member_of_class, True)(archive, name)) for name in names}
    bases = (_Twin, _CONTAINERS[module.original_name]) if module.original_name in _CONTAINERS else (_Twin,)
    twin: Any = object.__new__(type(module.original_name, bases, {**methods, "_archive": archive}))
    object.__setattr__(twin, "_seen", {})
    object.__setattr__(twin, "_state", module._c)
    nn.Module.__init__(twin)
    for name, _, _ in archive.outline()[2]:
        if name in module._modules:
            if isinstance(module._modules[name], torch.jit.ScriptModule):
                _twin_of(module._modules[name], archive.get(name)._to_core())
        elif name in module._parameters or name in module._buffers:
            archive.set(name, None)  # frees the archive's copy
        elif module._c.hasattr(name) and _is_data(value := module._c.getattr(name)):
            vars(twin)[name], twin._seen[name] = module._c.getattr(name), value
        else:
            vars(twin)[name] = archive.get(name)
    return twin


def _member_of_class(instance: Any, name: str) -> Any:
    return getattr(type(instance), name)


def _method(name: str, compiled: Any) -> types.FunctionType:
    def method(*args: Any, **kwargs: Any) -> Any:
        return compiled(*args, **kwargs)

    method.__name__ = name
    vars(method)["_rushlight_compiled"] = compiled
    return method  # type: ignore[return-value]


def _is_data(value: object) -> bool:
    if isinstance(value, (list, tuple, dict)):
        return all(map(_is_data, value.values() if isinstance(value, dict) else value))
    return value is None or isinstance(value, (int, float, str, torch.Tensor, torch.device))


def _same(a: Any, b: Any) -> bool:
    if type(a) is not type(b) or isinstance(a, torch.Tensor):
        return a is b
    if isinstance(a, dict):
        return _same(list(a.items()), list(b.items()))
    return len(a) == len(b) and all(map(_same, a, b)) if isinstance(a, (list, tuple)) else bool(a == b)
