"""Models which state CPython reads to look up an attribute, an item or the contents of an object.

For `obj.scale`, that is the entry `scale` in the dict of each class along the MRO, the class of `obj`, and the entry in
its own dict. Only lookups that are implemented in C are modelled. A property, a `__getattr__` or a `__getitem__` in
Python is watched as it runs.
"""

from __future__ import annotations

import collections
import functools
import gc
import threading
import types
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy
import torch
from torch import nn

from rushlight._tracing import numbers, sites, structures
from rushlight._tracing.compiled_modules import is_compiled
from rushlight._tracing.reads import ATOMS, CONTAINERS, Reads, item_question
from rushlight._tracing.snapshot import bookkeeping
from rushlight._tracing.state_guard import MISSING, Question, own_attributes

_IMMUTABLE_TYPE, _HEAP_TYPE = 1 << 8, 1 << 9
_TABLES = ("_parameters", "_buffers", "_modules")
_KEY_VIEWS: tuple[type, ...] = (type({}.keys()), type(collections.OrderedDict().keys()))
_VIEWS: tuple[type, ...] = (*_KEY_VIEWS, type({}.values()), type({}.items()), types.MappingProxyType)
_BOUND_BUILTINS = (types.BuiltinMethodType, types.MethodWrapperType)
_METHODS_IN_C = (types.MethodDescriptorType, types.WrapperDescriptorType)
_ARRAY_PROPERTIES = frozenset({"shape", "ndim", "size", "dtype", "itemsize", "nbytes"})
_FIXED_PROPERTIES = frozenset({"__class__", "__dict__", "__weakref__"})


def is_a(value: Any, classes: Any) -> bool:
    """Like isinstance, but it ignores `__class__`, which a proxy or a mock may fake."""
    return issubclass(type(value), classes)


def _can_change(cls: type) -> bool:
    return cls.__flags__ & (_IMMUTABLE_TYPE | _HEAP_TYPE) == _HEAP_TYPE


def _behind(value: Any) -> Any:
    """The object that a view or a weak proxy stands for."""
    if is_a(value, weakref.ProxyTypes):
        return getattr(getattr(value, "__repr__", None), "__self__", None)
    if type(value) is memoryview:
        return value.obj
    while is_a(value, _VIEWS):
        value = gc.get_referents(value)[0]
    return value


def _plain_key(key: Any) -> Any:
    """Unwraps traced numbers without a guard. The real lookup adds one when it hashes or indexes with the key."""
    return key if type(key) in (str, int) else structures.mapped(numbers.plain, key)


def _is_hashable(key: Any) -> bool:
    try:
        hash(key)
    except TypeError:
        return False
    return True


class Lookups:
    def __init__(self, reads: Reads, on_tensor_attribute: Callable[[Any, str], None]) -> None:
        self._on_tensor_attribute = on_tensor_attribute
        self._reads = reads
        self._tables: dict[int, dict[str, Any]] = {}  # modules' parameters, buffers and submodules

    # Attributes

    def namespace_of(self, owner: Any) -> dict[str, Any]:
        """The real dict behind a class or a Python module."""
        own: dict[str, Any] = (
            gc.get_referents(type.__dict__["__dict__"].__get__(owner))[0] if is_a(owner, type) else vars(owner)
        )
        self._reads.history(self._reads.note_lasting(own)).namespace_of = owner if is_a(owner, type) else None
        return own

    def member(self, classes: Iterable[type], name: str) -> Any:
        """Looks the name up along the classes, and records a read of each mutable class that it passes."""
        for cls in classes:
            found = cls.__dict__.get(name, MISSING)
            is_patched = type(found) is types.FunctionType and "_rushlight_patches" in vars(found)
            if _can_change(cls) and not is_patched:
                self._reads.item(self.namespace_of(cls), name, f"`{cls.__name__}.{name}`")
            if found is not MISSING:
                self.function(found)
                return found
        return MISSING

    def function(self, value: Any) -> None:
        """Guards the code and defaults of a user's function, or of the one that a method, property or partial wraps."""
        if type(value) is types.FunctionType:
            if not sites.is_library_module(value.__globals__.get("__name__")):
                self._reads.part(value, Question.FUNCTION, None, f"the definition of {value.__name__}", MISSING)
        elif is_a(value, (types.MethodType, staticmethod, classmethod)):
            self.function(value.__func__)
        elif is_a(value, property):
            self.function(value.fget)
        elif is_a(value, functools.partial):
            self._reads.whole(value.keywords)
            self.function(value.func)

    def attribute(self, owner: Any, name: str) -> Any:
        """Records the reads of `getattr(owner, name)`. Returns the value if that needs no code, else MISSING."""
        cls, reads = type(owner), self._reads
        if cls in ATOMS or cls is types.FrameType or is_compiled(owner):
            return MISSING
        if cls is super:
            order = owner.__self_class__.__mro__ if owner.__self_class__ else (owner.__thisclass__,)
            return self.member(order[order.index(owner.__thisclass__) + 1 :], name)
        if cls is types.MethodType or is_a(owner, weakref.ProxyTypes):
            return self.attribute(owner.__func__ if cls is types.MethodType else _behind(owner), name)
        if is_a(owner, type):
            found = self.member(owner.__mro__, name)
            return self.member(cls.__mro__, name) if found is MISSING else found
        if is_a(owner, nn.Module) and self._is_kept_by_module(owner, name):
            return MISSING
        found = self.member(cls.__mro__, name)
        subject = f"`{owner.__name__ if cls is types.ModuleType else cls.__name__}.{name}`"
        if is_a(owner, torch.Tensor):
            if found is not MISSING and name not in (own_attributes(owner) or ()):
                return MISSING
            with torch._C.DisableTorchFunction():
                self._on_tensor_attribute(owner, name)
        if is_a(owner, numpy.ndarray) and name not in _ARRAY_PROPERTIES and found is not MISSING:
            reads.whole(owner)
        elif is_a(owner, threading.local):
            if not reads.is_by_library:
                reads.part(owner, Question.CALL, (threading.local.__getattribute__, name), subject, name)
        elif is_a(found, (types.MemberDescriptorType, types.GetSetDescriptorType)) or _is_native_property(found):
            if name not in _FIXED_PROPERTIES:
                # A getter may make a new object each time, unlike a slot.
                is_getter = not is_a(found, types.MemberDescriptorType)
                reads.part(owner, Question.CALL, (found.__get__,), subject, name, optional=is_getter)
                return MISSING if is_getter else _slot_value(found, owner)
        elif (own := self._own(owner)) is not None:
            if cls is not types.ModuleType or not _is_stream(owner, name):
                reads.item(own, name, subject)
            found = dict.get(own, name, found)
            self.function(found)
        if found is MISSING and is_a(owner, dict) and is_a(getattr(cls, "__getattr__", None), _METHODS_IN_C):
            self.item(owner, name)  # __getattr__ = dict.get
        return found

    def _own(self, owner: Any) -> dict[str, Any] | None:
        if is_a(owner, types.ModuleType):
            return self._reads.note_lasting(types.ModuleType.__getattribute__(owner, "__dict__"))
        own, cls = own_attributes(owner), type(owner)
        if own is not None and not is_a(owner, (torch.Tensor, *CONTAINERS)):
            self._reads.part(owner, Question.CLASS, own, f"the class of a {cls.__name__}", cls)
        return own

    def _is_kept_by_module(self, module: Any, name: str) -> bool:
        """Whether the module itself stores the attribute, in which case `attributes.py` handles the read."""
        own = self._own(module) or {}
        tables = [own[table] for table in _TABLES if type(own.get(table)) is dict]
        self._tables |= {id(table): table for table in tables} if name.startswith("_") else {}
        if name == "_modules" or (name.endswith("_hooks") and name in bookkeeping() and own.get(name)):
            return False  # the whole table may be replaced
        if name in own:
            return not is_a(getattr(type(module), name, None), property)
        return not hasattr(type(module), name) and any(name in table for table in tables)

    def any_attribute(self, owner: Any, name: str) -> Any:
        """As `attribute`, but also for what a module stores. It is for reads that `attributes.py` does not see."""
        if not is_a(owner, nn.Module) or is_compiled(owner) or not self._is_kept_by_module(owner, name):
            return self.attribute(owner, name)
        own = own_attributes(owner) or {}
        table = next(table for table in (own, *(own[table] for table in _TABLES)) if name in table)
        self._reads.item(table, name, f"`{type(owner).__name__}.{name}`")
        return table[name]

    def module_attribute(self, module: Any, name: str) -> None:
        """Guards a module's attribute that the compiled code will not read itself."""
        own = self._own(module) or {}
        table = own if name in own else own["_modules"]
        self._reads.item(table, name, f"`{type(module).__name__}.{name}`")
        self.function(table.get(name))

    def store_attribute(self, owner: Any, name: str, is_update: bool) -> None:
        cls = type(owner)
        if is_a(owner, (type, types.ModuleType)):
            self._reads.write(self.namespace_of(owner), name, is_update)
            return
        found = next((base.__dict__[name] for base in cls.__mro__ if name in base.__dict__), None)
        if (
            (is_a(owner, dict) and cls.__setattr__ is vars(dict)["__setitem__"])
            or is_a(found, types.MemberDescriptorType)
            or is_a(owner, threading.local)
        ):
            self._reads.write(owner, name, is_update)
        elif not hasattr(type(found), "__set__") and (own := own_attributes(owner)) is not None:
            self._reads.write(own, name, is_update)

    def named_attributes(self, values: Iterable[Any], names: Collection[str] | None) -> None:
        """Records the recursive attribute reads of C code such as attrgetter or pickle. No `names` means all."""
        pending, seen = list(values), dict[int, Any]()
        while pending:
            value = pending.pop()
            if type(value) in ATOMS or id(value) in seen or is_a(value, (torch.Tensor, numpy.ndarray)):
                continue
            seen[id(value)] = value
            pending += self.items(value)
            if names is not None:
                pending += [self.attribute(value, name) for name in names]
            elif not callable(value) and not is_a(value, types.ModuleType):
                pending.append(self._own(value))
                slots = [name for cls in type(value).__mro__ for name, member in vars(cls).items() if _is_slot(member)]
                pending += [self.attribute(value, name) for name in slots]

    # Items

    def _table_item(self, table: dict[str, Any], key: Any) -> None:
        if _is_read_by_trace(table.get(key)):
            self.membership(table, key)
        else:
            self._reads.item(table, key, f"a module's `{key}`")

    def item(self, container: Any, key: Any) -> None:
        if type(container) is memoryview:
            self.items(container)
            return
        container, reads = _behind(container), self._reads
        if not is_a(container, CONTAINERS) or is_a(container, set):
            self.contents(key)  # such as the list in x[[0, 2]]
            return
        key = _plain_key(key)
        subject = f"an item of a {type(container).__name__}"
        if is_a(container, dict):
            if id(container) in self._tables:
                self._table_item(container, key)
            elif _is_hashable(key):
                reads.item(container, key, subject)
                self.function(dict.get(container, key))
        elif type(key) is int and not is_a(container, numpy.ndarray):
            if not -reads.history(container).appended <= key < 0:
                name = key + len(container) if key < 0 and reads.history(container).before is not None else key
                reads.part(container, *item_question(container, key), subject, name)
        elif structures.tensors_in(key):
            reads.whole(container)
        else:
            self.contents(key)
            if reads.history(container).before is None:
                label = repr(key) if _is_basic_index(key) else object()
                reads.part(container, *item_question(container, key), subject, label)
            else:
                reads.whole(container)

    def store_item(self, container: Any, key: Any, is_update: bool = False) -> None:
        key = _plain_key(key)
        if is_a(container, (dict, set)) and _is_hashable(key):
            self._reads.write(container, key, is_update)
        elif is_a(container, list) and type(key) is int:
            self._reads.write(container, key + len(container) if key < 0 else key, is_update)
        elif is_a(container, CONTAINERS):
            self._reads.rearrange(container)

    def membership(self, container: Any, key: Any) -> None:
        is_keyed = is_a(container, (dict, set, types.MappingProxyType, *_KEY_VIEWS))
        if not is_keyed or not is_a(container := _behind(container), (dict, set)):
            self.contents(container, key)
        elif _is_hashable(key := _plain_key(key)):
            contains = (dict if is_a(container, dict) else set).__contains__
            subject = f"whether a {type(container).__name__} has some key"
            self._reads.part(container, Question.CALL, (contains, key), subject, key)

    def size(self, value: Any) -> None:
        if is_a(value := _behind(value), CONTAINERS):
            self._reads.size(value)

    def items(self, value: Any) -> list[Any]:
        """Records a shallow read of a container, and returns the items that may have state of their own."""
        if is_a(value, _BOUND_BUILTINS):  # such as the one in map(table.get, keys)
            value = value.__self__
        value = _behind(value)
        if type(value) is types.SimpleNamespace:
            value = vars(value)
        if id(value) in self._tables and any(map(_is_read_by_trace, value.values())):
            self._reads.keys(value)
            for key in value:
                self._table_item(value, key)
        elif is_a(value, CONTAINERS):
            self._reads.whole(value)
        for cls in (dict, tuple, list, collections.deque):
            if is_a(value, cls):
                inside = dict.values(value) if cls is dict else cls.__iter__(value)
                return [item for item in inside if type(item) not in ATOMS]
        return list(value.flat) if is_a(value, numpy.ndarray) and value.dtype == object else []

    def contents(self, *values: Any) -> None:
        """Reads containers at any depth, as an operator or a function in C may."""
        pending, seen = list(values), set()
        while pending:
            value = pending.pop()
            if type(value) not in ATOMS and not is_a(value, torch.Tensor) and id(value) not in seen:
                seen.add(id(value))
                pending += self.items(value)
                self.function(value)

    def copied(self, *values: Any) -> None:
        """Records a read of everything that the trace will rebuild from the values, including the fields of records."""
        for part in structures.walk(values):
            self.items(self._own(part) if structures.is_record(part) else part)


def _is_read_by_trace(member: Any) -> bool:
    """The compiled code reads a module's tensors and compiled submodules itself."""
    return is_a(member, torch.Tensor) or is_compiled(member)


def _is_slot(member: Any) -> bool:
    return is_a(member, types.MemberDescriptorType)


def _slot_value(slot: Any, owner: Any) -> Any:
    try:
        return slot.__get__(owner)
    except AttributeError:
        return MISSING


def _is_native_property(member: Any) -> bool:
    """Whether it is a property with a C getter, as pybind11 and nanobind make."""
    return is_a(member, property) and not is_a(member.fget, types.FunctionType)


def _is_stream(module: Any, name: str) -> bool:
    return name in ("stdout", "stderr") and module.__name__ == "sys"


def _is_basic_index(key: Any) -> bool:
    return all(type(part) in (int, slice, tuple, type(None), types.EllipsisType) for part in structures.walk(key))
