"""Freezing, and the operators that a module uses."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

from rushlight import _native
from rushlight._classify import loaded_torch
from rushlight._errors import Error
from rushlight._marks import ENABLED
from rushlight._modules.backward_hooks import refuse_backward_hooks
from rushlight._modules.base import ScriptModule
from rushlight._modules.native import NativeModule
from rushlight._modules.proxy import ModuleProxy
from rushlight._modules.state import update_recurrent_layers
from rushlight._script import script


def freeze(
    mod: ScriptModule, preserved_attrs: Iterable[str] | None = None, optimize_numerics: bool = True
) -> ScriptModule:
    """A copy of a module in evaluation mode whose weights are constants, so that they are folded and packed once.

    It keeps `forward`, the exported methods, the constants, the state that its methods change, and the attributes and
    methods in `preserved_attrs`. Without `optimize_numerics`, no convolution uses Winograd's method.
    """
    mod = _taken_over(mod)
    if not ENABLED and not isinstance(mod, ModuleProxy):
        return mod
    names = _checked_names("freeze", mod, preserved_attrs)
    if mod.training:
        raise Error("freeze takes a module in evaluation mode: call eval() first")
    if _is_frozen(mod):
        return copy.deepcopy(mod)
    refuse_backward_hooks(mod, saving=False)
    update_recurrent_layers(mod)
    frozen = NativeModule(_native.freeze(_handle_of(mod), names, bool(optimize_numerics)))
    if isinstance(mod, NativeModule):
        frozen._restore({name: copy.copy(value) for name, value in mod._python_state().items()}, {})
    vars(frozen).update(_is_root=True, _is_frozen=True, _stays_in_eval="training" not in names)
    # The core cannot copy the weights that it cannot read.
    copies: dict[int, Any] = {}
    for _, part in frozen._parts():
        part._restore({}, copy.deepcopy(part._lent_weights(), copies))
    return frozen


def optimize_for_inference(mod: ScriptModule, other_methods: Iterable[str] | None = None) -> ScriptModule:
    """The module frozen, since freezing does all there is to do. One that is frozen already is returned as it is."""
    mod = _taken_over(mod)
    if not ENABLED and not isinstance(mod, ModuleProxy):
        return mod.eval()  # type: ignore[no-any-return]
    names = _checked_names("optimize_for_inference", mod, other_methods)
    return mod if _is_frozen(mod) else freeze(mod.eval(), names)


def export_opnames(m: Any) -> list[str]:
    """The sorted names of the tensor operators in the methods of a module and its submodules, and in what they call."""
    m = _taken_over(m)
    if not hasattr(m, "_to_core"):
        raise Error(f"export_opnames takes a ScriptModule or a ScriptFunction, not {type(m).__name__}")
    return _native.operator_names(_handle_of(m))


def _taken_over(module: ScriptModule) -> ScriptModule:
    torch = loaded_torch()
    if torch is not None and isinstance(module, torch.jit.ScriptModule):
        module = script(module)
    return module


def _handle_of(compiled: Any) -> _native.Handle:
    handle: _native.Handle = compiled._handle if isinstance(compiled, ModuleProxy) else compiled._to_core()
    return handle


def _is_frozen(module: ScriptModule) -> bool:
    return isinstance(module, NativeModule) and module._is_frozen


def _checked_names(caller: str, module: ScriptModule, names: Iterable[str] | None) -> list[str]:
    if not isinstance(module, ScriptModule):
        raise Error(f"{caller} takes a ScriptModule, not {type(module).__name__}: call script, trace or load first")
    names = list(names or ())
    for name in names:
        # Reading a weight would hand it out.
        part: Any = module
        *path, last = name.split(".")
        for step in path:
            part = getattr(part, "_modules", {}).get(step)
        if part is None or not (last in dir(part) or last in part._modules or hasattr(part, last)):
            raise Error(f"{caller} is asked to preserve {name!r}, which the module does not have")
    return names
