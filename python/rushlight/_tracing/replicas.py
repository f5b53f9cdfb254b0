"""Builds the copy of a module tree that a trace runs on.

The copy has the original's tensors and settings, but not its code. A trace needs none, and freezing and saving would
compile all the code that they could reach. If a user calls a submodule directly, its original code runs in Python.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import nn

from rushlight import _marks, _native
from rushlight._function import ScriptFunction
from rushlight._modules.tree import is_plain_module, replicate
from rushlight._outline import exported_methods
from rushlight._source.annotation_text import annotations_of
from rushlight._tracing.attributes import is_setting_or_state
from rushlight._tracing.snapshot import bookkeeping
from rushlight._tracing.state_copies import module_pairs, moved
from rushlight._tracing.state_guard import Check, StateGuard

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def _is_framework(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in ("torch", "rushlight", "builtins")


class GuardedTrace(NamedTuple):
    handle: _native.Handle
    held: list[Any]  # what the core does not keep alive
    guard: StateGuard

    def checking(self, checks: list[Check]) -> GuardedTrace:
        guard = StateGuard(checks, self.guard.live_functions)
        return GuardedTrace(_native.with_guard(self.handle, self.guard.handle, guard.handle), self.held, guard)

    def without(self, owners: Iterable[Any]) -> GuardedTrace:
        left_out = set(map(id, owners))
        return self.checking([check for check in self.guard.checks if id(check.owner) not in left_out])


def _method(name: str, trace: GuardedTrace) -> Any:
    compiled = ScriptFunction(trace.handle, trace.held)

    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return compiled(self, *args, **kwargs)

    method.__name__ = method.__qualname__ = name
    vars(method)["_rushlight_compiled"] = compiled
    return _marks.export(method)


class _Traced(nn.Module):
    # Only the root has traces. They are kept on the instance: in its class, they would keep the tree alive until the
    # next garbage collection.
    __slots__ = ("_traces",)

    _traces: dict[str, GuardedTrace]

    def _take_traces(self, traces: dict[str, GuardedTrace]) -> None:
        """Gives the module a class of its own, with the traces as its methods."""
        cls = type(self)
        members = {name: member for name, member in vars(cls).items() if name not in ("__dict__", "__weakref__")}
        members |= {name: _method(name, trace) for name, trace in traces.items()}
        object.__setattr__(self, "__class__", type(cls.__name__, cls.__bases__, members))
        object.__setattr__(self, "_traces", traces)

    def _share_traces(self, copy: _Traced) -> None:
        """Gives a copy of the tree the same traces, with guards that check the copy's state."""
        for part, twin in module_pairs(self, copy, set()):
            if isinstance(twin, _Part) and not hasattr(twin, "_cls"):
                twin._set_origin(part._cls, dict(part._extras))
        if traces := getattr(self, "_traces", None):
            copy._take_traces({name: t.checking(moved(t.guard.checks, self, copy)) for name, t in traces.items()})


class _Part(_Traced):
    __slots__ = ("_cls", "_extras")

    _cls: Any
    _extras: dict[str, Any]  # the attributes that are arbitrary objects, kept out of __dict__

    def __getattr__(self, name: str) -> Any:
        if name in _Part.__slots__:
            raise AttributeError(name)
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name not in self._extras:
                raise
            return self._extras[name]

    def __getstate__(self) -> Any:
        return vars(self).copy(), self._cls, self._extras

    def __setstate__(self, state: Any) -> None:
        self.__dict__.update(state[0])
        self._set_origin(*state[1:])

    def _set_origin(self, cls: type, extras: dict[str, Any]) -> None:
        object.__setattr__(self, "_cls", cls)
        object.__setattr__(self, "_extras", extras)


def _in_python(name: str) -> Any:
    def method(self: _Part, /, *args: Any, **kwargs: Any) -> Any:
        whole = object.__new__(self._cls)
        vars(whole).update(vars(self), **self._extras)
        try:
            return getattr(whole, name)(*args, **kwargs)
        finally:
            _share_out(vars(whole), self)

    method.__name__ = method.__qualname__ = name
    method.__module__ = "rushlight"
    return _marks.ignore(method)


def _share_out(attributes: dict[str, Any], part: _Part) -> None:
    for name, value in attributes.items():
        (part.__dict__ if is_setting_or_state(name, value) else part._extras)[name] = value


def _description_of(cls: type) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        hints |= {} if _is_framework(base) else annotations_of(base)
    constants = [*getattr(cls, "__constants__", ())]
    return {"__module__": cls.__module__, "__constants__": constants, "__annotations__": hints}


def _own_members(cls: type) -> dict[str, Any]:
    members = {
        name: member for base in reversed(cls.__mro__) if not _is_framework(base) for name, member in vars(base).items()
    }
    return {
        name: member for name, member in members.items() if not name.startswith("__") and not hasattr(nn.Module, name)
    }


def _part_class(cls: type, methods: dict[str, Any]) -> Any:
    values = {
        name: member
        for name, member in _own_members(cls).items()
        if isinstance(member, (int, float, str, torch.Tensor))
    }
    bases = (_Part, *(base for base in _CONTAINERS if issubclass(cls, base) and "forward" in methods))
    return type(cls.__name__, bases, _description_of(cls) | values | methods)


def _submodule_class(cls: type) -> Any:
    names = [name for name, member in _own_members(cls).items() if isinstance(member, types.FunctionType)]
    return _part_class(cls, {name: _in_python(name) for name in ("forward", *names)})


def _as_part(module: Any, part_class: Any) -> Any:
    part: Any = object.__new__(part_class)
    part._set_origin(type(module), {})
    _share_out(vars(module), part)
    return part


def replica_with(module: Any, traces: dict[str, GuardedTrace], passed: list[Any]) -> Any:
    """Copies the tree, with the `traces` as the root's methods. Modules `passed` to compiled code keep their code."""
    root = _replica(module, {name: _method(name, trace) for name, trace in traces.items()}, passed)
    # Hooks that are added to the root later run around its trace, so its hook tables need no guard.
    hooks = [table for name, table in vars(module).items() if name in bookkeeping() and "hooks" in name]

    def for_replica(trace: GuardedTrace) -> GuardedTrace:
        checks = trace.without([module, *hooks]).guard.checks
        return trace.checking(moved(checks, module, root, keeps_containers=True))

    root._take_traces({name: for_replica(trace) for name, trace in traces.items()})
    return root


def _replica(module: Any, methods: dict[str, Any], passed: list[Any]) -> Any:
    cls, replicas = type(module), dict[int, Any]()
    whole = replicate(module, replicas)
    for name in methods:
        vars(whole).pop(name, None)
    for table in ("_forward_pre_hooks", "_forward_hooks"):  # they are in the trace
        vars(whole)[table] = type(vars(whole)[table])()
    if any(name not in methods for name in exported_methods(cls)) or any(other is module for other in passed):
        root: Any = object.__new__(type(cls.__name__, (_Traced,), _description_of(cls) | _own_members(cls) | methods))
        vars(root).update(vars(whole))
        return root

    kept = {id(replicas.get(id(inner))) for other in passed if is_plain_module(other) for inner in other.modules()}
    class_for: Any = functools.cache(_submodule_class)
    parts: dict[int, Any] = {}
    parents = [_as_part(whole, _part_class(cls, methods))]
    for parent in parents:  # it grows
        for name, child in parent._modules.items():
            if is_plain_module(child) and id(child) not in kept:
                if id(child) not in parts:
                    is_layer = type(child).__module__.startswith("torch.nn.modules.")
                    parts[id(child)] = child if is_layer else _as_part(child, class_for(type(child)))
                    kept.add(id(parts[id(child)]))
                    parents.append(child)
                parent._modules[name] = parts[id(child)]
    return parents[0]
