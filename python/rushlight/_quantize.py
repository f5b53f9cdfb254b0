"""Copies of modules whose weights have fewer bits."""

from __future__ import annotations

import copy
import operator
from collections.abc import Iterable
from typing import Any

from rushlight import _native
from rushlight._classify import loaded_torch
from rushlight._modules.base import ScriptModule
from rushlight._modules.native import NativeModule


def quantize(module: Any, weights: str, *, group_size: int | None = None, skip: Iterable[str | type] = ()) -> Any:
    """A copy of a module whose layers' weights are "bfloat16", "float16", "int8" or "int4".

    It is a plain module, which eager PyTorch and torch.jit run too, and its inputs and results keep their dtypes.
    `group_size` weights share a scale: unless it is given, 32 for int4 and a whole row for int8. `skip` has the names
    or the classes of submodules to leave as they are.
    """
    if not isinstance(weights, str):
        raise TypeError(f"weights must be 'bfloat16', 'float16', 'int8' or 'int4', not {weights!r}")
    if group_size is not None and not hasattr(group_size, "__index__"):
        raise TypeError(f"group_size must be an int, not {group_size!r}")
    group_size = None if group_size is None else min(max(operator.index(group_size), -(2**62)), 2**62)
    _native.check_narrowing(weights, group_size)
    skipped = list(skip) if isinstance(skip, Iterable) and not isinstance(skip, str) else [skip]
    names = [name for name in skipped if isinstance(name, str)]
    classes = tuple(kind for kind in skipped if isinstance(kind, type))
    if len(names) + len(classes) < len(skipped):
        raise TypeError(f"skip takes the names or the classes of submodules, not {skip!r}")

    if isinstance(module, NativeModule):
        if classes:
            raise TypeError("skip takes only names for a loaded module, which has no classes of Python's")
        narrow = NativeModule(_native.narrow_module(module._to_core(), names, weights, group_size))
        vars(narrow).update(_is_root=True, _is_frozen=module._is_frozen, _stays_in_eval=module._stays_in_eval)
        return narrow
    torch = loaded_torch()
    if torch is None or not isinstance(module, torch.nn.Module):
        raise TypeError(f"module must be an nn.Module or a loaded module, not {type(module).__name__}")
    return _narrow_copy(module, _paths_to_skip(module, names, classes), weights, group_size)


def _paths_to_skip(module: Any, names: list[str], classes: tuple[type, ...]) -> list[str]:
    parts = dict(module.named_modules(remove_duplicate=False))
    for name in names:
        if name not in parts:
            raise ValueError(f"skip names {name!r}, which is no submodule")
    return [path for path, part in parts.items() if path in names or isinstance(part, classes)]


def _narrow_copy(module: Any, skipped: list[str], weights: str, group_size: int | None) -> Any:
    from rushlight import _narrow_layers

    module = copy.deepcopy(module)
    kept = {part for path in skipped for part in module.get_submodule(path).modules()}
    made: dict[Any, Any] = {}  # by the original, so that tied weights stay tied
    for path, layer in list(module.named_modules()):
        if layer in kept:
            continue
        if isinstance(layer, (ScriptModule, loaded_torch().jit.ScriptModule)):
            raise TypeError(f"{path or 'module'} is compiled already: quantize first, and then script or trace")
        for name, weight in _narrow_layers.weights_of(layer):
            if weight not in made:
                shown = f"{path}.{name}".lstrip(".")
                parts = _native.narrow_weight(
                    weight.detach().cpu().as_subclass(loaded_torch().Tensor), shown, weights, group_size
                )
                made[weight] = _narrow_layers.narrow_tensor(weight, *parts)
            _narrow_layers.replace(layer, name, made[weight])
    return module
