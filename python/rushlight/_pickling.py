"""Pickling: an archive, so that no class is needed to unpickle it, and beside it what an archive does not hold.

Weights that Python has are pickled as the objects that they are, which keeps their devices and their ties to whatever
is pickled with the module.

Users' pickles name this module and its `_load_function`, `_load_module` and `_script_module`, so those must stay.
"""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

from rushlight import _native
from rushlight._classify import loaded_torch
from rushlight._errors import Error
from rushlight._function import ScriptFunction, Writers
from rushlight._host import why_foreign
from rushlight._modules.backward_hooks import refuse_backward_hooks
from rushlight._modules.native import NativeModule
from rushlight._modules.scripted import LiveModule
from rushlight._modules.tree import is_plain_module, replicate
from rushlight._save import write_archive

_Hook = tuple[str, str, Any, dict[str, bool]]  # the module's path, the method that adds it, the hook, its options


def reduce_function(function: ScriptFunction) -> Any:
    settings = function._handle.optimize, function._handle.from_archive
    return _load_function, (_whole_archive(function), *settings, _native.trusted_operators(function._handle))


def reduce_module(module: Any) -> Any:
    settings = module._handle.optimize, module._handle.from_archive
    if isinstance(module, NativeModule):
        parts = {path: (part._python_state(), part._lent_weights()) for path, part in module._parts()}
        archive = _whole_archive(_without_weights(module, parts))
        return _load_module, (archive, *settings, parts, [], _native.trusted_operators(module._handle))
    unhooked = copy.copy(module)
    hooks = _take_late_hooks(unhooked)
    parts = {path: _state_of(part) for path, part in module.named_modules(remove_duplicate=False)}
    try:
        refuse_backward_hooks(unhooked, saving=True)
        if not any(path for path, *_ in hooks):  # the parts of a loaded module take no hooks
            archive = _whole_archive(_without_weights(unhooked, parts))
            return _load_module, (archive, *settings, parts, hooks, _native.trusted_operators(module._handle))
    except Error:
        pass  # it needs Python, so it is pickled as an nn.Module is
    return _script_module, (unhooked._module, module._handle.optimize, hooks)


def _whole_archive(compiled: Any) -> bytes:
    data, _, left_out = write_archive(compiled)
    if left_out is not None:
        raise Error(f"a program that calls Python cannot be pickled: {left_out}")
    return data


def _state_of(part: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    if isinstance(part, NativeModule):
        return part._python_state(), part._lent_weights()
    weights = dict((*part._parameters.items(), *part._buffers.items()))
    state = {"_non_persistent_buffers_set": set(part._non_persistent_buffers_set)}
    return state, {name: weight for name, weight in weights.items() if weight is not None}


def _without_weights(module: Any, parts: dict[str, Any]) -> Any:
    """A copy in which those weights take the room of one element."""
    torch, stand_ins = loaded_torch(), {}
    for _, weights in parts.values():
        for weight in weights.values():
            dtype = torch.float32 if why_foreign(weight) else weight.dtype
            stand_in = torch.zeros((), dtype=dtype, device="cpu").expand(weight.shape)
            is_parameter = isinstance(weight, torch.nn.Parameter)
            stand_ins[id(weight)] = torch.nn.Parameter(stand_in, False) if is_parameter else stand_in
    if isinstance(module, LiveModule):
        return module._over(replicate(module._module, stand_ins))
    return copy.deepcopy(module, stand_ins) if stand_ins else module


def _take_late_hooks(module: LiveModule) -> list[_Hook]:
    hooks: list[_Hook] = []
    for path, part in module._module.named_modules():
        for kind in ("forward_pre_hook", "forward_hook") if is_plain_module(part) else ():
            table = getattr(part, f"_{kind}s")
            for key in [key for key, hook in table.items() if hasattr(hook, "late_hook")]:
                options = {"with_kwargs": bool(getattr(part, f"_{kind}s_with_kwargs").pop(key, False))}
                if part._forward_hooks_always_called.pop(key, False):
                    options["always_call"] = True
                hooks.append((path, f"register_{kind}", table.pop(key).late_hook, options))
    return hooks


def _load(data: bytes, optimize: bool, from_archive: bool, operators: Sequence[str]) -> NativeModule:
    handle, _ = _native.with_operators_granted(list(operators), lambda: _native.load(data, "<pickle>", ""))
    handle.optimize, handle.from_archive = optimize, from_archive
    return NativeModule(handle)


def _load_function(data: bytes, optimize: bool, from_archive: bool, operators: Sequence[str] = ()) -> Any:
    return _load(data, optimize, from_archive, operators).forward


def _load_module(
    data: bytes,
    optimize: bool,
    from_archive: bool,
    parts: dict[str, Any],
    hooks: list[_Hook],
    operators: Sequence[str] = (),
) -> Any:
    module = _load(data, optimize, from_archive, operators)
    for path, part in list(module._parts()):
        if path in parts:
            part._restore(*parts[path])
    vars(module)["_is_root"] = True
    return _with_hooks(module, hooks)


def _script_module(tree: Any, optimize: bool, hooks: list[_Hook]) -> Any:
    return _with_hooks(LiveModule(tree, optimize), hooks)


def _with_hooks(module: Any, hooks: list[_Hook]) -> Any:
    for path, register, hook, options in hooks:
        getattr(module.get_submodule(path) if path else module, register)(hook, **options)
    return module


Writers.reduce_function, Writers.reduce_module = reduce_function, reduce_module
