"""The copy of a module tree that a scripted module works on."""

from __future__ import annotations

import copy
import types
from typing import Any

from rushlight._classify import loaded_torch
from rushlight._marks import mark_of
from rushlight._modules.base import ScriptModule
from rushlight._modules.references import reached_values, redirect_references
from rushlight._source.annotation_text import STATED_TYPES, is_attribute, stated_types


def is_plain_module(value: object) -> bool:
    """An nn.Module that neither we nor torch.jit have compiled."""
    torch = loaded_torch()
    compiled = (ScriptModule, torch.jit.ScriptModule) if torch is not None else ()
    return torch is not None and isinstance(value, torch.nn.Module) and not isinstance(value, compiled)


def replicate(value: Any, replicas: dict[int, Any], prepare: bool = False) -> Any:
    """Copies the tree's modules and containers, and shares its classes, tensors and compiled modules.

    `replicas` maps the id of each original to its copy. With `prepare`, a module's __prepare_scriptable__ may replace
    it. Also, a container that a function, a tuple or a helper object holds too is then shared, so that both see its
    changes.
    """
    replica = _replicate(value, replicas, prepare)
    _redirect(replicas, share_held=prepare)
    return replica


def replicate_root(module: Any) -> Any:
    """As `replicate`, for a root that may be an instance of a subclass of ScriptModule."""
    replicas: dict[int, Any] = {}
    replica = _replicate_module(module, replicas, prepare=False)
    _redirect(replicas)
    return replica


def _redirect(copies: dict[int, Any], share_held: bool = False) -> None:
    modules = {key: module for key, module in copies.items() if key > 0 and is_plain_module(module)}
    reached = reached_values(modules.values()) if share_held else []
    held = (value for value in reached if isinstance(value, (list, dict, set)) and id(value) in copies)
    redirect_references(modules.values(), modules, {id(copies[id(value)]): value for value in held})


def _replicate(value: Any, replicas: dict[int, Any], prepare: bool) -> Any:
    if id(value) in replicas:
        return replicas[id(value)]
    if is_plain_module(value):
        return _replicate_module(value, replicas, prepare)
    if isinstance(value, types.MethodType):
        return types.MethodType(value.__func__, _replicate(value.__self__, replicas, prepare))
    if is_attribute(value):
        return _replicate(value[0], replicas, prepare)
    if not isinstance(value, (list, dict, set)):
        return value
    replica = replicas[id(value)] = copy.copy(value)
    for key in () if isinstance(value, set) else value if isinstance(value, dict) else range(len(value)):
        replica[key] = _replicate(value[key], replicas, prepare)  # type: ignore[index]
    return replica


def _replicate_module(original: Any, replicas: dict[int, Any], prepare: bool) -> Any:
    module = original
    if prepare and hasattr(type(original), "__prepare_scriptable__"):
        module = original.__prepare_scriptable__()
        replicas[-id(module)] = module  # keeps it alive, so that the ids of its parts are not reused
        if not is_plain_module(module) or id(module) in replicas:
            return replicas.setdefault(id(original), replicas.get(id(module), module))
    replica = replicas[id(original)] = replicas[id(module)] = object.__new__(type(module))
    vars(replica).update({name: _replicate(value, replicas, prepare) for name, value in vars(module).items()})
    if stated := stated_types(module):
        vars(replica)[STATED_TYPES] = (*vars(replica).get(STATED_TYPES, ()), *stated)
    return replica


def deep_copy(tree: Any, memo: dict[int, Any]) -> Any:
    """Like copy.deepcopy, but it also works on modules written for torch.jit, on some of which that fails."""
    bare = []
    for module in filter(is_plain_module, tree.modules()):
        for name, value in vars(module).items():
            is_ignored = name in getattr(module, "__jit_ignored_attributes__", ())
            if is_ignored or isinstance(value, loaded_torch().jit.ScriptFunction):
                memo[id(value)] = value
        # An exported __setstate__ restores only what TorchScript keeps, so bypass it.
        if mark_of(type(module).__setstate__) == "export" and id(module) not in memo:
            memo[id(module)] = object.__new__(type(module))
            bare.append(module)
    for module in bare:
        vars(memo[id(module)]).update(copy.deepcopy(vars(module), memo))
    other = copy.deepcopy(tree, memo)
    _redirect({id(module): memo[id(module)] for module in tree.modules() if id(module) in memo})
    return other
