"""Records what a program reads from modules, and what it stores in them."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from rushlight import _packed
from rushlight._tracing import structures
from rushlight._tracing.compiled_modules import is_compiled
from rushlight._tracing.program import Kind, Node
from rushlight._tracing.snapshot import Snapshot, attributes_of, bookkeeping, containers_in
from rushlight._tracing.tracer import SCALARS, Tracer

_MISSING = object()
_LONGEST_SETTING = 16


def _is_weight(value: Any) -> bool:
    return isinstance(value, torch.Tensor) or _packed.class_of(value) is not None


def _is_data(value: Any) -> bool:
    return all(isinstance(part, (torch.Tensor, tuple, list, dict, *SCALARS)) for part in structures.objects_in(value))


def is_setting_or_state(name: str, value: Any) -> bool:
    """Whether a trace can refer to this entry of a module's __dict__."""
    return name in bookkeeping() or _is_weight(value) or _is_data(value)


def _is_setting(value: Any, by_library: bool) -> bool:
    """Whether to guard the value in the IR, where the guard survives saving.

    In PyTorch's own layers, ints and tuples mostly describe the weights' shapes, so they are left out.
    """
    if by_library:
        return type(value) in (bool, float, type(None))
    if type(value) is tuple and len(value) <= _LONGEST_SETTING:
        return {*map(type, value)} in ({int}, {str})
    return isinstance(value, SCALARS)


class Attributes:
    def __init__(self, tracer: Tracer, followed: set[tuple[int, str]]) -> None:
        """`followed` holds the (module id, name) of numeric attributes to read in each call, and not to guard."""
        self._tracer = tracer
        self._followed = followed
        self._before = Snapshot(random=False)
        self._modules: dict[int, Any] = {}
        self._temporary: dict[int, Any] = {}
        self._paths: dict[int, str] = {}
        # (owner, name) by id, for the root's submodules and all modules' tensors
        self._places: dict[int, tuple[Any, str]] = {}
        self._initial: dict[tuple[int, str], Any] = {}
        self._nodes: dict[tuple[int, str], Node] = {}
        # the value in the module, and the stand-in that the program got
        self._values: dict[tuple[int, str], tuple[Any, Any]] = {}
        self._root: tuple[Any, Node] | None = None
        self.stored_numbers: set[tuple[int, str]] = set()
        # Whether the run has changed a module's attributes so that the next run could give a different trace.
        self.is_unsettled = False
        tracer.find_elsewhere = self._find

    def set_root(self, root: Any, node: Node) -> None:
        self._root = root, node
        self._meet(root, "")

    def modules(self) -> list[Any]:
        return list(self._modules.values())

    def release(self) -> None:
        vars(self).clear()

    def path_of(self, module: Any) -> str | None:
        return self._paths.get(id(module))

    def note_temporary(self, module: Any) -> None:
        """A module that the program creates is treated as a local variable, and is not watched."""
        self._temporary[id(module)] = module

    def note_call(self, module: Any) -> None:
        self._is_watched(module)

    def _meet(self, module: Any, path: str | None) -> None:
        self._modules[id(module)] = module
        if path is not None:
            self._paths[id(module)] = path
        if not is_compiled(module):
            self._before.keep_module(module, tensors=False)
            if self._tracer.undo is not None:
                self._tracer.undo.keep_module(module, tensors=False)
        members = {} if is_compiled(module) else attributes_of(module)
        for name, value in members.items():
            self._initial[id(module), name] = value
            if _is_weight(value):
                self._places.setdefault(id(value), (module, name))
            elif path is not None and isinstance(value, nn.Module) and id(value) not in self._modules:
                self._places[id(value)] = module, name
                self._meet(value, f"{path}.{name}" if path else name)

    def _is_watched(self, module: Any) -> bool:
        if id(module) in self._temporary or is_compiled(module):
            return False
        if id(module) not in self._modules:
            self._meet(module, None)
        return True

    def _find(self, value: Any) -> Node | None:
        """The node of a submodule, or of a tensor that was reached indirectly, as through `parameters()`."""
        if self._root is not None and value is self._root[0]:
            return self._root[1]
        module, name = self._places.get(id(value), (None, ""))
        if module is None or (_is_weight(value) and attributes_of(module).get(name) is not value):
            return None
        node = self._node(module, name)
        if isinstance(value, torch.Tensor):
            self._tracer.track(value, node)
        return node

    def _node(self, module: Any, name: str) -> Node:
        key = id(module), name
        if key not in self._nodes:
            if id(module) in self._paths:
                node = self._tracer.add(Kind.GET, name, self._tracer.node_of(module), is_query=True)
            else:
                node = self._tracer.add(Kind.GLOBAL, name, value=module, is_query=True)
            node.roots = {key: module}
            self._nodes[key] = node
        return self._nodes[key]

    def read(self, module: Any, name: str, value: Any, by_library: bool) -> Any:
        """Records a read of a module's own attribute, and returns the value that the program should see."""
        if name in bookkeeping() or not self._is_watched(module):
            return value
        key, tracer = (id(module), name), self._tracer
        if isinstance(value, nn.Module):
            if not is_compiled(value) or id(module) not in self._paths:
                tracer.lookups.module_attribute(module, name)
            return value
        if _packed.class_of(value) and self._places.get(id(value)) == (module, name):
            return value  # an operator that is given it will find its place
        if key in self._values and self._values[key][0] is value:
            return self._values[key][1]
        if self._initial.get(key, _MISSING) is not value or key in tracer.effects.stored:
            return value  # the program itself has put it there, as through __dict__
        if any(map(tracer.is_traced, structures.objects_in(value))) and id(module) not in self._paths:
            return value
        if tracer.reads.is_for_output and not structures.tensors_in(value):
            return value
        if isinstance(value, nn.Parameter) or nn.parameter.is_lazy(value):
            given = value if tracer.known_node(value) else tracer.track(value, self._node(module, name))
        elif isinstance(value, torch.Tensor):
            given = tracer.bind_tensor(
                value, self._node(module, name), fresh=self._places.get(id(value)) == (module, name)
            )
            if not by_library:
                tracer.guard_type(self._node(module, name), torch.Tensor)
        elif not by_library and (key in self._followed or (_is_data(value) and structures.tensors_in(value))):
            given = tracer.bind(value, self._node(module, name), follow=key in self._followed)
        elif _is_setting(value, by_library):
            tracer.guard_equal(self._node(module, name), given := value)
        else:
            tracer.lookups.module_attribute(module, name)
            return value
        self._values[key] = value, given
        return given

    def read_compiled(self, module: Any, name: str, value: Any) -> Any:
        """As `read`, for a compiled module. Nothing is cached, since its methods may change the attribute."""
        tracer = self._tracer
        if id(module) not in self._modules:
            self._meet(module, None)
        if isinstance(value, nn.Module) and id(value) not in self._modules:
            path = self.path_of(module)
            if path is not None:
                self._places[id(value)] = module, name
            self._meet(value, path and f"{path}.{name}")
        if isinstance(value, nn.Module) or not _is_data(value):
            return value
        return tracer.bind(value, tracer.part(tracer.node_of(module), name, attribute=True), follow=True)

    def store(self, module: Any, name: str, value: Any) -> Any:
        """Records a store to a module's attribute, and returns the value that the module should hold."""
        if not self._is_watched(module) or name in bookkeeping() or not _is_data(value):
            return value
        key, tracer = (id(module), name), self._tracer
        before = attributes_of(module).get(name, _MISSING)
        if isinstance(before, torch.Tensor):
            tracer.node_of(before)  # read it now, since a later use would find the new value in the attribute
        tracer.lookups.copied(value)
        kept = tracer.restored(value)
        if isinstance(kept, (list, dict)) and kept is not before:
            kept = structures.rebuilt(kept, structures.parts_of(kept) or {})
        owner = tracer.node_of(module) if id(module) in self._paths else tracer.constant(module)
        node = tracer.whole_node(value)
        tracer.add(Kind.SET, name, owner, node)
        tracer.lend(value, kept, node)
        tracer.effects.stored[key] = module
        tracer.changes += 1
        self._nodes[key], self._values[key] = node, (kept, value)
        if any(type(part) in (int, float) for part in structures.walk(kept)):
            self.stored_numbers.add(key)
        self.is_unsettled |= _form_of(before) != _form_of(kept)
        return kept

    def unrecorded_change(self) -> str | None:
        """The name of an attribute that has changed by some way other than a recorded store."""
        lent = {id(value) for value in self._tracer.lent_originals()}
        changes = {id(container): before for container, before in self._before.changed_containers()}
        for module in self._modules.values() if changes else ():
            tables = [vars(module), *(vars(module).get(name) for name in ("_parameters", "_buffers", "_modules"))]
            for table in (table for table in tables if table is not None and id(table) in changes):
                for name in table.keys() | changes[id(table)].keys():
                    now = table.get(name, _MISSING)
                    recorded = self._values.get((id(module), name), (_MISSING,))[0]
                    is_recorded = (id(module), name) in self._tracer.effects.stored and now is recorded
                    if now is not changes[id(table)].get(name, _MISSING) and not is_recorded:
                        return f"{type(module).__name__}.{name}"
            for name, value in attributes_of(module).items():
                if name not in bookkeeping() and any(
                    id(p) in changes and id(p) not in lent for p in containers_in(value)
                ):
                    return f"{type(module).__name__}.{name}"
        return None


def _form_of(value: Any) -> Any:
    """The parts of a value that a trace may guard: its structure, its plain values, and tensors' ranks and dtypes."""
    parts = structures.parts_of(value)
    if parts is not None:
        return type(value), {key: _form_of(part) for key, part in parts.items()}
    return (value.dim(), value.dtype) if isinstance(value, torch.Tensor) else (type(value), repr(value))
