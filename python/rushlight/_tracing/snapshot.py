"""Keeps state, so that a run can be undone."""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from rushlight import _native
from rushlight._cuda import generators
from rushlight._modules.native import NativeModule
from rushlight._tracing import structures
from rushlight._tracing.compiled_modules import behind, is_compiled, members_of, set_member

_TABLES = ("_parameters", "_buffers", "_modules")


@functools.cache
def bookkeeping() -> frozenset[str]:
    """The names of what every module has in its __dict__ for torch's own use."""
    return frozenset(vars(nn.Module())) - {"training"}


def memory_of(tensor: Any) -> Any:
    """Its storage, or None if it has none that holds values."""
    if tensor.layout != torch.strided or tensor.is_meta or nn.parameter.is_lazy(tensor):
        return None
    try:
        return tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):
        return None


def address_of(tensor: Any) -> int | None:
    """An identifier that is the same for all tensors that share a storage."""
    memory = memory_of(tensor)
    return None if memory is None else memory._cdata


def attributes_of(module: Any) -> dict[str, Any]:
    """Its own attributes, parameters, buffers and submodules."""
    own = vars(module)
    tables = [own[table] for table in _TABLES if isinstance(own.get(table), dict)]
    return {name: value for table in (own, *tables) for name, value in table.items() if name not in _TABLES}


def containers_in(value: Any) -> Iterator[Any]:
    """What can be changed in a nested value, down to the attributes of any object in it."""
    for part in structures.objects_in(value):
        if isinstance(part, (list, dict, set)) or structures.is_record(part):
            yield part
        elif not isinstance(part, (torch.Tensor, types.ModuleType)) and not callable(part):
            yield from [own] if isinstance(own := getattr(part, "__dict__", None), dict) else []


class Snapshot:
    def __init__(self, random: bool = True) -> None:
        self.keeps_parameters = True
        self._memory: dict[int, tuple[Any, Any]] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}
        self._compiled: dict[int, tuple[Any, dict[str, Any]]] = {}
        self._backups: dict[int, _native.Handle] = {}
        self._generators: dict[Any, Any] = {}
        if random:
            self.keep(generators())

    def keep(self, value: Any, tensors: bool = True) -> None:
        """Saves what is in a nested value, or in a module and its submodules, unless it is saved already."""
        for part in structures.objects_in(value):
            if isinstance(part, nn.Parameter) and not self.keeps_parameters:
                continue
            if isinstance(part, torch.Tensor):
                if tensors and (memory := memory_of(part)) is not None and memory.data_ptr() not in self._memory:
                    self._memory[memory.data_ptr()] = memory, memory.clone()
            elif isinstance(part, torch.Generator):
                self._generators.setdefault(part, part.get_state())
            elif isinstance(part, nn.Module):
                for module in part.modules():
                    self.keep_module(module, tensors)
            elif isinstance(part, (list, dict, set)) or structures.is_record(part):
                self._containers.setdefault(id(part), (part, _contents(part)))

    def keep_module(self, module: Any, tensors: bool) -> None:
        """Saves one module, without its submodules."""
        module = behind(module)
        if isinstance(module, NativeModule) and id(module) not in self._backups:
            self._backups[id(module)] = _native.back_up_state(module._handle)
        if is_compiled(module):
            members = self._compiled.setdefault(id(module), (module, members_of(module)))[1]
            self.keep(structures.tensors_in(members), tensors)
            return
        own = vars(module)
        for table in (own, *(own.get(name) for name in _TABLES)):
            if isinstance(table, dict):
                self._containers.setdefault(id(table), (table, dict(table)))
        for value in attributes_of(module).values():
            self.keep(structures.tensors_in(value), tensors)
            for container in containers_in(value):
                self._containers.setdefault(id(container), (container, _contents(container)))

    def changed_containers(self) -> Iterator[tuple[Any, Any]]:
        """Yields each container that has changed, with its saved contents."""
        for container, before in self._containers.values():
            now = _contents(container)
            if not (now == before if isinstance(container, set) else structures.same_parts(before, now)):
                yield container, before

    def restore(self) -> None:
        for memory, before in self._memory.values():
            if memory.nbytes() == before.nbytes():
                memory.copy_(before)
        for container, before in list(self.changed_containers()):
            if isinstance(container, set):
                container.clear()
                container.update(before)
            else:
                structures.fill(container, before)
        for backup in self._backups.values():
            _native.restore_state(backup)
        for module, members in self._compiled.values():
            for name, now in members_of(module).items():
                if name in members and _summary_of(now) != _summary_of(members[name]):
                    set_member(module, name, members[name])
        for generator, state in self._generators.items():
            generator.set_state(state)


def _summary_of(member: Any) -> list[Any]:
    """A key for comparing members by value, since a compiled module returns a new object at each read.

    Other objects are compared only by type, since the native backup restores their state.
    """
    return [
        (part.data_ptr(), part.shape)
        if isinstance(part, torch.Tensor)
        else repr(part)
        if isinstance(part, (int, float, str))
        else type(part)
        for part in structures.walk(member)
    ]


def _contents(container: Any) -> Any:
    return set(container) if isinstance(container, set) else structures.parts_of(container)


def copied(value: Any) -> Any:
    """Deep-copies a nested value's containers and tensors. Tensors that shared memory still do."""
    memo: dict[int, Any] = {}
    copies: dict[int, Any] = {}

    def copy_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if id(leaf) not in copies:
            # PyTorch cannot deep-copy a compressed sparse tensor.
            twin = copy.deepcopy(leaf.detach(), memo) if leaf.layout == torch.strided else leaf.detach().clone()
            twin.requires_grad_(leaf.requires_grad)
            copies[id(leaf)] = twin if leaf.is_leaf else twin.clone()
            vars(copies[id(leaf)]).update(vars(leaf))
        return copies[id(leaf)]

    return structures.mapped(copy_leaf, value, copying=True)
